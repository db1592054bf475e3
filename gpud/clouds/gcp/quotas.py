"""Limits and use. Compute Engine reports most, and Cloud Quotas those of the newer GPUs."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpud.clouds.errors import CloudError, LoginFailed
from gpud.clouds.gcp import quota_requests, wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.instances import market_of, state_of
from gpud.clouds.gcp.quota_requests import GLOBAL_QUOTAS, QuotaInfo, Unit, address_of
from gpud.clouds.interface import QuotaRequest
from gpud.clouds.shared_fetch import SharedFetch
from gpud.clouds.tags import Tags
from pricing.gcp_shapes import ACCELERATORS, Accelerator, recipe_for
from pricing.offers import Offer
from pricing.quotas import Need, Quota, amount_in

Value = TypeVar("Value")

_FAMILY = "GPUS_PER_GPU_FAMILY"
_SPOT = "PREEMPTIBLE_"
_COUNTED_CPUS = ("n1-", "e2-")  # the accelerator series need no CPU quota
_UNLIMITED = float(2**63)  # as Compute Engine writes it
_ROUND_S = 5
_CAUTION = (
    "Once a region has preemptible quota, its spot machines draw only on that, "
    "and never again on the standard quota."
)


class _Account(Struct):
    """The project's quotas and VMs. None, or a missing entry, stands for what could not be read."""

    regions: dict[str, dict[str, wire.Metric]]
    project: dict[str, wire.Metric] | None
    newer: dict[str, QuotaInfo | None]
    running: list[wire.Vm]


