"""Turns filters as people type them into a query for offers, or says what is wrong with them."""

from typing import Literal, cast, get_args

from msgspec.structs import replace

from gpud.api import Filters
from gpud.errors import UsageError, suggestion
from gpud.offers.market import OfferQuery
from gpud.providers import cloud_names
from gpud.settings import Settings
from gpud.util.flags import fields_of
from pricing.costs import Data, Outlook
from pricing.cuda import parse_cuda
from pricing.errors import PricingError
from pricing.gpus import parse_gpu
from pricing.offers import MarketChoice, Requirements

NO_CLOUD = "No cloud is set up. Run `gpud init`, or `gpud demo` to try gpud with no account."
_AMOUNT_FLAGS = {each.path[0]: each.typed for each in fields_of(Filters) if each.type is float}


def query_from(
    filters: Filters, settings: Settings, base: Requirements | None = None
) -> OfferQuery:
    """The query has no clouds if none is set up."""
    requirements = apply_filters(base or Requirements(market=settings.defaults.market), filters)
    enabled = settings.clouds.enabled
    for cloud in requirements.clouds:
        if enabled and cloud not in enabled:
            raise UsageError(f"{cloud} is not set up. Add [clouds.{cloud}] to the settings.")
    by = filters.get("by", "cost")
    if by not in ("cost", "perf"):
        raise UsageError(f'--by is "cost" or "perf", not "{by[:40]}".')
    data = filters.get("data")
    return OfferQuery(
        clouds=tuple(cloud for cloud in enabled if cloud in (requirements.clouds or enabled)),
        requirements=requirements,
        free_disk_gb=settings.defaults.disk_gb,
        outlook=Outlook(
            data=Data(data["size_gb"], data["cloud"], data["region"]) if data else None,
            by=cast(Literal["cost", "perf"], by),
        ),
    )


def cuda_of(filters: Filters) -> str | None:
    try:
        return filters["cuda"] if "cuda" in filters and parse_cuda(filters["cuda"]) else None
    except PricingError as error:
        raise UsageError(str(error)) from None


def require_clouds(query: OfferQuery) -> OfferQuery:
    if not query.clouds:
        raise UsageError(NO_CLOUD)
    return query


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
