"""Turns filters as people type them into requirements, or says what is wrong with them."""

from typing import cast, get_args

from msgspec.structs import replace

from gpud.api import Filters
from gpud.errors import UsageError, suggestion
from gpud.providers import cloud_names
from gpud.util.flags import fields_of
from pricing.errors import PricingError
from pricing.gpus import parse_gpu
from pricing.offers import MarketChoice, Requirements

_AMOUNT_FLAGS = {each.path[0]: each.typed for each in fields_of(Filters) if each.type is float}


def apply_filters(base: Requirements, filters: Filters) -> Requirements:
    """Returns `base` with each requirement that the filters name replaced."""
    changes: dict[str, object] = {}
    if "gpu" in filters:
        try:
            changes["gpu"], changes["gpu_count"] = parse_gpu(filters["gpu"])
        except PricingError as error:
            raise UsageError(str(error)) from None
    for field, flag in _AMOUNT_FLAGS.items():
        if field in filters:
            changes[field] = amount = cast(float, filters.get(field))
            if amount <= 0:
                raise UsageError(f"{flag} must be above zero, not {amount:g}.")
    if "market" in filters:
        market = filters["market"].lower().replace("_", "-")
        changes["market"] = _one_of("--market", market, list(get_args(MarketChoice)))
    if clouds := _names(filters.get("clouds", [])):
        changes["clouds"] = tuple(_one_of("--cloud", cloud, cloud_names()) for cloud in clouds)
    if regions := _names(filters.get("regions", [])):
        changes["regions"] = regions
    return replace(base, **changes)


def _names(typed: list[str]) -> tuple[str, ...]:
    names = (name.strip().lower() for each in typed for name in each.split(","))
    return tuple(dict.fromkeys(filter(None, names)))


def _one_of(flag: str, word: str, known: list[str]) -> str:
    if word not in known:
        hint = suggestion(word, known) or f" Choose from {', '.join(known)}."
        raise UsageError(f'{flag} cannot be "{word[:40]}".{hint}')
    return word
