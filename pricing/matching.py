"""Which offers meet a request, and which of those will not be launched."""

from collections.abc import Iterable
from typing import Literal

from pricing.gpus import variants
from pricing.offers import Offer, Requirements
from pricing.regions import in_regions

SkipKind = Literal["unfit", "image", "price", "quota", "refused"]

_USUAL_ARCH = "x86_64"


def matching_offers(offers: Iterable[Offer], wanted: Requirements) -> list[Offer]:
    """Returns the offers that match. Lists are long, so the most selective filters run first."""
    if wanted.gpu_count == 0:
        kept = [offer for offer in offers if offer.gpu is None]
    elif wanted.gpu is not None:
        names = {gpu.name for gpu in variants(wanted.gpu)}
        kept = [o for o in offers if o.gpu in names and o.gpu_count >= wanted.gpu_count]
    elif wanted.gpu_count > 1:
        kept = [offer for offer in offers if offer.gpu_count >= wanted.gpu_count]
    else:
        kept = [offer for offer in offers if offer.gpu is not None]  # A slice of a GPU counts too.
    if wanted.regions:
        regions = {offer.region for offer in kept}
        regions = {region for region in regions if in_regions(region, wanted.regions)}
        kept = [offer for offer in kept if offer.region in regions]
    if wanted.market != "any":
        kept = [offer for offer in kept if offer.market == wanted.market]
    if wanted.clouds:
        kept = [offer for offer in kept if offer.cloud in wanted.clouds]
    if wanted.vram_gb:
        kept = [offer for offer in kept if offer.vram_gb >= wanted.vram_gb]
    if wanted.cpus:
        kept = [offer for offer in kept if offer.cpus >= wanted.cpus]
    if wanted.memory_gb:
        kept = [offer for offer in kept if offer.memory_gb >= wanted.memory_gb]
    if wanted.arch:
        kept = [offer for offer in kept if offer.arch == wanted.arch]
    return kept


def why_skipped(offer: Offer, wanted: Requirements) -> tuple[str | None, SkipKind | None]:
    """Why a matching offer will not be launched, in words and by kind."""
    if offer.unfit is not None:
        return offer.unfit, "unfit"
    if offer.arch != _USUAL_ARCH and wanted.gpu is None and wanted.arch is None:
        accept = f"; --gpu {offer.gpu} accepts that" if offer.gpu else ""
        return f"an ARM host, where x86 programs do not run{accept}", "unfit"
    if wanted.max_price is not None and offer.price_per_hour > wanted.max_price:
        return f"above the cap of ${wanted.max_price:g}/h", "price"
    return None, None
