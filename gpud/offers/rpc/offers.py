"""The method that ranks offers."""

import asyncio

import msgspec
from msgspec.structs import replace

from gpud import api
from gpud.clouds.errors import CloudError
from gpud.errors import GpudError
from gpud.machines.boot_source import boot_source_for
from gpud.machines.planning import open_accounts
from gpud.machines.services import Services
from gpud.machines.views import offer_view
from gpud.offers.advice import quota_advice
from gpud.offers.cache import PriceSource
from gpud.offers.market import OfferQuery
from gpud.offers.price_book import FIRST_FILL_WAIT_S
from gpud.offers.query import cuda_of, query_from
from gpud.runtime.methods import Login, SocketMethod, always
from pricing.advice import what_to_relax
from pricing.costs import Costing

FIRST_ROWS_S = 1.0
MOST_HISTORIES = 100


class OffersApi:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._public: tuple[object, list[PriceSource]] = None, []

    @SocketMethod(read_only=always, awaits_recovery="never")
    async def offers(
        self,
        login: Login,
        filters: api.Filters,
        limit: int | None = None,
        hurry: bool = False,
        history: bool = False,
    ) -> api.OfferList:
        services, market = self._services, self._services.market
        query = query_from(filters, services.settings())
        query, notes = await self._load_prices(query, login, hurry)
        query = boot_source_for(services, filters.get("image"), cuda_of(filters)).shape(query)
        ranked = market.ranked(query)
        if query.learn and services.settings().clouds.enabled:
            accounts, _ = await open_accounts(services, list(query.clouds), login)
            while ranked and await market.learn_more(query, ranked[0].offer, accounts):
                ranked = market.ranked(query)
        is_complete = not any(map(market.book.is_filling, query.clouds))
        if ranked and ranked[-1].skipped and (advice := quota_advice(market, query)):
            notes.insert(0, advice)
        has_none = is_complete and (not ranked or ranked[0].skipped)
        if has_none and not any(not each.skipped for each in market.candidates(query)[:1]):
            if not (known := market.offers(query.clouds)):
                raise GpudError(" ".join(notes) or "The clouds sell nothing in these regions.")
            plain = market.candidates(replace(query, objection=None))
            if not plain or plain[0].skipped:
                notes.insert(0, what_to_relax(known, query.requirements))
        costing = Costing(market.book.fees, query.free_disk_gb, market.outlook(query))
        now = services.clock()
        views = [offer_view(each, costing.parts(each.offer), now) for each in ranked[:limit]]
        for view, each in zip(views[: MOST_HISTORIES * history], ranked, strict=False):
            view["history"] = market.book.cache.history(each.offer)
        return {"offers": views, "matches": len(ranked), "notes": notes, "is_complete": is_complete}

    @SocketMethod(read_only=always, awaits_recovery="never")
    async def offers_as_json(
        self, login: Login, filters: api.Filters, history: bool = False
    ) -> tuple[str, list[str]]:
        found = await self.offers(login, filters, history=history)
        return msgspec.json.encode(found["offers"]).decode(), found["notes"]

    async def _load_prices(
        self, query: OfferQuery, login: Login, hurry: bool
    ) -> tuple[OfferQuery, list[str]]:
        """Loads the prices that a query needs. With `hurry`, it returns once some offers match."""
        services, book = self._services, self._services.market.book
        notes: list[str] = []
        public = {} if query.clouds else {each.name: each for each in self._public_sources()}
        if public:
            notes.append("These are public prices. To launch, log in and run `gpud init`.")
            asked = query.requirements.clouds or public
            query = replace(query, clouds=tuple(name for name in public if name in asked))

        async def load(name: str) -> None:
            try:
                source = public.get(name) or await services.accounts.open(name, login)
                await book.load(source, wait_s=0 if hurry else FIRST_FILL_WAIT_S)
            except CloudError as error:
                notes.append(str(error))

        await asyncio.gather(*map(load, query.clouds))
        began_at = services.clock()
        while hurry and any(map(book.is_filling, query.clouds)):
            waited_s = services.clock() - began_at
            has_rows = waited_s > FIRST_ROWS_S and services.market.ranked(query)
            if has_rows or waited_s > FIRST_FILL_WAIT_S:
                break
            await asyncio.sleep(0.02 if waited_s < FIRST_ROWS_S else 0.2)
        return query, notes + list(filter(None, map(book.problem, query.clouds)))

    def _public_sources(self) -> list[PriceSource]:
        # Only a user with no account needs this import.
        from gpud.clouds.public import public_sources

        urls = self._services.settings().public_prices
        if self._public[0] != urls:
            self._public = urls, list(public_sources(urls.catalog_url, urls.azure_url))
        return self._public[1]
