"""What an hour on an offer costs in all. docs/ranking.md states the assumptions."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from pricing.errors import PricingError
from pricing.offers import Fees, Offer

HOURS_LOST = 0.5  # hours lost to each interruption: the restart, and work done again
# interruptions a day for a cloud's worst rating; its best is taken to have none
WORST_RATED_PER_DAY = 2
PER_DAY_FOR_A_MISHAP = 1
# A wait for room is refused many times over, so only this many mishaps count for one offer.
MOST_MISHAPS = 5

_MIDDLE = 0.5
# Only its default transfer prices are used.
_USUAL_FEES = Fees(disk_gb_month=0, ip_per_hour=0, image_gb=0)

# The percentile, from 0 to 1, of each `Offer.risk` among its own cloud's offers.
Standings = Mapping[str, Mapping[float, float]]


class Data(Struct, frozen=True):
    """Data that must be copied to the machine once."""

    size_gb: float
    cloud: str | None = None  # None for the user's own computer, from which it is free
    region: str | None = None


class Outlook(Struct, frozen=True):
    """What is known about the work ahead, which changes what an offer costs in all."""

    data: Data | None = None
    hours: float = 8  # One-off costs are spread over these hours.
    by: Literal["cost", "perf"] = "cost"
    # the past week's refusals and preemptions, by `Offer.key`
    mishaps: Mapping[tuple[str, str, str, str, str], int] = {}
    one_off: Mapping[tuple[str, str], float] = {}  # dollars, by cloud and region
    # `Offer.risk` counts only through these, which `ranking.with_signals` fills in.
    standings: Standings = {}

    def __post_init__(self) -> None:
        if not self.hours > 0:
            raise PricingError(f"The hours of work must be above zero, not {self.hours:g}.")


PLAIN_OUTLOOK = Outlook()


class Parts(Struct, frozen=True, gc=False):
    """The parts of an offer's cost, in US dollars an hour."""

    instance: float
    disk: float
    ip: float
    transfer: float  # the data, and all else that is paid once
    interruptions: float

    @property
    def total(self) -> float:
        return self.instance + self.disk + self.ip + self.transfer + self.interruptions


class Costing:
    """Costs many offers, working out once what a region's offers share."""

    def __init__(self, fees: Mapping[str, Fees], free_disk_gb: float, outlook: Outlook) -> None:
        self._fees = fees
        self._free_disk_gb = free_disk_gb
        self._outlook = outlook
        self._expects_trouble = bool(outlook.standings or outlook.mishaps)
        self._by_region: dict[tuple[str, str], tuple[float, float, float]] = {}

    def parts(self, offer: Offer) -> Parts:
        place = offer.cloud, offer.region
        disk, ip, transfer = self._by_region.get(place) or self._cost_region(*place)
        interruptions = 0.0
        if self._expects_trouble:
            lost_share = self._interruptions_per_day(offer) * HOURS_LOST / 24
            interruptions = (offer.price_per_hour + disk + ip) * lost_share
        return Parts(offer.price_per_hour, disk, ip, transfer, interruptions)

    def _cost_region(self, cloud: str, region: str) -> tuple[float, float, float]:
        fees, outlook = self._fees[cloud], self._outlook
        once = outlook.one_off.get((cloud, region), 0)
        if outlook.data:
            once += transfer_cost(outlook.data, cloud, region, self._fees)
        disk = fees.disk_per_hour(self._free_disk_gb + fees.image_gb)
        costs = self._by_region[cloud, region] = disk, fees.ip_per_hour, once / outlook.hours
        return costs

    def _interruptions_per_day(self, offer: Offer) -> float:
        mishaps, standings = self._outlook.mishaps, self._outlook.standings
        per_day = 0.0
        if mishaps and (count := mishaps.get(offer.key)):
            per_day += min(count, MOST_MISHAPS) * PER_DAY_FOR_A_MISHAP
        if standings and offer.market == "spot":
            # An unrated offer counts as average, so that having no rating is no advantage.
            standing = _MIDDLE
            if offer.risk is not None and offer.cloud in standings:
                standing = standings[offer.cloud].get(offer.risk, _MIDDLE)
            per_day += standing * WORST_RATED_PER_DAY
        return per_day


def parts(
    offer: Offer, fees: Mapping[str, Fees], free_disk_gb: float, outlook: Outlook = PLAIN_OUTLOOK
) -> Parts:
    """Splits an offer's cost into parts, which sum to the `total_per_hour` that `rank` gives."""
    return Costing(fees, free_disk_gb, outlook).parts(offer)


def transfer_cost(data: Data, cloud: str, region: str, fees: Mapping[str, Fees]) -> float:
    """Dollars to bring the data to a region, which the cloud that holds it charges."""
    if data.cloud is None or (data.cloud, data.region) == (cloud, region):
        return 0
    source = fees.get(data.cloud, _USUAL_FEES)
    return data.size_gb * (source.between_regions_gb if data.cloud == cloud else source.egress_gb)


def risk_standings(offers: Iterable[Offer]) -> Standings:
    """Returns each rating's percentile among its cloud's rated offers, counting ties as half.

    Only the order of a cloud's ratings matters, and every cloud's offers average one half.
    """
    rated = Counter((o.cloud, o.risk) for o in offers if o.risk is not None and o.market == "spot")
    totals = Counter(cloud for cloud, _ in rated.elements())
    better: Counter[str] = Counter()
    standings: dict[str, dict[float, float]] = {cloud: {} for cloud in totals}
    for (cloud, risk), count in sorted(rated.items()):
        standings[cloud][risk] = (better[cloud] + count / 2) / totals[cloud]
        better[cloud] += count
    return standings
