"""Holds every cloud's cached offers and quotas, and rechecks a price before a launch."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import starmap

from gpud.clouds.errors import CloudError
from gpud.offers.cache import QUOTA_PATIENCE_S, OfferCache, PriceSource, version_of
from gpud.offers.model import PriceCache, RegionPrices
from gpud.runtime.accounts import Accounts
from gpud.settings import Settings
from pricing.offers import Fees, Offer
from pricing.quotas import Need

FIRST_FILL_WAIT_S = 45
REGIONS_NAMED = 5


class PriceBook:
    def __init__(
        self,
        accounts: Accounts,
        cache: PriceCache,
        settings: Callable[[], Settings],
        clock: Callable[[], float],
    ) -> None:
        self.cache = cache
        self.fees: dict[str, Fees] = {}
        self._accounts = accounts
        self._settings = settings
        self._clock = clock
        self._caches: dict[str, OfferCache] = {}
        self._checked_at: dict[tuple[str, str, str, str], float] = {}

    async def load(self, source: PriceSource, wait_s: float = FIRST_FILL_WAIT_S) -> None:
        """Loads the cloud's offers and starts any due refresh. It waits only if none are cached."""
        self.fees[source.name] = source.traits.fees
        table = self._settings().clouds.table(source.name)
        offer_cache = self._caches.get(source.name)
        if offer_cache is None or offer_cache.version != version_of(source, table):
            if offer_cache:
                offer_cache.close()
            offer_cache = OfferCache(source, table, self._accounts, self.cache, self._clock)
            self._caches[source.name] = offer_cache
        offer_cache.source = source
        offer_cache.refresh_if_due()
        if offer_cache.filling and wait_s:
            await asyncio.wait([offer_cache.filling], timeout=wait_s)

    async def refresh_now(self, cloud: str) -> None:
        await self._caches[cloud].refresh_now()

    def regions(self, cloud: str) -> dict[str, RegionPrices]:
        return self._caches[cloud].regions if cloud in self._caches else {}

    def offers(self, cloud: str) -> list[Offer]:
        return [offer for region in self.regions(cloud).values() for offer in region.offers]

    def is_filling(self, cloud: str) -> bool:
        return cloud in self._caches and self._caches[cloud].filling is not None

    def problem(self, cloud: str) -> str | None:
        """Says what is missing or old in the cloud's prices, if anything is."""
        if self.is_filling(cloud):
            return f"{cloud} prices are still being read, so some regions are missing."
        if cloud not in self._caches or not (errors := self._caches[cloud].errors):
            return None
        names = sorted(errors)
        where = ", ".join(names[:REGIONS_NAMED]) + (", ..." if names[REGIONS_NAMED:] else "")
        return f"{cloud} prices could not be read{where and f' in {where}'}: {errors[names[0]]}"

    def needs(self, offer: Offer) -> list[Need]:
        return self._caches[offer.cloud].needs(offer)

    def on_demand_price(self, offer: Offer) -> float | None:
        region = self.regions(offer.cloud).get(offer.region)
        for each in region.offers if region else ():
            if each.market != "spot" and each.instance_type == offer.instance_type:
                return each.price_per_hour
        return None

    def invalidate_quotas(self, cloud: str, region: str) -> None:
        """Rereads the region's quotas in the background, because their use has changed."""
        if region in self.regions(cloud):
            self._caches[cloud].reread_quotas(region)

    async def reread_quotas(self, places: Iterable[tuple[str, str]], since: float) -> bool:
        """Rereads the quotas last read before `since`, and returns False if none were that old."""
        readings = [
            self._caches[cloud].reread_quotas(region)
            for cloud, region in places
            if not since <= self.regions(cloud)[region].quotas_at <= self._clock()
        ]
        if readings:
            await asyncio.wait(readings, timeout=2 * QUOTA_PATIENCE_S)
        return bool(readings)

    def was_checked(self, offer: Offer, since: float) -> bool:
        return since < self._checked_at.get(_product(offer), 0) <= self._clock()

    async def has_become_fit(self, offer: Offer, account: str) -> bool:
        current = await self._reprice(offer, account)
        return any(each.zone == offer.zone and not each.unfit for each in current)

    async def reread_offers(self, cloud: str) -> None:
        """Rereads every region, however fresh, because the cached offers are known to be wrong."""
        offer_cache = self._caches[cloud]

        async def reread(name: str, region: RegionPrices) -> None:
            with suppress(CloudError):  # On failure the region keeps its cached offers.
                if offers := await offer_cache.fetch_offers(name):
                    region.fetched_at, region.offers = self._clock(), offers
                    offer_cache.save(name)

        await asyncio.gather(*starmap(reread, offer_cache.regions.items()))

    async def recheck(self, offer: Offer, account: str) -> list[Offer]:
        """Fetches current prices for the offer's type and market, in every zone of its region."""
        current, product = await self._reprice(offer, account), _product(offer)
        self._checked_at[product] = self._clock()
        if region := self.regions(offer.cloud).get(offer.region):
            region.offers = [each for each in region.offers if _product(each) != product] + current
            self._caches[offer.cloud].save(offer.region)
        return current

    async def _reprice(self, offer: Offer, account: str) -> list[Offer]:
        return await self._accounts.call(
            offer.cloud, account, lambda cloud: cloud.required.pricing.reprice(offer)
        )


def _product(offer: Offer) -> tuple[str, str, str, str]:
    return offer.cloud, offer.region, offer.instance_type, offer.market
