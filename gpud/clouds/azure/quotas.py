"""vCPU quotas. Spot has one pool; on-demand must fit both its family's and the region's total."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from gpud.clouds.azure import compute, providers
from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.azure.failures import UnknownName
from gpud.clouds.azure.prices import Prices
from gpud.clouds.azure.records import dig, id_in, market_of, region_of, size_of, tags_of
from gpud.clouds.azure.states import all_statuses
from gpud.clouds.errors import CloudError, Invalid, LoginFailed, NotFound, OutcomeUnknown
from gpud.clouds.interface import QuotaRequest
from gpud.clouds.shared_fetch import SharedFetch
from pricing.azure_sizes import SIZES, Size
from pricing.offers import Market, Offer
from pricing.quotas import Need, Quota

SPOT, TOTAL = "lowPriorityCores", "cores"
_POOL_NAMES = {SPOT: "spot", TOTAL: "on-demand, all sizes"}
_PORTAL = "To follow it up, open Quotas in the Azure portal."


def _key(name: str) -> str:
    """Azure spells a family with and without spaces and capitals."""
    return re.sub(r"[\s_]", "", name).lower()


class Quotas:
    def __init__(self, connection: Connection, prices: Prices) -> None:
        self._connection = connection
        self._prices = prices
        self._fleet = SharedFetch(self._read_fleet, lasts_s=1)

    def needs(self, offer: Offer, quotas: Sequence[Quota]) -> list[Need]:
        size = self._prices.size(offer.region, offer.instance_type)
        pools = _pools_of(offer.market, size)
        return [
            Need(quota, offer.cpus)
            for quota in quotas
            if quota.region == offer.region and _key(quota.id) in pools
        ]

    def read_quotas(self, region: str) -> list[Quota]:
        try:
            rows = compute.listed(self._connection, lambda sdk: sdk.usage.list, region)
            figures = {
                row["name"]["value"]: (float(row["limit"]), float(row["currentValue"]))
                for row in rows
            }
        except LoginFailed:
            raise
        except (CloudError, KeyError, TypeError, ValueError):
            figures = {}
        sizes = list(SIZES.values())
        with suppress(CloudError):
            sizes += [sku.size for sku in self._prices.skus(region).values()] if figures else []
        offered = {_key(size.family) for size in sizes if not size.retired}
        families = [name for name in figures if _key(name) in offered]
        quotas = []
        for name in (SPOT, TOTAL, *families):
            limit, used = figures.get(name, (None, 0))
            series = re.sub(r"(?i)^standard ?| ?family$", "", name)
            quota = Quota(
                cloud="azure",
                region=region,
                id=name,
                name=_POOL_NAMES.get(name, f"{series} on-demand"),
                unit="vCPUs",
                limit=limit,
                used=used,
                holders=self._holders(region, name) if used else (),
            )
            quotas.append(quota)
        return quotas

    def request_quota(self, quota: Quota, new_limit: float) -> QuotaRequest:
        with providers.registering(self._connection, providers.FOR_QUOTAS):
            return self._file_request(quota, new_limit)

    def _file_request(self, quota: Quota, new_limit: float) -> QuotaRequest:
        rest, scope = self._connection.rest, self._quota_scope(quota)
        for record in rest.list(f"{scope}/quotaRequests"):
            asked = {
                (_key(dig(each, "name", "value") or ""), dig(each, "limit", "value"))
                for each in dig(record, "properties", "value") or ()
            }
            if (_key(quota.id), new_limit) in asked and _status(record) == "pending":
                return _request(record["name"], quota, new_limit, record)
        reply = self._ask(quota, new_limit)
        if reply.status_code == 200:
            name = f"{quota.id}-{time.time():.0f}"
            return QuotaRequest(id=name, quota=quota, new_limit=new_limit, status="granted")
        if not (link := reply.headers.get("Location")):
            raise OutcomeUnknown(f"Azure did not name the quota request. {_PORTAL}")
        return _request(urlsplit(link).path.rpartition("/")[2], quota, new_limit, None)

    def follow_quota_request(self, request: QuotaRequest) -> QuotaRequest:
        """Checks the limit before the request, as support can grant what the API has refused."""
        quota, record = request.quota, None
        if any(
            each.id == quota.id and (each.limit or 0) >= request.new_limit
            for each in self.read_quotas(quota.region)
        ):
            return replace(request, status="granted", detail="")
        with suppress(NotFound):  # not listed yet
            path = f"{self._quota_scope(quota)}/quotaRequests/{request.id}"
            record = self._connection.rest.get(path)
        return _request(request.id, quota, request.new_limit, record)

    def _ask(self, quota: Quota, new_limit: float) -> Any:
        """The quota service refuses some families' names, such as the T4's, for their spaces."""
        for name in dict.fromkeys([quota.id, quota.id.replace(" ", "")]):
            wanted = {
                "limit": {"limitObjectType": "LimitValue", "value": int(new_limit)},
                "name": {"value": name},
                "resourceType": "lowPriority" if quota.id == SPOT else "dedicated",
            }
            with suppress(UnknownName):
                path = f"{self._quota_scope(quota)}/quotas/{quote(name)}"
                return self._connection.rest.call("PUT", path, {"properties": wanted})
        raise Invalid(
            "Azure's quota service does not take this quota's name. Open Quotas in the Azure "
            f"portal, and ask there for {quota.id} in {quota.region} to be {new_limit:g}."
        )

    def _holders(self, region: str, pool: str) -> tuple[str, ...]:
        holders = []
        for vm, is_stopped in self._fleet.get():
            size_name = size_of(vm)
            size = self._prices.size(region, size_name)
            if region_of(vm) == region and _key(pool) in _pools_of(market_of(vm), size):
                name = tags.machine_name if (tags := tags_of(vm)) else vm["name"]
                amount = f"{size.cpus} vCPUs" if size else size_name
                holders.append(f"{name}{' (stopped)' * is_stopped}: {amount}")
        return tuple(sorted(holders))

    def _read_fleet(self) -> list[tuple[Record, bool]]:
        """Every VM that the login can see, and whether it is deallocated."""
        with suppress(CloudError):
            statuses = all_statuses(self._connection)
            stopped = {key for key, status in statuses.items() if status.power == "deallocated"}
            return [(vm, id_in(vm) in stopped) for vm in compute.vms(self._connection)]
        return []

    def _quota_scope(self, quota: Quota) -> str:
        """Returns the quota service's path for a region, which is nested in Microsoft.Compute's."""
        limited = f"{self._connection.scope}/providers/Microsoft.Compute/locations/{quota.region}"
        return f"{limited}/providers/Microsoft.Quota"


def _pools_of(market: Market, size: Size | None) -> set[str]:
    if market == "spot":
        return {_key(SPOT)}
    return {TOTAL, _key(size.family)} if size else {TOTAL}


def _status(record: Record | None) -> Literal["pending", "granted", "denied"]:
    state = dig(record, "properties", "provisioningState")
    if state in ("Failed", "Invalid", "Canceled"):
        return "denied"
    return "granted" if state == "Succeeded" else "pending"


def _request(name: str, quota: Quota, new_limit: float, record: Record | None) -> QuotaRequest:
    status = _status(record)
    said = dig(record, "properties", "error", "code") or dig(record, "properties", "message")
    detail = "" if status == "granted" else f"{said}. {_PORTAL}" if said else _PORTAL
    return QuotaRequest(id=name, quota=quota, new_limit=new_limit, status=status, detail=detail)
