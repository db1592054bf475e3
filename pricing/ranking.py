"""The order in which the offers that meet a request are tried."""

import math
from collections.abc import Iterable, Mapping
from operator import attrgetter

from msgspec import Struct, structs

from pricing.costs import PLAIN_OUTLOOK, Costing, Outlook, risk_standings
from pricing.gpus import throughput
from pricing.matching import SkipKind, matching_offers, why_skipped
from pricing.offers import Fees, Offer, Requirements

# At one price on-demand sorts before spot, which is also the better buy.
_TIE_BREAKERS = ("offer.market", "offer.cloud", "offer.region", "offer.zone", "offer.instance_type")


class RankedOffer(Struct, frozen=True, gc=False):
    offer: Offer
    total_per_hour: float  # the sum of its `costs.parts`
    skipped: str | None  # why it will not be launched
    skip_kind: SkipKind | None = None


def matches(offer: Offer, requirements: Requirements) -> bool:
    """Whether the offer meets every requirement but the price cap."""
    return bool(matching_offers([offer], requirements))


def with_signals(outlook: Outlook, offers: Iterable[Offer], requirements: Requirements) -> Outlook:
    """Adds the clouds' interruption ratings to an outlook, for `rank` and `parts` to count.

    A rating means something only beside those of the same cloud's other candidates.
    """
    return structs.replace(outlook, standings=risk_standings(matching_offers(offers, requirements)))


def rank(
    offers: Iterable[Offer],
    requirements: Requirements,
    fees: Mapping[str, Fees],
    free_disk_gb: float,
    outlook: Outlook = PLAIN_OUTLOOK,
) -> list[RankedOffer]:
    """The matching offers, best first, with the skipped ones after all the others."""
    parts = Costing(fees, free_disk_gb, outlook).parts
    ranked = [
        RankedOffer(offer, parts(offer).total, *why_skipped(offer, requirements))
        for offer in matching_offers(offers, requirements)
    ]
    ranked.sort(key=attrgetter("total_per_hour", *_TIE_BREAKERS))
    if outlook.by == "perf":
        ranked.sort(key=_total_per_tflops)
    usable = [each for each in ranked if each.skipped is None]
    return usable + [each for each in ranked if each.skipped is not None]


def _total_per_tflops(ranked: RankedOffer) -> float:
    tflops = throughput(ranked.offer)
    return ranked.total_per_hour / tflops if tflops else math.inf
