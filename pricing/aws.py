"""What an AWS region sells, and at what price. Callers bring the boto3 clients.

The SDK's errors pass through unchanged.
"""

import json
import math
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from pricing.cuda import required_module
from pricing.gpus import identify
from pricing.offers import InstanceType, Market, Offer

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_ec2.type_defs import FilterTypeDef, InstanceTypeInfoTypeDef
    from mypy_boto3_pricing import PricingClient
    from mypy_boto3_pricing.type_defs import FilterTypeDef as ProductFilter

SOURCES: dict[Market, str] = {"spot": "AWS spot prices", "on-demand": "AWS price list"}

# These are the CPU-only types on offer. The cheaper T types charge extra for sustained CPU use. The
# ARM type is here to boot the disk of an ARM machine.
CPU_TYPES = ("m5.large", "m6i.large", "m6i.2xlarge", "m6g.large")

MOST_FILTER_VALUES = 200

_WANTED_TYPES: "FilterTypeDef" = {"Name": "instance-type", "Values": ["g*", "p*", *CPU_TYPES]}
_TYPES_PER_QUERY = 48  # a filter's value holds 1,024 characters
_PLAIN_LINUX = {
    "operation": "RunInstances",
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "tenancy": "Shared",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


class Price(Struct, frozen=True, array_like=True):
    per_hour: float
    at: float  # when AWS last vouched for it, in epoch seconds


def instance_types(ec2: "EC2Client") -> dict[str, InstanceType]:
    """The region's types with NVIDIA GPUs, and a few small ones with no GPU."""
    pages = ec2.get_paginator("describe_instance_types").paginate(
        Filters=[_WANTED_TYPES], PaginationConfig={"PageSize": 100}
    )
    types = (_read_type(record) for page in pages for record in page["InstanceTypes"])
    return {each.name: each for each in types if each}


def zones_by_type(ec2: "EC2Client", types: Collection[str]) -> dict[str, list[str]]:
    """Where each type is sold. AWS also publishes prices for zones that do not sell it."""
    zones: dict[str, list[str]] = {}
    for names in batches(types, MOST_FILTER_VALUES):
        pages = ec2.get_paginator("describe_instance_type_offerings").paginate(
            LocationType="availability-zone",
            Filters=[{"Name": "instance-type", "Values": names}],  # moto matches no wildcard here
            PaginationConfig={"PageSize": 1000},
        )
        for offering in (each for page in pages for each in page["InstanceTypeOfferings"]):
            zone = sys.intern(offering["Location"])  # thousands of offers will hold it
            if _is_plain_zone(zone, ec2):
                zones.setdefault(offering["InstanceType"], []).append(zone)
    return zones


def spot_prices(
    ec2: "EC2Client", types: Collection[str], now: float
) -> dict[str, dict[str, Price]]:
    """The Linux prices in force, by type and then by zone."""
    if not types:
        return {}  # an empty list would ask for every type
    # Rows are changes of price, and include the last one before the start time.
    pages = ec2.get_paginator("describe_spot_price_history").paginate(
        InstanceTypes=list(types),  # type: ignore[arg-type]  # AWS adds types faster than the stubs
        ProductDescriptions=["Linux/UNIX"],
        StartTime=datetime.fromtimestamp(now, UTC),
    )
    changes = sorted(
        (row["Timestamp"].timestamp(), row["InstanceType"], row["AvailabilityZone"], per_hour)
        for page in pages
        for row in page["SpotPriceHistory"]
        if (per_hour := _dollars(row["SpotPrice"]))
    )
    prices: dict[str, dict[str, Price]] = {}
    for _, name, zone, per_hour in changes:
        if _is_plain_zone(zone, ec2):
            prices.setdefault(name, {})[zone] = Price(per_hour, now)
    return prices


def on_demand_prices(
    price_list: "PricingClient", region: str, types: Collection[str], now: float
) -> dict[str, Price]:
    """The Linux prices by type, which hold in every zone of the region."""
    prices = {}
    for names in batches(types, _TYPES_PER_QUERY):
        for product in _products(price_list, region, names):
            # One odd item leaves one type unpriced, not all of them.
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                name, per_hour = _hourly_price(product)
                if per_hour:
                    prices[name] = Price(per_hour, now)
    return prices


def offers(
    region: str,
    types: Mapping[str, InstanceType],
    zones: Mapping[str, Collection[str]],
    spot: Mapping[str, Mapping[str, Price]],
    on_demand: Mapping[str, Price],
) -> Iterator[Offer]:
    """An offer wherever a type is both sold and priced."""
    for name, specs in types.items():
        for zone in zones.get(name, ()):
            place = "aws", region, zone
            for market, source in SOURCES.items():
                price = spot.get(name, {}).get(zone) if market == "spot" else on_demand.get(name)
                if price and market in specs.markets:
                    yield specs.offer(place, market, price.per_hour, price.at, source)


def batches(values: Collection[str], most: int) -> list[list[str]]:
    ordered = sorted(values)
    return [ordered[start : start + most] for start in range(0, len(ordered), most)]


def _read_type(record: "InstanceTypeInfoTypeDef") -> InstanceType | None:
    boot_modes = tuple(record.get("SupportedBootModes", ()))
    plain = InstanceType(
        name=record["InstanceType"],
        gpu=None,
        gpu_count=0,
        vram_gb=0,
        generations=boot_modes if len(boot_modes) == 1 else (),  # empty if it boots both ways
        markets=tuple(record["SupportedUsageClasses"]),
        cpus=record["VCpuInfo"]["DefaultVCpus"],
        memory_gb=record["MemoryInfo"]["SizeInMiB"] / 1024,
        arch="arm64" if "arm64" in record["ProcessorInfo"]["SupportedArchitectures"] else "x86_64",
        scratch_gb=record.get("InstanceStorageInfo", {}).get("TotalSizeInGB", 0),
    )
    if plain.name in CPU_TYPES:
        return plain
    devices = record.get("GpuInfo", {}).get("Gpus")
    if not devices or devices[0]["Manufacturer"] != "NVIDIA":
        return None
    device = devices[0]
    share = device.get("GpuPartitionSize") or 1  # a slice has a count of 0
    memory_mib = device["MemoryInfo"]["SizeInMiB"]
    gpu = identify(device["Name"], memory_mib / share)
    unfit = None
    if share < 1:
        unfit = "a slice of a GPU needs the GRID driver, which the default image lacks"
    elif gpu and required_module(gpu.name) == "proprietary":
        unfit = f"the {gpu.family} needs the proprietary driver, which the default image lacks"
    return plain._replace(
        gpu=gpu.name if gpu else device["Name"],
        gpu_count=share if share < 1 else device["Count"],
        vram_gb=gpu.memory_gb * share if gpu else round(memory_mib / 1024),
        unfit=unfit,
        driver="grid" if share < 1 else "standard",
    )


def _is_plain_zone(zone: str, ec2: "EC2Client") -> bool:
    """Local and Wavelength Zones have longer names, their own prices and no default subnet."""
    return bool(re.fullmatch(re.escape(ec2.meta.region_name) + "[a-z]", zone))


def _dollars(text: str) -> float | None:
    """Parses a price. Returns None for a placeholder, which must never rank as the cheapest."""
    try:
        amount = float(text)
    except ValueError:
        return None
    return amount if 0 < amount < math.inf else None


def _products(price_list: "PricingClient", region: str, types: list[str]) -> Iterator[str]:
    filters: list[ProductFilter] = [
        {"Type": "TERM_MATCH", "Field": name, "Value": value}
        for name, value in {**_PLAIN_LINUX, "regionCode": region}.items()
    ]
    filters.append({"Type": "ANY_OF", "Field": "instanceType", "Value": ",".join(types)})
    pages = price_list.get_paginator("get_products").paginate(
        ServiceCode="AmazonEC2", FormatVersion="aws_v1", Filters=filters
    )
    for page in pages:
        yield from page["PriceList"]


def _hourly_price(product: str) -> tuple[str, float | None]:
    """Returns the instance type of a price list's item, and its on-demand price."""
    item = json.loads(product)
    dimensions = (
        dimension
        for term in item["terms"]["OnDemand"].values()
        for dimension in term["priceDimensions"].values()
    )
    dollars = next(
        (each["pricePerUnit"]["USD"] for each in dimensions if each["unit"] == "Hrs"), ""
    )
    return item["product"]["attributes"]["instanceType"], _dollars(dollars)
