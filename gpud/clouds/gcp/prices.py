"""GCP's offers. The billing catalog cannot be filtered, so it is read once for all regions."""

import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from gpud.clouds.errors import Throttled, converting
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.wire import region_of
from gpud.clouds.shared_fetch import SharedFetch
from pricing import gcp
from pricing.errors import PricingError
from pricing.gcp_shapes import MACHINE_TYPES, AcceleratorType, Shape, shapes_in_zone
from pricing.offers import Offer

_ROUND_S = 120  # long enough for every region of one refresh
# A reprice accepts a catalog this old. Reading it takes seconds, and it lags up to 12 hours behind
# prices that change daily.
_RECHECK_S = 3600


class _Catalog(Struct):
    rates: gcp.Rates
    shapes: dict[str, dict[str, list[Shape]]]  # by region and zone
    read_at: float


class Prices:
    def __init__(self, api: Api, version: str) -> None:
        self._version = version
        self._api = api
        self._catalog = SharedFetch(self._read, _ROUND_S)

    def prices_version(self) -> str:
        return self._version

    def offers(self, region: str) -> list[Offer]:
        offers, unpriced = self.survey(region)
        if unpriced and not offers:
            raise Throttled(f"GCP's billing catalog has no whole price for {region}.")
        return offers

    def reprice(self, offer: Offer) -> list[Offer]:
        offers, _ = self.survey(offer.region, _RECHECK_S)
        kind = offer.instance_type, offer.market
        return [each for each in offers if (each.instance_type, each.market) == kind]

    def survey(self, region: str, oldest_s: float = _ROUND_S) -> tuple[list[Offer], list[str]]:
        """Returns the region's offers, and the names of what is sold but cannot be priced."""
        catalog = self._catalog.get(oldest_s=oldest_s)
        return gcp.offers(region, catalog.shapes.get(region, {}), catalog.rates, catalog.read_at)

    def _read(self) -> _Catalog:
        read_at = time.time()
        with ThreadPoolExecutor(2) as pool:
            types = pool.submit(
                self._api.by_zone, "machineTypes", filter=f'name eq "{MACHINE_TYPES}"'
            )
            accelerators = pool.submit(self._api.by_zone, "acceleratorTypes")
            rates = self._rates()
        attachable: dict[str, list[AcceleratorType]] = defaultdict(list)
        for zone, scope in accelerators.result().scopes:
            attachable[zone] += scope.accelerator_types
        shapes: dict[str, dict[str, list[Shape]]] = defaultdict(lambda: defaultdict(list))
        for zone, scope in types.result().scopes:  # a zone can span pages
            shapes[region_of(zone)][zone] += shapes_in_zone(scope.machine_types, attachable[zone])
        if not any(any(zones.values()) for zones in shapes.values()):
            raise Throttled("GCP lists no machine type that gpud knows.")
        return _Catalog(rates, shapes, read_at)

    def _rates(self) -> gcp.Rates:
        url = f"{self._api.settings.billing_url.rstrip('/')}/v1/{gcp.COMPUTE_SERVICE}/skus"
        pages = self._api.pages(url, gcp.SkuPage, currencyCode="USD", pageSize=5000)
        with converting(PricingError, Throttled):
            return gcp.read_rates(sku for page in pages for sku in page.skus)
