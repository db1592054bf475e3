"""A region's vCPU quotas, what uses them, and requests for more."""

import logging
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from gpud.clouds.aws.connection import Connected, Connection, EC2Client
from gpud.clouds.aws.failures import ignoring
from gpud.clouds.aws.instances import REQUEST_ID
from gpud.clouds.aws.listing import Record, describe_any_of, stream
from gpud.clouds.aws.tagging import tags_of, where
from gpud.clouds.errors import CloudError, Invalid, LoginFailed, NotFound
from gpud.clouds.interface import QuotaRequest
from pricing.aws_quotas import NAMES, P5_SPOT, needs, quota_code
from pricing.offers import Market
from pricing.quotas import Quota

log = logging.getLogger(__name__)

_OPEN = ("PENDING", "CASE_OPENED")
_MOST_HOLDERS = 10


class _Holder(Struct):
    name: str
    instance_type: str
    market: Market


class Quotas(Connected):
    needs = staticmethod(needs)

    def read_quotas(self, region: str) -> list[Quota]:
        try:
            return fetch_quotas(self._connection, region)
        except LoginFailed:
            raise
        except CloudError as error:
            log.warning("The quotas of %s are unknown. %s", region, error)
            return [_quota(region, code, None, []) for code in NAMES]

    def request_quota(self, quota: Quota, new_limit: float) -> QuotaRequest:
        which = {"ServiceCode": "ec2", "QuotaCode": quota.id}
        with self._connection.using("service-quotas", quota.region) as client:
            history = client.get_paginator("list_requested_service_quota_change_history_by_quota")
            records = history.paginate(**which).search("RequestedQuotas[]")
            record = next((each for each in records if each and each["Status"] in _OPEN), None)
            if record is None:
                reply = client.request_service_quota_increase(**which, DesiredValue=new_limit)
                record = reply["RequestedQuota"]
            request = _read_request(client, record, quota)
        if request.new_limit < new_limit:
            raise Invalid(
                f"A request for {request.new_limit:g} vCPUs of {quota.name} in {quota.region} is "
                "still open, and AWS takes one at a time. Ask again once it has been decided."
            )
        return request

    def follow_quota_request(self, request: QuotaRequest) -> QuotaRequest:
        with self._connection.using("service-quotas", request.quota.region) as client:
            reply = client.get_requested_service_quota_change(RequestId=request.id)
            return _read_request(client, reply["RequestedQuota"], request.quota)


def fetch_quotas(connection: Connection, region: str) -> list[Quota]:
    with connection.using("service-quotas", region) as client:
        limits = {code: _limit(client, code) for code in NAMES}
    if limits[P5_SPOT] is None:
        del limits[P5_SPOT]
    shares: dict[str, list[tuple[int, str]]] = {code: [] for code in limits}
    with connection.ec2(region) as ec2:
        holders = list(_holders(ec2))
        types = describe_any_of(ec2, "type", "instance-type", {h.instance_type for h in holders})
        vcpus = {each["InstanceType"]: each["VCpuInfo"]["DefaultVCpus"] for each in types}
    for each in holders:
        if code := quota_code(each.instance_type, each.market, limits):
            shares[code].append((vcpus.get(each.instance_type, 0), each.name))
    return [_quota(region, code, limit, shares[code]) for code, limit in limits.items()]


def _limit(client: Any, code: str) -> float | None:
    """A quota that was never changed may exist only as a default."""
    for read in (client.get_service_quota, client.get_aws_default_service_quota):
        with ignoring(NotFound):
            value: float | None = read(ServiceCode="ec2", QuotaCode=code)["Quota"].get("Value")
            return value
    return None


def _holders(ec2: EC2Client) -> Iterator[_Holder]:
    """Yields every instance and open spot request that uses quota, whoever made it.

    Capacity Blocks and Dedicated Hosts have quotas of their own, and are left out.
    """
    for record in stream(ec2, "instance", where("instance-state-name", "pending", "running")):
        lifecycle = record.get("InstanceLifecycle")
        if lifecycle in (None, "spot") and record["Placement"].get("Tenancy") != "host":
            name = _name(record, record["InstanceId"])
            yield _Holder(name, record["InstanceType"], "spot" if lifecycle else "on-demand")
    for record in stream(ec2, "request", where("state", "open")):
        if instance_type := record.get("LaunchSpecification", {}).get("InstanceType"):
            yield _Holder(f"{_name(record, record[REQUEST_ID])} (requested)", instance_type, "spot")


def _name(record: Record, record_id: str) -> str:
    tags = tags_of(record)
    return f"{tags.machine_name} of {tags.owner}" if tags else record_id


def _quota(region: str, code: str, limit: float | None, shares: list[tuple[int, str]]) -> Quota:
    largest_first = sorted(shares, reverse=True)
    named, rest = largest_first[:_MOST_HOLDERS], largest_first[_MOST_HOLDERS:]
    if rest:
        named.append((sum(vcpus for vcpus, _ in rest), f"{len(rest)} more"))
    return Quota(
        cloud="aws",
        region=region,
        id=code,
        name=NAMES[code],
        unit="vCPUs",
        limit=limit,
        used=sum(vcpus for vcpus, _ in shares),
        holders=tuple(f"{name}: {vcpus} vCPUs" for vcpus, name in named),
    )


def _read_request(client: Any, record: Record, quota: Quota) -> QuotaRequest:
    status, wanted = record["Status"], record["DesiredValue"]
    detail = status.lower().replace("_", " ")
    if case := record.get("CaseId"):
        detail += f"; support case {case}"
    is_granted = status == "APPROVED"
    if status == "CASE_CLOSED":  # says nothing of the outcome, which may be a part of the amount
        limit = _limit(client, quota.id) or 0
        is_granted = limit >= wanted
        detail += f"; the limit is {limit:g}"
    return QuotaRequest(
        id=record["Id"],
        quota=quota,
        new_limit=wanted,
        status="pending" if status in _OPEN else "granted" if is_granted else "denied",
        detail=detail,
    )
