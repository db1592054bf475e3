"""Decides whether a disk or an image can run on an offer."""

from msgspec.structs import replace

from gpud.clouds.interface import Image
from pricing.cuda import cuda_objection, driver_objection, required_module
from pricing.offers import Offer

_DRIVERS = {
    "standard": "the standard NVIDIA driver",
    "proprietary": "NVIDIA's proprietary kernel module",
    "grid": "the GRID driver",
    "none": "no driver",
}


def incompatibility(facts: Image, offer: Offer, cuda: str | None, what: str) -> str | None:
    """Says why the image cannot run on the offer. An unknown fact rules nothing out."""
    if facts.arch not in (None, offer.arch):
        return f"{what} is for {facts.arch}, and this is {offer.arch}"
    if facts.generation and offer.generations and facts.generation not in offer.generations:
        return f"{what} is for VM generation {facts.generation}, which this size cannot boot"
    if offer.gpu is None:
        return None
    # gpud can give an image with no driver the standard one, but not GRID.
    is_grid_amiss = (facts.driver == "grid") != (offer.driver == "grid")
    is_open_amiss = (facts.driver, offer.driver) == ("standard", "proprietary")
    if facts.driver and (is_grid_amiss or is_open_amiss):
        return f"{what} has {_DRIVERS[facts.driver]}, and this needs {_DRIVERS[offer.driver]}"
    if facts.driver == "proprietary" and required_module(offer.gpu) == "open":
        return f"{what} has {_DRIVERS[facts.driver]}, and this needs the open one"
    too_old = driver_objection(offer.gpu, facts.driver_version)
    return too_old or (cuda and cuda_objection(cuda, offer.gpu, facts.driver_version)) or None


def with_known(facts: Image, more: Image) -> Image:
    """Returns `more`, with its unknown fields filled from `facts`."""
    gaps = [field for field in Image.__struct_fields__ if getattr(more, field) is None]
    return replace(more, **{field: getattr(facts, field) for field in gaps})
