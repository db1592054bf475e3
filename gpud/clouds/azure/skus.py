"""Which sizes a region sells to this subscription, in which zones, and what they take."""

import logging

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpud.clouds.azure import compute
from gpud.clouds.azure.connection import Connection
from gpud.clouds.azure.records import zone_name
from pricing.azure_sizes import Size, listed_size, may_be_offered

log = logging.getLogger(__name__)


class Sku(Struct, frozen=True, kw_only=True):
    size: Size
    zones: dict[str, str | None]  # each with the reason why it is closed to this subscription
    has_spot: bool
    takes_premium_disk: bool
    generations: tuple[str, ...]
    controllers: tuple[str, ...]
    takes_trusted_launch: bool


class _Capability(Struct):
    name: str
    value: str


class _Place(Struct):
    location: str = ""
    zones: list[str] | None = None


class _Restriction(Struct, rename="camel"):
    type: str
    reason_code: str = "restricted"
    restriction_info: _Place = msgspec.field(default_factory=_Place)


class _Details(Struct, rename="camel"):
    name: str
    family: str
    capabilities: list[_Capability]
    location_info: list[_Place]
    restrictions: list[_Restriction] = []


def read_skus(connection: Connection, region: str) -> dict[str, Sku]:
    records = compute.listed(
        connection,
        lambda sdk: sdk.resource_skus.list,
        only=lambda record: may_be_offered(str(record.get("name"))),
        filter=f"location eq '{region}'",
    )
    skus = {}
    for record in records:
        try:
            if sku := _read_sku(msgspec.convert(record, _Details), region):
                skus[sku.size.name] = sku
        except (KeyError, ValueError, msgspec.ValidationError) as error:
            log.warning(
                "Azure's record of %s in %s is unreadable: %r", record["name"], region, error
            )
    return skus


def _read_sku(details: _Details, region: str) -> Sku | None:
    can = {each.name: each.value for each in details.capabilities}
    size = listed_size(
        details.name,
        details.family,
        cpus=int(can["vCPUs"]),
        memory_gb=float(can["MemoryGB"]),
        scratch_gb=int(can.get("MaxResourceVolumeMB", 0)) / 1024,
        gpus=int(can.get("GPUs", 0)),
    )
    if size is None:
        return None
    return Sku(
        size=replace(size, arch="arm64") if can.get("CpuArchitectureType") == "Arm64" else size,
        zones=_zones(details, region),
        has_spot=can.get("LowPriorityCapable") == "True",
        takes_premium_disk=can.get("PremiumIO") == "True",
        generations=split(can.get("HyperVGenerations", "V1")),
        controllers=split(can.get("DiskControllerTypes", "SCSI")),
        takes_trusted_launch=can.get("TrustedLaunchDisabled") != "True",
    )


def _zones(details: _Details, region: str) -> dict[str, str | None]:
    places = [each for each in details.location_info if each.location.lower() == region]
    numbers = sorted(number for place in places for number in place.zones or ())
    zones: dict[str, str | None] = {zone_name(region, number): None for number in numbers}
    everywhere = None
    for each in details.restrictions:
        reason = f"Azure restricts this size for this subscription ({each.reason_code})"
        if each.type == "Location":
            everywhere = reason
        for number in set(each.restriction_info.zones or ()) & set(numbers):
            zones[zone_name(region, number)] = reason
    if everywhere:
        return dict.fromkeys(zones or [region], everywhere)
    if all(zones.values()):  # restrictions on zones leave a VM that is in none of them allowed
        zones[region] = None
    return zones


def split(listed: str) -> tuple[str, ...]:
    return tuple(each.strip() for each in listed.split(","))
