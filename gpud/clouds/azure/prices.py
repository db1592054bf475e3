"""A region's offers: the open feed's prices, for the sizes and zones that the account can see."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.azure.self_stop import UNFIT, SelfStop
from gpud.clouds.azure.skus import Sku, read_skus
from gpud.clouds.errors import CloudError, Invalid, Throttled, converting
from gpud.clouds.shared_fetch import SharedFetch
from pricing import azure
from pricing.azure_sizes import SIZES, Size
from pricing.errors import PricingError
from pricing.offers import Offer

log = logging.getLogger(__name__)

_RISKS = {"0-5": 0.0, "5-10": 0.25, "10-15": 0.5, "15-20": 0.75, "20+": 1.0}
_CPU_SIZES = ", ".join(repr(name) for name, size in SIZES.items() if size.gpu is None)
_EVICTIONS = (
    "SpotResources | where type =~ 'microsoft.compute/skuspotevictionrate/location' "
    f"| where sku.name startswith 'standard_n' or sku.name in~ ({_CPU_SIZES}) "
    "| project id, skuName = tostring(sku.name), location, rate = tostring(properties.evictionRate)"
)


class Prices:
    def __init__(self, connection: Connection, self_stop: SelfStop, version: str) -> None:
        self._version = version
        self._connection = connection
        self._self_stop = self_stop
        self._skus: dict[str, dict[str, Sku]] = {}  # by region, as last read
        self._evictions = SharedFetch(self._read_evictions, lasts_s=3000)

    def prices_version(self) -> str:
        return self._version

    def offers(self, region: str) -> list[Offer]:
        self._connection.account()
        with ThreadPoolExecutor(3) as pool:
            prices = pool.submit(self._prices, region)
            pool.submit(self._evictions.get)
            unfit = pool.submit(self._unfit)
            if not self.skus(region, afresh=True):
                return []
            return self._offers(region, prices.result(), unfit.result())

    def reprice(self, offer: Offer) -> list[Offer]:
        prices = self._prices(offer.region, offer.instance_type)
        offers = self._offers(offer.region, prices, self._unfit(afresh=bool(offer.unfit)))
        return [each for each in offers if each.market == offer.market]

    def unpriced(self, region: str) -> list[str]:
        """Lists the sizes that the region sells and the feed leaves out."""
        priced = {name.lower() for name, _ in self._prices(region)}
        return sorted(name for name in self.skus(region) if name.lower() not in priced)

    def skus(self, region: str, afresh: bool = False) -> dict[str, Sku]:
        if afresh or region not in self._skus:
            self._skus[region] = read_skus(self._connection, region)
        return self._skus[region]

    def size(self, region: str, name: str) -> Size | None:
        """Looks a size up among those already known, without using the network."""
        sku = self._skus.get(region, {}).get(name)
        return sku.size if sku else SIZES.get(name)

    def _offers(self, region: str, prices: azure.Prices, unfit: str | None) -> list[Offer]:
        skus, evictions, now = self.skus(region), self._evictions.get(), time.time()
        offers, by_lower_case = [], {name.lower(): sku for name, sku in skus.items()}
        for (name, market), price in prices.items():
            sku = by_lower_case.get(name.lower())
            if sku is None or (market == "spot" and not sku.has_spot):
                continue
            rate = evictions.get((region, name.lower()), "") if market == "spot" else ""
            risk, note = _RISKS.get(rate), f"{rate}% an hour" if rate in _RISKS else None
            for zone, restriction in sku.zones.items():
                offer = sku.size.offer(region, zone, market, price, now)
                offer = replace(offer, generations=sku.generations, risk=risk, risk_note=note)
                offers.append(replace(offer, unfit=restriction or offer.unfit or unfit))
        return offers

    def _prices(self, region: str, size: str | None = None) -> azure.Prices:
        url = self._connection.settings.prices_url
        with converting(PricingError, Throttled):
            return azure.read_prices(url, region, self._connection.feed_opener, size)

    def _unfit(self, afresh: bool = False) -> str | None:
        try:
            means = self._self_stop.means.get(afresh)
            return UNFIT if self._self_stop.is_blocked(means) else None
        except Invalid as error:
            return str(error)
        except CloudError:
            return None  # Whether a VM could stop itself is unknown, and a launch checks again.

    def _read_evictions(self) -> dict[tuple[str, str], str]:
        rates = {}
        options: Record = {"resultFormat": "objectArray"}
        path = "/providers/Microsoft.ResourceGraph/resources"
        try:
            while True:
                query = {"query": _EVICTIONS, "options": options}
                page = self._connection.rest.read("POST", path, query)
                for row in page["data"]:
                    rates[row["location"].lower(), row["skuName"].lower()] = row["rate"]
                if not page.get("$skipToken"):
                    break
                options["$skipToken"] = page["$skipToken"]
        except (CloudError, KeyError, TypeError) as error:
            log.warning("Carrying on without Azure's eviction rates. %s", error)
        return rates
