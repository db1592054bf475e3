"""Turns a client's filters into a query for offers."""

from typing import Literal, cast

from gpud.api import Filters
from gpud.errors import UsageError
from gpud.offers.filters import apply_filters
from gpud.offers.market import OfferQuery
from gpud.settings import Settings
from pricing.costs import Data, Outlook
from pricing.cuda import parse_cuda
from pricing.errors import PricingError
from pricing.offers import Requirements

NO_CLOUD = "No cloud is set up. Run `gpud init`, or `gpud demo` to try gpud with no account."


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
