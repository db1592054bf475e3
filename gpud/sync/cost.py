"""What the clouds charge for moving data out of a region."""

from typing import NamedTuple

from gpud.client import Client
from gpud.sync.side import Side

SHOWN_FROM_BYTES = 5 * 10**9
COUNTED_FROM_BYTES = 10**8  # A smaller transfer costs under a cent.
ASKED_FROM_DOLLARS = 1.0


class Site(NamedTuple):
    cloud: str
    region: str | None


class Charge(NamedTuple):
    dollars: float
    reason: str


def site_of(side: Side, client: Client) -> Site | None:
    """Returns None for this computer, and for a service whose prices are not known."""
    from gpud.sync.buckets.bucket import BucketSide

    if isinstance(side, BucketSide):
        service = side.service
        return Site(service.cloud, service.region()) if service.is_vendor_service else None
    if not side.host:
        return None
    (machine,) = client.status(side.host)
    return Site(machine["cloud"], machine["region"]) if machine["cloud"] else None


def charge(size: int, origin: Site | None, target: Site | None) -> Charge | None:
    """Estimates the fee at list prices. A `target` of None means the internet."""
    from pricing.offers import Fees

    if origin is None or origin.cloud == "sandbox" or (origin == target and origin.region):
        return None
    fees = Fees(disk_gb_month=0, ip_per_hour=0, image_gb=0)
    gigabytes = size / 10**9
    if target is None or target.cloud != origin.cloud:
        return Charge(gigabytes * fees.egress_gb, f"for leaving {origin.cloud}")
    if origin.region and target.region:
        reason = f"for crossing from {origin.region} to {target.region}"
    else:
        reason = "if the two ends are in different regions, which gpud cannot tell"
    return Charge(gigabytes * fees.between_regions_gb, reason)
