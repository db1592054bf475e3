"""Remembers the clouds' recent refusals, so that one failure informs the next choice."""

from msgspec import Struct, structs

from gpud.clouds.errors import CloudError, Ineligible, LoginFailed, NoCapacity, QuotaExceeded
from gpud.runtime.clock import Correction
from gpud.util.durations import format_duration
from pricing.matching import SkipKind
from pricing.offers import Offer

COOL_DOWN_S = 180


class Refusal(Struct, frozen=True):
    at: float
    summary: str
    cools: bool  # This is False for a cause that the user can fix at once, such as a login.
    kind: SkipKind = "refused"

    def is_cooling(self, now: float) -> bool:
        return self.cools and 0 <= now - self.at < COOL_DOWN_S

    def describe(self, now: float) -> str:
        return f"{self.summary} {format_duration(now - self.at)} ago"


class Refusals:
    def __init__(self) -> None:
        self._by_scope: dict[tuple[str, ...], Refusal] = {}

    def __bool__(self) -> bool:
        return bool(self._by_scope)

    def add(self, offer: Offer, error: CloudError, now: float) -> None:
        zone, product, region, cloud = _scopes(offer)
        if isinstance(error, NoCapacity):
            self._by_scope[zone] = Refusal(now, "was full", cools=True)
        elif isinstance(error, QuotaExceeded):
            self._by_scope[product] = Refusal(now, "was over quota", cools=True, kind="quota")
        elif isinstance(error, LoginFailed):
            self._by_scope[cloud] = Refusal(now, "refused the login", cools=False)
        elif isinstance(error, Ineligible):
            self._by_scope[cloud] = Refusal(now, "refused the account", cools=False)
        else:
            self._by_scope[region] = Refusal(now, "refused a launch", cools=False)

    def note_correction(self, correction: Correction) -> None:
        """Redates the refusals, as one dated in the future would rule its offers out until then."""
        for scope, refusal in self._by_scope.items():
            self._by_scope[scope] = structs.replace(refusal, at=correction.of(refusal.at))

    def latest(self, offer: Offer) -> Refusal | None:
        found = (self._by_scope[scope] for scope in _scopes(offer) if scope in self._by_scope)
        return max(found, key=lambda refusal: refusal.at, default=None)


def _scopes(offer: Offer) -> tuple[tuple[str, ...], ...]:
    product = offer.cloud, offer.region, offer.instance_type, offer.market
    return offer.key, product, (offer.cloud, offer.region), (offer.cloud,)
