"""Price sources that need no account, for looking before signing up."""

from typing import Self

from gpud.clouds.errors import Invalid, converting
from gpud.clouds.interface import Traits
from gpud.clouds.shared_fetch import SharedFetch
from pricing import azure, public
from pricing.errors import PricingError
from pricing.feeds import AZURE_PRICES_URL
from pricing.offers import Fees, Offer

_CATALOG_FEES = {"aws": Fees(0.08, 0.005, 75), "gcp": Fees(0.10, 0.005, 50, egress_gb=0.12)}
_CATALOG_LASTS_S = 600


class _Accountless:
    def __init__(self, name: str, url: str, fees: Fees) -> None:
        self.name = name
        self.traits = Traits(fees=fees, poll_s=0, listing_lag_s=0)
        self._url = url
        self.quotas = None

    @property
    def pricing(self) -> Self:
        return self

    def prices_version(self) -> str:
        return f"public {self._url}"


class CatalogSource(_Accountless):
    """One file holds all of a cloud's regions, so it is fetched once for them."""

    def __init__(self, name: str, url: str) -> None:
        super().__init__(name, url, _CATALOG_FEES[name])
        self._catalog = SharedFetch(self._download, _CATALOG_LASTS_S)

    def regions(self) -> list[str]:
        return sorted({offer.region for offer in self._catalog.get()})

    def offers(self, region: str) -> list[Offer]:
        return [offer for offer in self._catalog.get() if offer.region == region]

    def _download(self) -> list[Offer]:
        with converting(PricingError, Invalid):
            return public.public_catalog_offers(self._url, self.name)


class AzureFeedSource(_Accountless):
    def regions(self) -> list[str]:
        return list(azure.PUBLIC_REGIONS)

    def offers(self, region: str) -> list[Offer]:
        with converting(PricingError, Invalid):
            return azure.public_offers(self._url, region)


def public_sources(catalog_url: str, azure_url: str) -> list[CatalogSource | AzureFeedSource]:
    return [
        *(CatalogSource(name, catalog_url or public.CATALOG_URL) for name in _CATALOG_FEES),
        AzureFeedSource("azure", azure_url or AZURE_PRICES_URL, azure.FEES),
    ]