class Quotas:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._account = SharedFetch(self._read, _ROUND_S)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Drops the cached quotas after a call that may change their use."""
        try:
            yield
        finally:
            self._account.forget()

    def metrics(self, region: str) -> dict[str, wire.Metric]:
        return self._account.get().regions.get(region, {})

    def read_quotas(self, region: str) -> list[Quota]:
        account = self._account.get()
        bare = [*_regional(account, region), *_global(account)]
        held: dict[str, list[tuple[str, float]]] = {}
        for vm in account.running:
            name = tags.machine_name if (tags := Tags.from_labels(vm.labels)) else vm.name
            for need in _needs_of_vm(vm, bare):
                if need.quota.region in ("", wire.region_of(vm.zone)):
                    held.setdefault(need.quota.id, []).append((name, need.amount))
        return [_with_holders(quota, held.get(quota.id, [])) for quota in bare]

    def needs(self, offer: Offer, quotas: Sequence[Quota]) -> list[Need]:
        recipe = recipe_for(offer.instance_type)
        accelerator = ACCELERATORS[recipe.accelerator] if recipe and recipe.accelerator else None
        cpus = offer.cpus if offer.instance_type.startswith(_COUNTED_CPUS) else 0
        here = [each for each in quotas if each.region in ("", offer.region)]
        return _needs(accelerator, offer.gpu_count, cpus, offer.market == "spot", here)

    def request_quota(self, quota: Quota, new_limit: float) -> QuotaRequest:
        with self.changing():
            return quota_requests.request_quota(self._api, quota, new_limit)

    def follow_quota_request(self, request: QuotaRequest) -> QuotaRequest:
        with self.changing():
            return quota_requests.follow(self._api, request)

    def _read(self) -> _Account:
        api = self._api
        project_path = f"projects/{api.project}"
        newer = [_FAMILY, *(_spot_id(a) for a in ACCELERATORS.values() if a.has_family_quota)]
        with ThreadPoolExecutor(len(newer) + 3) as pool:
            regions = pool.submit(_if_readable, lambda: api.items("regions", wire.Region))
            project = pool.submit(_if_readable, lambda: api.get(project_path, wire.Project))
            zones = pool.submit(_if_readable, lambda: api.by_zone("instances").scopes)
            infos = dict(zip(newer, pool.map(self._quota_info, newer), strict=True))
        vms = [vm for _, scope in zones.result() or () for vm in scope.instances]
        whole = project.result()
        return _Account(
            regions={each.name: _by_metric(each.quotas) for each in regions.result() or ()},
            project=_by_metric(whole.quotas) if whole else None,
            newer=infos,
            running=[vm for vm in vms if state_of(vm) != "stopped"],
        )

    def _quota_info(self, quota_id: str) -> QuotaInfo | None:
        return _if_readable(lambda: quota_requests.quota_info(self._api, quota_id))


def _needs_of_vm(vm: wire.Vm, quotas: Sequence[Quota]) -> list[Need]:
    gpus = vm.guest_accelerators[0] if vm.guest_accelerators else None
    accelerator = ACCELERATORS.get(wire.last_part(gpus.accelerator_type)) if gpus else None
    machine_type = wire.last_part(vm.machine_type)
    size = machine_type.rpartition("-")[2]
    is_counted = machine_type.startswith(_COUNTED_CPUS) and "custom" not in machine_type
    cpus = int(size) if is_counted and size.isdecimal() else 0
    is_spot = market_of(vm) == "spot"
    return _needs(accelerator, gpus.accelerator_count if gpus else 0, cpus, is_spot, quotas)


def _needs(
    accelerator: Accelerator | None,
    gpus: float,
    cpus: float,
    is_spot: bool,
    quotas: Sequence[Quota],
) -> list[Need]:
    by_id = {each.id: each for each in quotas}
    drawn: list[tuple[Quota | None, float]] = []
    if accelerator:
        standard = by_id.get(_own_id(accelerator)) or by_id.get(_family_id(accelerator))
        spot = by_id.get(_spot_id(accelerator)) if is_spot else None
        drawn.append((_pool(standard, spot), gpus))
    drawn.append((by_id.get("GPUS_ALL_REGIONS"), gpus))
    drawn.append((_pool(by_id.get("CPUS"), by_id.get(f"{_SPOT}CPUS") if is_spot else None), cpus))
    drawn.append((by_id.get("CPUS_ALL_REGIONS"), cpus))
    return [Need(quota, amount) for quota, amount in drawn if quota and amount]


def _pool(standard: Quota | None, spot: Quota | None) -> Quota | None:
    """Spot draws on standard quota until the region has preemptible quota."""
    if spot is None or standard is None:
        return spot or standard
    # With neither, a newer GPU needs the preemptible one: some types are sold only as spot.
    is_the_one_to_ask_for = standard.limit == 0 and standard.id.startswith(_FAMILY)
    return spot if spot.limit != 0 or is_the_one_to_ask_for else standard


def _regional(account: _Account, region: str) -> Iterator[Quota]:
    metrics = account.regions.get(region, {})

    def quota(quota_id: str, name: str, unit: Unit) -> Quota:
        if metric := metrics.get(quota_id):
            limit: float | None = metric.limit
        else:
            limit = _limit_in(account.newer.get(quota_id.partition(":")[0]), quota_id, region)
        is_spot = quota_id.startswith(_SPOT)
        return Quota(
            cloud="gcp",
            region=region,
            id=quota_id,
            name=f"{name} {'preemptible' if is_spot else 'standard'}",
            unit=unit,
            limit=limit,
            used=metric.usage if metric else 0,
            caution=_CAUTION if is_spot and not limit else None,
        )

    for each in ACCELERATORS.values():
        # Google is moving older GPUs to the family quota too.
        is_moved = each.quota == "NVIDIA_L4" and metrics and _own_id(each) not in metrics
        name = each.quota.removeprefix("NVIDIA_").replace("_", " ")
        standard_id = _family_id(each) if each.has_family_quota or is_moved else _own_id(each)
        yield quota(standard_id, name, "GPUs")
        yield quota(_spot_id(each), name, "GPUs")
    yield quota("CPUS", "N1 and E2", "vCPUs")
    yield quota(f"{_SPOT}CPUS", "N1 and E2", "vCPUs")


def _global(account: _Account) -> Iterator[Quota]:
    for quota_id, unit in GLOBAL_QUOTAS.items():
        metric = (account.project or {}).get(quota_id)
        if metric or account.project is None:  # a project that lists none has none
            yield Quota(
                cloud="gcp",
                region="",
                id=quota_id,
                name=f"{unit} in all regions",
                unit=unit,
                limit=metric.limit if metric else None,
                used=metric.usage if metric else 0,
            )


def _limit_in(info: QuotaInfo | None, quota_id: str, region: str) -> float | None:
    """The most specific slice that covers the region applies."""
    wanted = address_of(quota_id, region)[1]
    covering = [
        each
        for each in (info.dimensions_infos if info else ())
        if each.dimensions.items() <= wanted.items() and region in each.applicable_locations
    ]
    if not covering:
        return None
    value = max(covering, key=lambda each: len(each.dimensions)).details.value
    return _UNLIMITED if value < 0 else value


def _with_holders(quota: Quota, held: list[tuple[str, float]]) -> Quota:
    """Adds the instances that use a quota, as Cloud Quotas reports only limits."""
    used = max(quota.used, sum(amount for _, amount in held))
    holders = tuple(f"{name}: {amount_in(quota.unit, amount)}" for name, amount in held)
    return replace(quota, used=used, holders=holders)


def _own_id(accelerator: Accelerator) -> str:
    return f"{accelerator.quota}_GPUS"


def _spot_id(accelerator: Accelerator) -> str:
    return _SPOT + _own_id(accelerator)


def _family_id(accelerator: Accelerator) -> str:
    return f"{_FAMILY}:{accelerator.quota}"


def _by_metric(metrics: Sequence[wire.Metric]) -> dict[str, wire.Metric]:
    return {each.metric: each for each in metrics}


def _if_readable(read: Callable[[], Value]) -> Value | None:
    try:
        return read()
    except LoginFailed:
        raise
    except CloudError:
        return None
