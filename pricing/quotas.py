"""How much an account may run, and what an offer would draw from it."""

from typing import Literal

from msgspec import Struct


class Quota(Struct, frozen=True, kw_only=True):
    cloud: str
    region: str  # empty for a quota that spans all regions
    id: str  # the cloud's own name for it
    name: str  # as a person would say it, such as "G and VT spot"
    unit: Literal["vCPUs", "GPUs"]
    limit: float | None  # None if it could not be read, which is never the same as zero
    used: float = 0
    holders: tuple[str, ...] = ()  # what uses it, such as "lab (stopped): 4 vCPUs"
    caution: str | None = None  # what to know before asking for more

    @property
    def label(self) -> str:
        """Returns the quota's name, which mentions all regions if it spans them."""
        is_plain = self.region or "all regions" in self.name
        return self.name if is_plain else f"{self.name} (all regions)"

    @property
    def free(self) -> float | None:
        return None if self.limit is None else max(self.limit - self.used, 0)


def quota_title(name: str, cloud: str, region: str | None) -> str:
    return f'"{name}" in {cloud} {region or ""}'.strip()


def amount_in(unit: str, amount: float) -> str:
    return f"{amount:g} {unit.removesuffix('s') if amount == 1 else unit}"


class Need(Struct, frozen=True):
    """What one instance takes from one quota."""

    quota: Quota
    amount: float

    @property
    def shortfall(self) -> float:
        """Returns how much more quota is needed: zero if it fits or the limit is unknown."""
        free = self.quota.free
        return 0 if free is None else max(self.amount - free, 0)
