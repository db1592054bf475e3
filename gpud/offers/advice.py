"""Explains why an offer was chosen or passed over, and what to do when none will do."""

import shlex

from gpud.offers.market import Market, OfferQuery
from gpud.util.wording import gpu_label, hourly, place_label
from pricing.offers import Offer
from pricing.ranking import RankedOffer

MOST_NAMED = 3


def describe_offer(offer: Offer) -> str:
    return (
        f"{offer.instance_type} ({gpu_label(offer.gpu, offer.gpu_count)}, {offer.market}) "
        f"in {offer.cloud} {place_label(offer.region, offer.zone)} "
        f"at {hourly(offer.price_per_hour)}"
    )


def describe_passed_over(passed_over: list[RankedOffer]) -> str:
    """Zones of one region that share a reason are named once."""
    distinct: dict[object, RankedOffer] = {}
    for each in passed_over:
        distinct.setdefault((each.offer.cloud, each.offer.region, each.skipped), each)
    shown = list(distinct.values())[:MOST_NAMED]
    named = [
        f"{each.offer.instance_type} in {place_label(each.offer.region, each.offer.zone)} at "
        f"{hourly(each.offer.price_per_hour)} ({each.skipped})"
        for each in shown
    ]
    more = len(passed_over) - len(shown)
    return "; ".join(named) + (f"; and {more} more" if more else "")


def best_behind_quota(
    market: Market, query: OfferQuery
) -> tuple[RankedOffer | None, RankedOffer | None]:
    """Returns the best quota-blocked offer, if it ranks first, and the best that quota allows."""
    blocked = None
    for each in market.candidates(query):
        if not each.skipped:
            if not market.shortage(each.offer):
                return blocked, each
            blocked = blocked or each
    return blocked, None


def quota_advice(market: Market, query: OfferQuery) -> str | None:
    blocked, allowed = best_behind_quota(market, query)
    if blocked is None:
        return None
    command = request_command(blocked.offer)
    if allowed is None:
        advice = f"Quota blocks every offer. Ask for more with `{command}`."
        meanwhile = " Meanwhile, --gpu none gives a machine to prepare on."
        return advice + meanwhile if blocked.offer.gpu else advice
    saving = allowed.total_per_hour - blocked.total_per_hour
    if saving <= 0:
        return None
    return (
        f"More quota would unlock {describe_offer(blocked.offer)}, which is {hourly(saving)} "
        f"({saving / allowed.total_per_hour:.0%}) less: `{command}`."
    )


def request_command(offer: Offer) -> str:
    gpu = (offer.gpu or "none") + (f":{offer.gpu_count:g}" if offer.gpu_count > 1 else "")
    words = ["--gpu", gpu, "--cloud", offer.cloud, "--region", offer.region]
    return shlex.join(["gpud", "quota", "request", *words, "--market", offer.market])
