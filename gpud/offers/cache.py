"""Caches one cloud's offers and quotas by region, and refreshes them."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol

from gpud.clouds.errors import CloudError, Unsupported
from gpud.clouds.interface import PriceList, Quotas, Traits
from gpud.clouds.settings import RegionSettings
from gpud.offers.model import PriceCache, RegionPrices
from gpud.runtime.accounts import Accounts
from pricing.offers import Offer
from pricing.quotas import Need
from pricing.regions import GROUPS, in_regions

REFRESH_EVERY_S = 3600
RETRY_EVERY_S = 60
REGIONS_AT_ONCE = 12
QUOTA_PATIENCE_S = 5

log = logging.getLogger(__name__)


class PriceSource(Protocol):
    """What a cache reads prices from: a `Cloud`, or a public feed that needs no account."""

    name: str
    traits: Traits

    @property
    def pricing(self) -> PriceList | None: ...

    @property
    def quotas(self) -> Quotas | None: ...

    def regions(self) -> list[str]: ...


class OfferCache:
    def __init__(
        self,
        source: PriceSource,
        table: RegionSettings,
        accounts: Accounts,
        cache: PriceCache,
        clock: Callable[[], float],
    ) -> None:
        self.source = source
        self.version = version_of(source, table)
        self.regions = cache.load(source.name, self.version)
        self.errors: dict[str, CloudError] = {}  # The keys are regions, and "" is the whole cloud.
        self.filling: asyncio.Task[None] | None = None  # This is a refresh of an empty cache.
        self._table = table
        self._accounts = accounts
        self._cache = cache
        self._clock = clock
        self._tried_at = min((each.fetched_at for each in self.regions.values()), default=0)
        self._refresh: asyncio.Task[None] | None = None
        self._quota_reads: dict[str, asyncio.Task[None]] = {}
        self._needs: dict[tuple[str, str, str], list[Need]] = {}

    async def refresh_now(self) -> None:
        """Refreshes even fresh regions, because someone may have changed the account."""
        if self._refresh:
            await asyncio.wait([self._refresh])
        if self._tried_at < self._clock() - 10:
            self._refresh = asyncio.create_task(self._read_everything(keeps_fresh=False))
            await asyncio.wait([self._refresh])

    def refresh_if_due(self) -> None:
        age_s = abs(self._clock() - self._tried_at)
        is_due = not self.regions or age_s > (RETRY_EVERY_S if self.errors else REFRESH_EVERY_S)
        if is_due and (self._refresh is None or self._refresh.done()):
            self._refresh = asyncio.create_task(self._read_everything())
            self.filling = None if self.regions else self._refresh

    def close(self) -> None:
        for task in (self._refresh, *self._quota_reads.values()):
            if task:
                task.cancel()

    def needs(self, offer: Offer) -> list[Need]:
        key = offer.region, offer.instance_type, offer.market
        if (needs := self._needs.get(key)) is None:
            region, part = self.regions.get(offer.region), self.source.quotas
            needs = part.needs(offer, region.quotas) if part and region and region.quotas else []
            self._needs[key] = needs
        return needs

    def save(self, region: str) -> None:
        self._cache.save(self.source.name, self.version, region, self.regions[region])

    def reread_quotas(self, region: str) -> asyncio.Task[None]:
        reading = self._quota_reads.get(region)
        if reading is None or reading.done():
            reading = self._quota_reads[region] = asyncio.create_task(self._read_quotas(region))
        return reading

    async def fetch_offers(self, region: str) -> list[Offer]:
        pricing, lane = _price_list(self.source), f"{self.source.name} pricing"
        return await self._accounts.run(lane, lambda: pricing.offers(region))

    async def _read_quotas(self, name: str) -> None:
        asked_at, quotas, problem = self._clock(), [], None
        try:
            if part := self.source.quotas:
                lane = f"{self.source.name} quotas"
                quotas = await self._accounts.run(lane, lambda: part.read_quotas(name))
            else:
                problem = f"the {self.source.name} provider does not report quotas."
        except CloudError as error:
            problem = str(error)  # The old figures are dropped, so a launch there is still tried.
        except Exception as error:
            log.exception("reading %s quotas failed", self.source.name)
            problem = repr(error)
        if region := self.regions.get(name):
            region.quotas, region.quotas_at, region.quota_error = quotas, asked_at, problem
            self._needs.clear()
            self.save(name)

    async def _read_everything(self, keeps_fresh: bool = True) -> None:
        errors: dict[str, CloudError] = {}
        turns = asyncio.Semaphore(REGIONS_AT_ONCE)

        async def read(region: str) -> None:
            cached = self.regions.get(region) if keeps_fresh else None
            if cached and 0 <= self._clock() - cached.fetched_at < REFRESH_EVERY_S / 2:
                return  # This region is fresh. The refresh is a retry for another one.
            try:
                async with turns:
                    await self._read_offers(region)
            except CloudError as error:
                errors[region] = error
            except Exception as error:
                log.exception("reading %s prices failed", self.source.name)
                errors[region] = CloudError(repr(error))

        try:
            known = await self._accounts.run(f"{self.source.name} pricing", self.source.regions)
        except CloudError as error:
            errors[""] = error
        else:
            for name in set(self._table.regions) - {*known, *GROUPS}:
                errors[name] = CloudError("the account has no such region.")
            wanted = [region for region in known if is_allowed(region, self._table)]
            for closed in self.regions.keys() - wanted if known else ():
                del self.regions[closed]
                self._cache.drop(self.source.name, closed)
            await asyncio.gather(*map(read, wanted))
            if self._quota_reads:
                await asyncio.wait(self._quota_reads.values(), timeout=QUOTA_PATIENCE_S)
        self.errors, self._tried_at, self.filling = errors, self._clock(), None

    async def _read_offers(self, name: str) -> None:
        cached = self.regions.get(name)
        offers = await self.fetch_offers(name)
        if cached and cached.offers and not offers:
            raise CloudError("the price feed came back empty.")
        region = self.regions.setdefault(name, RegionPrices(0, []))
        region.fetched_at, region.offers = self._clock(), offers
        self.save(name)
        self._cache.add_to_history(self.source.name, name, region)
        if offers:
            self.reread_quotas(name)


def is_allowed(region: str, table: RegionSettings) -> bool:
    allowed, denied = table.regions, table.deny_regions
    return (not allowed or in_regions(region, allowed)) and not in_regions(region, denied)


def version_of(source: PriceSource, table: RegionSettings) -> str:
    return f"{_price_list(source).prices_version()} {table.regions} {table.deny_regions}"


def _price_list(source: PriceSource) -> PriceList:
    if source.pricing is None:
        raise Unsupported(f"The {source.name} provider does not support pricing.")
    return source.pricing
