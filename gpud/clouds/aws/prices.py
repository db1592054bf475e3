"""A region's offers, which go on coming when only the on-demand price list is out of reach."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from gpud.clouds.aws.advisor import Advisor
from gpud.clouds.aws.cache import recall, remember
from gpud.clouds.aws.connection import Connection
from gpud.clouds.aws.images import BootImages
from gpud.clouds.aws.networks import Networks
from gpud.clouds.errors import CloudError, Throttled
from pricing import aws
from pricing.offers import Offer

log = logging.getLogger(__name__)

# Each thread keeps the memory that its largest reply took, so only a few threads read prices.
_READERS = 4
# After this long a caller reads for itself, as silent regions may hold up every reader.
_LONGEST_WAIT_S = 3


class _Known(Struct):
    """The zones and on-demand prices that were last read for a region."""

    version: str  # zone names differ between accounts
    zones: dict[str, list[str]]
    on_demand: dict[str, aws.Price]


class Reading(Struct):
    offers: list[Offer]
    unpriced: list[str]  # the types and markets that are sold, but have no price
    failure: CloudError | None  # what kept the on-demand prices from being renewed


class Prices:
    def __init__(self, connection: Connection, images: BootImages, networks: Networks) -> None:
        self._connection = connection
        self._images = images
        self._networks = networks
        self._advisor = Advisor(connection)
        self._readers = ThreadPoolExecutor(_READERS, "aws-prices")

    def prices_version(self) -> str:
        return self._connection.version

    def offers(self, region: str) -> list[Offer]:
        self._advisor.refresh()
        offers = self.read(region).offers
        # A launch that needs the image or the network will say what is wrong.
        with suppress(CloudError):
            self._images.refresh(region)
        with suppress(CloudError):
            if network := self._networks.refresh(region):
                offers = network.mark_unfit(offers)
        return self._advisor.rate(offers)

    def reprice(self, offer: Offer) -> list[Offer]:
        network = self._networks.last_seen(offer.region)
        if network and offer.unfit == network.objection(offer.zone):  # It holds for one zone only.
            offer = structs.replace(offer, unfit=None)
        offers = self._reprice(offer)
        return network.mark_unfit(offers) if network else offers

    def read(self, region: str) -> Reading:
        reading = self._readers.submit(self._read, region)
        wait([reading], _LONGEST_WAIT_S)
        return self._read(region) if reading.cancel() else reading.result()

    def _read(self, region: str) -> Reading:
        with self._connection.ec2(region) as ec2:
            types = aws.instance_types(ec2)
            zones = aws.zones_by_type(ec2, types)
            spot = aws.spot_prices(ec2, types, time.time())
        if not spot:  # every region sells at least the CPU types
            raise Throttled(f"AWS {region} gives no spot prices at all.")
        known = recall(self._path(region), _Known)
        on_demand = known.on_demand if known else {}
        failure = None
        try:
            with self._connection.price_list() as price_list:
                on_demand |= aws.on_demand_prices(price_list, region, types, time.time())
        except CloudError as error:
            log.warning("Keeping the last known on-demand prices for %s. %s", region, error)
            failure = error
        remember(self._path(region), _Known(self._connection.version, zones, on_demand))
        offers = list(aws.offers(region, types, zones, spot, on_demand))
        priced = {(offer.instance_type, offer.market) for offer in offers}
        unpriced = [
            f"{name} {market}"
            for name in sorted(types.keys() & zones.keys())
            for market in aws.SOURCES
            if market in types[name].markets and (name, market) not in priced
        ]
        return Reading(offers, unpriced, failure)

    def _reprice(self, offer: Offer) -> list[Offer]:
        """Reprices in one call, by trusting the zones that sold the type at the last full read."""
        name, now = offer.instance_type, time.time()
        known = recall(self._path(offer.region), _Known)
        by_type = known.zones if known and known.version == self._connection.version else {}
        zones = by_type.get(name) or [offer.zone]
        if offer.market == "spot":
            with self._connection.ec2(offer.region) as ec2:
                prices = aws.spot_prices(ec2, [name], now).get(name, {})
        else:
            with self._connection.price_list() as price_list:
                price = aws.on_demand_prices(price_list, offer.region, [name], now).get(name)
            if price is None:
                raise Throttled(f"AWS's price list gives no price for {name} in {offer.region}.")
            prices = dict.fromkeys(zones, price)
        return [
            structs.replace(
                offer,
                zone=zone,
                price_per_hour=price.per_hour,
                priced_at=price.at,
                source=aws.SOURCES[offer.market],
            )
            for zone, price in prices.items()
            if zone in zones
        ]

    def _path(self, region: str) -> Path:
        return self._connection.folder / f"prices-{region}.json"
