"""Which of gpud's sizes a region sells to this subscription, in which zones, and what they take."""

import msgspec
from msgspec import Struct

from gpud.clouds.azure import compute
from gpud.clouds.azure.connection import Connection
from gpud.clouds.azure.records import zone_name
from pricing.azure_sizes import SIZES

_NAMES = {name.lower(): name for name in SIZES}


class Sku(Struct, frozen=True, kw_only=True):
    family: str
    zones: dict[str, str | None]  # each with the reason why it is closed to this subscription
    has_spot: bool
    takes_premium_disk: bool
    generations: tuple[str, ...]
    controllers: tuple[str, ...]
    has_scratch: bool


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
    family: str
    capabilities: list[_Capability]
    location_info: list[_Place]
    restrictions: list[_Restriction] = []


def read_skus(connection: Connection, region: str) -> dict[str, Sku]:
    records = compute.listed(
        connection,
        lambda client: client.resource_skus.list,
        only=lambda record: str(record.get("name")).lower() in _NAMES,
        filter=f"location eq '{region}'",
    )
    with connection.translating():
        return {
            _NAMES[each["name"].lower()]: _read_sku(msgspec.convert(each, _Details), region)
            for each in records
        }


def _read_sku(details: _Details, region: str) -> Sku:
    can = {each.name: each.value for each in details.capabilities}
    return Sku(
        family=details.family,
        zones=_zones(details, region),
        has_spot=can.get("LowPriorityCapable") == "True",
        takes_premium_disk=can.get("PremiumIO") == "True",
        generations=split(can.get("HyperVGenerations", "V1")),
        controllers=split(can.get("DiskControllerTypes", "SCSI")),
        has_scratch=can.get("MaxResourceVolumeMB", "0") != "0",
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
