"""Whole-machine prices from Google Cloud's billing catalog, which prices the parts."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from pricing.cuda import required_module
from pricing.errors import PricingError
from pricing.gcp_shapes import ACCELERATORS, SERIES, Shape
from pricing.gpus import variants
from pricing.offers import HOURS_PER_MONTH, InstanceType, Market, Offer

COMPUTE_SERVICE = "services/6F81-5844-456A"
SOURCE = "GCP billing catalog"

_LOCAL_SSD = "SSD backed Local Storage"
_PER_HOUR = {"h": 1.0}
_PER_GIB_HOUR = {"GiBy.h": 1.0, "GBy.h": 2**30 / 1e9, "GiBy.mo": 1 / HOURS_PER_MONTH}

# Each spelling of a part, with its first spelling and the units in which it may be sold. Only
# whole names match, which keeps out licences, commitments, reservations and custom types.
_PARTS: dict[str, tuple[str, dict[str, float]]] = {
    _LOCAL_SSD: (_LOCAL_SSD, _PER_GIB_HOUR),
    **{sku: (each.skus[0], _PER_HOUR) for each in ACCELERATORS.values() for sku in each.skus},
    **{
        (name := f"{series.sku} Instance {part}"): (name, units)
        for series in SERIES
        if series.sku
        for part, units in (("Core", _PER_HOUR), ("Ram", _PER_GIB_HOUR))
    },
}
# The description names the market: the category calls some spot SKUs on-demand.
_DESCRIPTION = re.compile(
    rf"(?P<spot>Spot Preemptible )?(?P<part>{'|'.join(map(re.escape, _PARTS))})"
    r"(?P<attached> attached to Spot Preemptible VMs)?( (running )?in (?!Calendar Mode).+)?"
)

Rates = dict[tuple[str, Market, str], float]  # dollars an hour, by region, market and part


class Money(Struct, rename="camel", gc=False):
    currency_code: str = "USD"
    units: str = "0"
    nanos: int = 0


class Tier(Struct, rename="camel", gc=False):
    unit_price: Money


class Expression(Struct, rename="camel", gc=False):
    usage_unit: str = ""
    tiered_rates: tuple[Tier, ...] = ()


class PricingInfo(Struct, rename="camel", gc=False):
    pricing_expression: Expression


class Sku(Struct, rename="camel", gc=False):
    description: str
    service_regions: tuple[str, ...] = ()
    pricing_info: tuple[PricingInfo, ...] = ()


class SkuPage(Struct, rename="camel"):
    skus: tuple[Sku, ...] = ()
    next_page_token: str = ""


def read_rates(skus: Iterable[Sku]) -> Rates:
    rates: Rates = {}
    for sku in skus:
        match = _DESCRIPTION.fullmatch(sku.description)
        if not match:
            continue
        part, units = _PARTS[match["part"]]
        market: Market = "spot" if match["spot"] or match["attached"] else "on-demand"
        if rate := _hourly_rate(sku, units):
            for region in sku.service_regions:
                key = region, market, part
                # If two SKUs price one part, the higher counts.
                rates[key] = max(rate, rates.get(key, 0))
    if not rates:
        raise PricingError("GCP's billing catalog holds no price that gpud can read.")
    return rates


def _hourly_rate(sku: Sku, units: Mapping[str, float]) -> float:
    """Returns a SKU's price in dollars an hour, or zero for another currency or an unknown unit."""
    if not sku.pricing_info:
        return 0
    expression = sku.pricing_info[-1].pricing_expression  # in order of time
    if not expression.tiered_rates:
        return 0
    price = expression.tiered_rates[-1].unit_price  # a first tier can be a free allowance
    if price.currency_code != "USD" or not re.fullmatch("[0-9]{1,9}", price.units):
        return 0
    if not 0 <= price.nanos < 1e9:
        return 0
    return (int(price.units) + price.nanos / 1e9) * units.get(expression.usage_unit, 0)


def offers(
    region: str, zones: Mapping[str, Iterable[Shape]], rates: Rates, priced_at: float
) -> tuple[list[Offer], list[str]]:
    """The offers, and a line for each shape and market that lacks the price of a part."""
    priced: list[Offer] = []
    unpriced: set[str] = set()
    for zone, shapes in zones.items():
        for shape in shapes:
            parts, specs, place = _parts_of(shape), _specs_of(shape), ("gcp", region, zone)
            for market in _markets_of(shape):
                if missing := [part for part in parts if (region, market, part) not in rates]:
                    unpriced.add(f"{shape.name} {market} ({', '.join(missing)})")
                    continue
                price = sum(amount * rates[region, market, part] for part, amount in parts.items())
                priced.append(specs.offer(place, market, round(price, 6), priced_at, SOURCE))
    return priced, sorted(unpriced)


def _markets_of(shape: Shape) -> tuple[Market, ...]:
    return ("spot", "on-demand") if shape.series.is_sold_on_demand else ("spot",)


def _parts_of(shape: Shape) -> dict[str, float]:
    parts: dict[str, float] = {}
    if shape.accelerator:
        parts[ACCELERATORS[shape.accelerator].skus[0]] = shape.gpu_count
    if shape.series.sku:
        parts[f"{shape.series.sku} Instance Core"] = shape.cpus
        parts[f"{shape.series.sku} Instance Ram"] = shape.memory_gib
        if shape.ssd_gib:
            parts[_LOCAL_SSD] = shape.ssd_gib
    return parts


def _specs_of(shape: Shape) -> InstanceType:
    gpu = ACCELERATORS[shape.accelerator].gpu if shape.accelerator else None
    return InstanceType(
        name=shape.name,
        gpu=gpu,
        gpu_count=shape.gpu_count,
        vram_gb=variants(gpu)[0].memory_gb if gpu else 0,
        cpus=shape.cpus,
        memory_gb=shape.memory_gib,
        scratch_gb=shape.ssd_gib,
        # Google's GPU images hold the open module, so there the older GPUs need another driver.
        driver="proprietary" if gpu and required_module(gpu) == "proprietary" else "standard",
    )
