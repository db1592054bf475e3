"""The methods behind `gpud doctor`."""

import asyncio
from itertools import chain
from typing import cast

from msgspec.structs import asdict, replace

from gpud import api
from gpud.clouds.errors import CloudError, LoginFailed
from gpud.clouds.interface import Finding
from gpud.machines.rpc import Api
from gpud.offers.advice import describe_offer, request_command
from gpud.offers.market import OfferQuery
from gpud.offers.query import query_from, require_clouds
from gpud.runtime.methods import Login, SocketMethod, always

REGIONS_EXAMINED = 3


class DoctorApi(Api):
    @SocketMethod(read_only=always)
    async def examine(self, login: Login, filters: api.Filters) -> list[api.FindingView]:
        query = require_clouds(query_from(filters, self._services.settings()))
        queries = [replace(query, clouds=(cloud,)) for cloud in query.clouds]
        by_cloud = await asyncio.gather(*(self._examine(each, login) for each in queries))
        return [finding for findings in by_cloud for finding in findings]

    @SocketMethod()
    async def disconnect_guard(self, name: str) -> None:
        """Disconnects from the guard until the machine stops, to test that it can stop itself."""
        handle = self._reconciler.named(name)
        handle.is_left_alone = True
        handle.invalidate()

    async def _examine(self, query: OfferQuery, login: Login) -> list[api.FindingView]:
        services, (cloud,), began_at = self._services, query.clouds, self._services.clock()
        book = services.market.book
        try:
            account = await services.accounts.identify(cloud, login)
            await book.load(await services.accounts.of(cloud, account))
            logged_in = await self._login_finding(query, account)
        except CloudError as error:
            return [_view(cloud, None, Finding(topic="login", is_fine=False, detail=str(error)))]
        await book.refresh_now(cloud)
        await services.market.reconsider_unfit(query, {cloud: account})
        await book.reread_quotas([(cloud, region) for region in book.regions(cloud)], began_at)
        count = f"{len(book.offers(cloud))} offers in {len(book.regions(cloud))} regions"
        problem = book.problem(cloud)
        prices = Finding(topic="prices", is_fine=not problem, detail=problem or count)
        overall = logged_in, prices, self._quota_finding(query)

        async def in_region(region: str) -> list[api.FindingView]:
            try:
                owner = self._services.config.owner()
                findings = await services.accounts.call(
                    cloud, account, lambda c: c.checks.run_checks(region, owner) if c.checks else []
                )
            except CloudError as error:
                findings = [Finding(topic="permissions", is_fine=False, detail=str(error))]
            return [_view(cloud, region, finding) for finding in findings]

        by_region = await asyncio.gather(*map(in_region, self._regions(query)))
        return [*(_view(cloud, None, each) for each in overall), *chain(*by_region)]

    async def _login_finding(self, query: OfferQuery, account: str) -> Finding:
        """Tests the login with a real call, as the account's name may have come from a cache."""
        regions, owner = self._regions(query), self._services.config.owner()
        try:
            await self._services.accounts.call(
                query.clouds[0],
                account,
                lambda cloud: cloud.instances(regions[0], owner) if regions else cloud.regions(),
            )
        except LoginFailed:
            raise
        except CloudError as error:
            detail = f"account {account}, but a call with it failed: {error}"
            return Finding(topic="login", is_fine=None, detail=detail)
        return Finding(topic="login", is_fine=True, detail=f"account {account}")

    def _regions(self, query: OfferQuery) -> list[str]:
        """Picks the regions to check: those asked for, or else those that `up` would try first."""
        market = self._services.market
        ranked = dict.fromkeys(each.offer.region for each in market.ranked(query))
        regions = list(ranked or market.book.regions(query.clouds[0]))
        return regions if query.requirements.regions else regions[:REGIONS_EXAMINED]

    def _quota_finding(self, query: OfferQuery) -> Finding:
        market = self._services.market
        offers = market.matches(query)
        allowed = [offer for offer in offers if not market.shortage(offer)]
        for offer in allowed:
            needs = market.book.needs(offer)
            if needs and all(need.quota.limit is not None for need in needs):
                detail = f"there is room for {describe_offer(offer)}"
                return Finding(topic="quota", is_fine=True, detail=detail)
        if offers and not allowed:
            fix = request_command(offers[0])
            asked = query.requirements.market
            detail = "it blocks every GPU" if asked == "any" else f"it blocks every {asked} GPU"
            return Finding(topic="quota", is_fine=False, detail=detail, fix=fix)
        regions = market.book.regions(query.clouds[0]).values()
        why = next((each.quota_error for each in regions if each.quota_error), "no GPU is on offer")
        return Finding(topic="quota", is_fine=None, detail=f"unknown, so launches are tried: {why}")


def _view(cloud: str, region: str | None, finding: Finding) -> api.FindingView:
    return cast(api.FindingView, {"cloud": cloud, "region": region, **asdict(finding)})
