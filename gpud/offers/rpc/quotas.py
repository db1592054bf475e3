"""The methods that show quotas, and ask for more."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from gpud import api
from gpud.clouds.errors import CloudError
from gpud.clouds.interface import QuotaRequest
from gpud.errors import GpudError, UsageError
from gpud.machines.model import Event, EventKind
from gpud.machines.planning import open_accounts
from gpud.machines.rpc import Api
from gpud.offers.advice import describe_offer
from gpud.offers.market import OfferQuery
from gpud.offers.query import query_from, require_clouds
from gpud.runtime.methods import Login, SocketMethod, always
from pricing.advice import what_to_relax
from pricing.quotas import Need, Quota, amount_in, quota_title
from pricing.regions import in_regions

FRESH_FOR_S = 10
REQUESTS_KEPT = 50
MOST_MACHINES = 1000


class _Filed(Struct):
    account: str
    at: float
    request: QuotaRequest


class QuotaApi(Api):
    @SocketMethod(read_only=always)
    async def quotas(self, login: Login, filters: api.Filters) -> api.QuotaList:
        query, accounts, notes = await self._read(login, filters)
        await self.follow_requests()
        book = self._services.market.book
        found: dict[tuple[str, str, str], Quota] = {}
        errors: dict[str, str] = {}
        for cloud, region in self._places(query, accounts):
            prices = book.regions(cloud)[region]
            found |= {(cloud, quota.region, quota.id): quota for quota in prices.quotas}
            if prices.quota_error:
                errors.setdefault(cloud, prices.quota_error)
        for cloud, error in errors.items():
            notes.append(f"Some {cloud} quotas are unknown, so they are still tried: {error}")
        if "gpu" in filters:
            offers = (each.offer for each in self._services.market.candidates(query))
            drawn_on = {need.quota for offer in offers for need in book.needs(offer)}
            found = {key: quota for key, quota in found.items() if quota in drawn_on}
        return {
            "quotas": [_view(found[key]) for key in sorted(found)],
            "requests": [_request_view(each.request, each.at) for each in self._filed()],
            "notes": notes,
        }

    @SocketMethod(read_only=lambda params: not params.get("file"))
    async def request_quota(
        self, login: Login, filters: api.Filters, machines: int = 1, file: bool = False
    ) -> api.QuotaPlan:
        """Work out what the best match needs for this many more machines; with `file`, ask."""
        if not 1 <= machines <= MOST_MACHINES:
            raise UsageError(f"--machines must be from 1 to {MOST_MACHINES}.")
        query, accounts, _ = await self._read(login, filters)
        market = self._services.market
        if not (matches := market.matches(query)):
            advice = what_to_relax(market.offers(query.clouds), query.requirements)
            raise GpudError(f"No offer matches. {advice}")
        offer, title = matches[0], describe_offer(matches[0])
        needs = [Need(each.quota, each.amount * machines) for each in market.book.needs(offer)]
        if not needs:
            raise GpudError(f"The quota for {title} cannot be read. See `gpud doctor`.")
        requests = [
            QuotaRequest(id="", quota=n.quota, new_limit=n.quota.used + n.amount, status="pending")
            for n in needs
            if n.shortfall
        ]
        if file:
            requests = [await self._file(each, accounts[offer.cloud]) for each in requests]
        now = self._services.clock()
        return {"offer": title, "requests": [_request_view(each, now) for each in requests]}

    async def follow_requests(self) -> None:
        async def follow(filed: _Filed) -> None:
            asked = filed.request
            with contextlib.suppress(CloudError):
                found = await self._services.accounts.call(
                    asked.quota.cloud,
                    filed.account,
                    lambda cloud: cloud.required.quotas.follow_quota_request(asked),
                )
                is_news = any(each.request == asked for each in self._filed())
                if found != asked and is_news:
                    self._keep(_Filed(filed.account, filed.at, found))

        await asyncio.gather(*(follow(f) for f in self._filed() if f.request.status == "pending"))

    async def _file(self, wanted: QuotaRequest, account: str) -> QuotaRequest:
        quota = wanted.quota
        request = await self._services.accounts.call(
            quota.cloud,
            account,
            lambda cloud: cloud.required.quotas.request_quota(quota, wanted.new_limit),
        )
        self._keep(_Filed(account, self._services.clock(), request))
        return request

    def _keep(self, filed: _Filed) -> None:
        request, quota = filed.request, filed.request.quota
        key = request.id, quota
        others = [each for each in self._filed() if (each.request.id, each.request.quota) != key]
        self._services.store.remember("quota_requests", [*others, filed][-REQUESTS_KEPT:])
        title = quota_title(quota.name, quota.cloud, quota.region)
        limit = amount_in(quota.unit, request.new_limit)
        message = f"the request to raise {title} to {limit} is {request.status}. {_detail(request)}"
        kind: EventKind = "asked" if request.status == "pending" else "quota"
        self._services.announce(Event(kind, message.strip()))
        self._services.market.book.invalidate_quotas(quota.cloud, quota.region)

    def _filed(self) -> list[_Filed]:
        return self._services.store.recall("quota_requests", list[_Filed]) or []

    async def _read(
        self, login: Login, filters: api.Filters
    ) -> tuple[OfferQuery, dict[str, str], list[str]]:
        services = self._services
        query = require_clouds(query_from(filters, services.settings()))
        since = services.clock() - FRESH_FOR_S
        accounts, notes = await open_accounts(services, query.clouds, login)
        await services.market.book.reread_quotas(self._places(query, accounts), since)
        return replace(query, clouds=tuple(accounts)), accounts, notes

    def _places(self, query: OfferQuery, accounts: Mapping[str, str]) -> list[tuple[str, str]]:
        asked = query.requirements.regions
        return [
            (cloud, name)
            for cloud in accounts
            for name, region in self._services.market.book.regions(cloud).items()
            if region.offers and (not asked or in_regions(name, asked))
        ]


def _view(quota: Quota) -> api.QuotaView:
    derived = {"region": quota.region or None, "free": quota.free, "holders": list(quota.holders)}
    return cast(api.QuotaView, asdict(quota) | derived)


def _detail(request: QuotaRequest) -> str:
    """Returns the cloud's remarks on a request, less any that only repeats its status."""
    return "; ".join(part for part in request.detail.split("; ") if part != request.status)


def _request_view(request: QuotaRequest, at: float) -> api.QuotaRequestView:
    return {
        "id": request.id or None,
        "quota": _view(request.quota),
        "new_limit": request.new_limit,
        "status": request.status if request.id else "proposed",
        "detail": _detail(request),
        "at": at,
    }
