"""The sandbox's quotas: a number of running GPUs for each region and market."""

import math
import time
from collections.abc import Sequence
from typing import Literal, get_args

from gpud.clouds.errors import Invalid, QuotaExceeded
from gpud.clouds.interface import QuotaRequest
from gpud.clouds.sandbox import power
from gpud.clouds.sandbox.conditions import Increase, changing_conditions, read_conditions
from gpud.clouds.sandbox.prices import NAME
from gpud.clouds.sandbox.state import State, VmRecord
from pricing.offers import Market, Offer
from pricing.quotas import Need, Quota, amount_in


def read_quotas(state: State, region: str) -> list[Quota]:
    conditions = read_conditions(state)
    with_gpus = [vm for vm in state.all(VmRecord) if vm.region == region and vm.offer.gpu]
    running = [vm for vm in with_gpus if power.is_on(state, vm)]

    def quota(market: Market) -> Quota:
        held = sorted((vm.machine, _gpus(vm.offer)) for vm in running if vm.offer.market == market)
        return Quota(
            cloud=NAME,
            region=region,
            id=market,
            name=f"{market} GPUs",
            unit="GPUs",
            limit=conditions.gpu_limit(region, market),
            used=sum(count for _, count in held),
            holders=tuple(f"{name}: {amount_in('GPUs', count)}" for name, count in held),
        )

    return [quota(market) for market in get_args(Market)]


def needs(offer: Offer, quotas: Sequence[Quota]) -> list[Need]:
    place = NAME, offer.region, offer.market
    drawn_on = [quota for quota in quotas if (quota.cloud, quota.region, quota.id) == place]
    return [Need(quota, _gpus(offer)) for quota in drawn_on] if offer.gpu else []


def require_quota(state: State, offer: Offer) -> None:
    for need in needs(offer, read_quotas(state, offer.region)):
        if need.shortfall:
            quota = need.quota
            raise QuotaExceeded(
                f"{offer.instance_type} needs {amount_in('GPUs', need.amount)}, but the quota of "
                f"{quota.name} in {quota.region} is {quota.limit:g}, with {quota.used:g} in use."
            )


def request_increase(state: State, quota: Quota, new_limit: float) -> QuotaRequest:
    if quota.id not in get_args(Market):
        raise Invalid(f"The sandbox has no quota called {quota.id!r:.60}.")
    with changing_conditions(state) as conditions:
        asked = Increase(quota.region, quota.id, new_limit, time.time() + conditions.grant_delay_s)
        if all(each.id != asked.id for each in conditions.increases):
            conditions.increases.append(asked)
    return increase_status(state, quota, new_limit)


def increase_status(state: State, quota: Quota, new_limit: float) -> QuotaRequest:
    conditions = read_conditions(state)
    request_id = Increase(quota.region, quota.id, new_limit, 0).id
    status: Literal["pending", "granted", "denied"]
    if conditions.gpu_limit(quota.region, quota.id) >= new_limit:
        status, detail = "granted", ""
    elif any(each.id == request_id for each in conditions.increases):
        status, detail = "pending", "The sandbox grants it in a moment."
    else:
        status, detail = "denied", 'A later "gpud sandbox quota" set the limit.'
    return QuotaRequest(
        id=request_id, quota=quota, new_limit=new_limit, status=status, detail=detail
    )


def _gpus(offer: Offer) -> int:
    return math.ceil(offer.gpu_count)
