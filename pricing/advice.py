"""What to change when no offer will do."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from operator import attrgetter
from typing import Any

from msgspec import structs

from pricing.gpus import variants
from pricing.matching import matching_offers, why_skipped
from pricing.offers import Offer, Requirements
from pricing.regions import GROUPS, plain_name

# These are the loosest values of the requirements, in the order in which users give them up.
_LOOSEST: dict[str, Any] = {
    "max_price": None,
    "regions": (),
    "clouds": (),
    "market": "any",
    "cpus": None,
    "memory_gb": None,
    "gpu_count": 1,
    "vram_gb": None,
    "gpu": None,
}
_MINIMUMS = ("gpu_count", "vram_gb", "cpus", "memory_gb")


def what_to_relax(offers: Sequence[Offer], requirements: Requirements) -> str:
    """One or two sentences of advice, for requirements that no usable offer meets."""
    if not offers:
        return "No prices are known, so no choice of options would find an offer."
    clouds = {offer.cloud for offer in offers}
    is_alone = clouds.isdisjoint(requirements.clouds)
    misspelt = _unknown_name("--cloud", requirements.clouds, clouds, is_alone)
    regions = {offer.region for offer in offers}
    named = [name for name in requirements.regions if plain_name(name) not in {*regions, *GROUPS}]
    is_alone = len(named) == len(requirements.regions)
    misspelt = misspelt or _unknown_name("--region", named, regions, is_alone)
    if misspelt:
        return misspelt
    sentences = []
    uncapped = structs.replace(requirements, max_price=None)
    matching = matching_offers(offers, uncapped)
    if matching and all(why_skipped(offer, uncapped)[0] for offer in matching):
        cheapest = min(matching, key=attrgetter("price_per_hour", "key"))
        sentences.append(
            f"Every match is skipped, such as {cheapest.instance_type}: "
            f"{why_skipped(cheapest, uncapped)[0]}."
        )
    sentences += _smallest_changes(offers, requirements)
    on_arch = f" for a disk that needs {requirements.arch}" if requirements.arch else ""
    return " ".join(sentences[:2]) or f"No choice of options finds a usable offer{on_arch}."


def _unknown_name(flag: str, names: Sequence[str], known: set[str], is_alone: bool) -> str | None:
    """Suggests a known name for a mistyped one. `is_alone` says that no known one was given."""
    import difflib  # Only a mistyped name needs this import.

    for name in names:
        if name not in known:
            if near := difflib.get_close_matches(name.lower()[:60], known, n=1):
                return f"No prices are known for {flag} {name!r:.60}. Did you mean {near[0]}?"
            if is_alone:
                some = ", ".join(sorted(known)[:20]) + (", ..." if len(known) > 20 else "")
                return f"No prices are known for {flag} {name!r:.60}. There are some for {some}."
    return None


def _smallest_changes(offers: Sequence[Offer], wanted: Requirements) -> list[str]:
    """A sentence for each way to find an offer by changing as few requirements as possible."""
    tight = [field for field, loosest in _LOOSEST.items() if getattr(wanted, field) != loosest]
    for size in range(1, len(tight) + 1):
        sentences = []
        for fields in combinations(tight, size):
            if offer := _nearest_offer(offers, wanted, fields):
                flags = " ".join(dict.fromkeys(_flags_for(offer, wanted, fields)))
                sentences.append(f"With {flags} you would get {_describe(offer)}.")
            if len(sentences) == 2:
                break
        if sentences:
            return sentences
    return []


def _nearest_offer(
    offers: Sequence[Offer], wanted: Requirements, fields: Sequence[str]
) -> Offer | None:
    """With `fields` relaxed, the usable offer that falls least short of them, then the cheapest."""
    relaxed = structs.replace(wanted, **{field: _LOOSEST[field] for field in fields})
    usable = [
        offer for offer in matching_offers(offers, relaxed) if not why_skipped(offer, relaxed)[0]
    ]
    if "gpu" in fields or "gpu_count" in fields:  # the advice must be one that --gpu can express
        named = {name for name in {offer.gpu for offer in usable} if name and variants(name)}
        usable = [offer for offer in usable if offer.gpu in named and offer.gpu_count >= 1]
    minimums = [field for field in _MINIMUMS if field in fields]

    def distance(offer: Offer) -> tuple[object, ...]:
        short = [max(0, getattr(wanted, field) - getattr(offer, field)) for field in minimums]
        return short, offer.price_per_hour, offer.key

    return min(usable, key=distance, default=None)


def _flags_for(offer: Offer, wanted: Requirements, fields: Sequence[str]) -> Iterator[str]:
    """Returns the options under which `offer` would match, with numbers rounded in its favour."""
    count = min(wanted.gpu_count, int(offer.gpu_count))
    gpu = f"--gpu {offer.gpu}" + (f":{count}" if count > 1 else "")
    flags = {
        "max_price": f"--max-price {math.ceil(round(offer.price_per_hour * 1e4, 6)) / 1e4:.10g}",
        "regions": f"--region {offer.region}",
        "clouds": f"--cloud {offer.cloud}",
        "market": f"--market {offer.market}",
        "cpus": f"--cpus {offer.cpus:g}",
        "memory_gb": f"--memory {math.floor(offer.memory_gb * 10) / 10:g}",
        "vram_gb": f"--vram {offer.vram_gb:g}" if offer.vram_gb else "no --vram",
        "gpu_count": gpu,
        "gpu": gpu,
    }
    return (flags[field] for field in fields)


def _describe(offer: Offer) -> str:
    place = f"{offer.cloud} {offer.region}"
    gpu = offer.gpu or "no GPU"
    return f"{offer.instance_type} ({gpu}) in {place} at ${offer.price_per_hour:.4f}/h"
