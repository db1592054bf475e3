"""Picks offers. `offers`, the prompt before `up` and the launch itself all go by the same rule."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from gpud.clouds.errors import CloudError, NoCapacity, QuotaExceeded
from gpud.offers.price_book import PriceBook
from gpud.offers.refusals import Refusals
from gpud.util.wording import hourly
from pricing.costs import Outlook
from pricing.matching import SkipKind
from pricing.offers import Offer, Requirements
from pricing.quotas import Need, amount_in
from pricing.ranking import RankedOffer, rank, with_signals

# A price that was checked for the prompt is not checked again for a launch that follows at once.
RECENT_CHECK_S = 5
LONGEST_CHECK_S = 300


class OfferQuery(Struct, frozen=True, kw_only=True):
    """The requirements and the clouds for which offers are ranked."""

    clouds: tuple[str, ...]
    requirements: Requirements
    free_disk_gb: int
    outlook: Outlook = Outlook()
    only: tuple[str, ...] = ()  # If any labels are given, only offers with those labels match.
    # This says why an offer is ruled out, for example because the image cannot boot on it.
    objection: Callable[[Offer], str | None] | None = None
    # This fetches the facts that `objection` needs, and returns False if none were missing.
    learn: Callable[[list[Offer], Mapping[str, str]], Awaitable[bool]] | None = None


class OfferSearch(Struct, frozen=True, kw_only=True):
    query: OfferQuery
    accounts: Mapping[str, str]  # The keys are clouds.
    began_at: float  # An offer that was refused since this time is not tried again.
    checked_since: float
    ceiling: float | None = None
    accepted_price: float | None = None


class Choice(Struct, frozen=True):
    best: RankedOffer | None
    passed_over: list[RankedOffer]  # These rank above `best`, and each says why it was skipped.


class Market:
    def __init__(self, book: PriceBook, clock: Callable[[], float]) -> None:
        self.book = book
        self.refusals = Refusals()
        self._clock = clock

    def offers(self, clouds: Iterable[str]) -> list[Offer]:
        return [offer for cloud in clouds for offer in self.book.offers(cloud)]

    def note_refusal(self, offer: Offer, error: CloudError) -> None:
        self.refusals.add(offer, error, self._clock())
        if isinstance(error, NoCapacity):
            self.book.cache.count_failure(offer, self._clock())
        if isinstance(error, QuotaExceeded):
            self.book.invalidate_quotas(offer.cloud, offer.region)

    def outlook(self, query: OfferQuery) -> Outlook:
        outlook = replace(query.outlook, mishaps=self.book.cache.failure_counts(self._clock()))
        return with_signals(outlook, self.offers(query.clouds), query.requirements)

    def candidates(self, query: OfferQuery) -> list[RankedOffer]:
        """Returns the matching offers, best first, without regard to quotas or refusals."""
        offers, outlook = self.offers(query.clouds), self.outlook(query)
        if query.only:
            offers = [offer for offer in offers if offer.label in query.only]
        ranked = rank(offers, query.requirements, self.book.fees, query.free_disk_gb, outlook)
        for place, each in enumerate(ranked):
            if query.objection and not each.skipped and (reason := query.objection(each.offer)):
                ranked[place] = _skip(each, "image", reason)
        return ranked

    def matches(self, query: OfferQuery) -> list[Offer]:
        """Returns the candidates that nothing in the query rules out."""
        return [each.offer for each in self.candidates(query) if not each.skipped]

    def shortage(self, offer: Offer) -> list[Need]:
        return [need for need in self.book.needs(offer) if need.shortfall]

    def ranked(self, query: OfferQuery) -> list[RankedOffer]:
        """Returns the launchable matches, best first, and then the rest with their reasons."""
        now, has_refusals = self._clock(), bool(self.refusals)
        usable, skipped = [], []
        for each in self.candidates(query):
            refusal = has_refusals and self.refusals.latest(each.offer)
            if each.skipped:
                skipped.append(each)
            elif shortage := self.shortage(each.offer):
                skipped.append(_skip(each, "quota", describe_shortage(shortage)))
            elif refusal and refusal.is_cooling(now):
                skipped.append(_skip(each, refusal.kind, refusal.describe(now)))
            else:
                usable.append(each)
        return usable + skipped

    async def choose(self, search: OfferSearch) -> Choice:
        """Returns the best offer that may be tried, at a price that has just been checked."""
        unchecked: dict[tuple[str, str], str] = {}
        reread: set[tuple[str, str]] = set()
        has_reconsidered = False
        while True:
            choice = self._pick(search, unchecked)
            since = (now := self._clock()) - LONGEST_CHECK_S
            if since < search.checked_since <= now:  # Only a clock correction makes it later.
                since = search.checked_since
            # A cached quota never rules an offer out, so each blocking quota is read again.
            passed = (each.offer for each in choice.passed_over)
            blocked = {(each.cloud, each.region) for each in passed if self.shortage(each)} - reread
            reread |= blocked
            if await self.book.reread_quotas(blocked, since):
                continue
            if choice.best is None:
                if has_reconsidered:
                    return choice
                has_reconsidered = True
                await self.reconsider_unfit(search.query, search.accounts)
                continue
            offer = choice.best.offer
            if await self.learn_more(search.query, offer, search.accounts):
                continue
            if self.book.was_checked(offer, since) or (offer.cloud, offer.region) in unchecked:
                return choice
            try:
                await self.book.recheck(offer, search.accounts[offer.cloud])
            except CloudError as error:
                unchecked[offer.cloud, offer.region] = f"its price could not be checked: {error}"

    async def reconsider_unfit(self, query: OfferQuery, accounts: Mapping[str, str]) -> None:
        """Rereads a cloud whose matches are all cached as unfit, if the account has gained rights.

        To find that out, it reprices the best match for each reason of unfitness.
        """
        offers = [each.offer for each in self.candidates(query)]
        for cloud, account in accounts.items():
            matches = [offer for offer in offers if offer.cloud == cloud]
            if not all(offer.unfit for offer in matches):
                continue
            for offer in {offer.unfit: offer for offer in reversed(matches)}.values():
                with suppress(CloudError):
                    if await self.book.has_become_fit(offer, account):
                        await self.book.reread_offers(cloud)
                        break

    async def learn_more(self, query: OfferQuery, best: Offer, accounts: Mapping[str, str]) -> bool:
        if query.learn is None:
            return False
        return await query.learn([best, *(each.offer for each in self.candidates(query))], accounts)

    def _pick(self, search: OfferSearch, unchecked: Mapping[tuple[str, str], str]) -> Choice:
        now, requirements = self._clock(), search.query.requirements
        passed_over = []
        last_resort = None
        for each in self.candidates(search.query):
            offer = each.offer
            refusal = self.refusals.latest(offer)
            price_error = unchecked.get((offer.cloud, offer.region))
            if each.skipped:
                passed_over.append(each)
            elif search.ceiling is not None and offer.price_per_hour > search.ceiling:
                limit = hourly(search.ceiling)
                passed_over.append(_skip(each, "price", f"above the limit of {limit}"))
            elif shortage := self.shortage(offer):
                passed_over.append(_skip(each, "quota", describe_shortage(shortage)))
            elif refusal and refusal.at >= search.began_at:
                passed_over.append(_skip(each, refusal.kind, refusal.describe(now)))
            elif price_error and not may_go_unchecked(offer, requirements, search.accepted_price):
                passed_over.append(_skip(each, "price", price_error))
            elif refusal and refusal.is_cooling(now):
                last_resort = last_resort or Choice(each, list(passed_over))
                passed_over.append(_skip(each, refusal.kind, refusal.describe(now)))
            else:
                return Choice(each, passed_over)
        return last_resort or Choice(None, passed_over)


def may_go_unchecked(offer: Offer, requirements: Requirements, accepted: float | None) -> bool:
    """An unchecked price may be used if there is no cap and it is not above the accepted price."""
    return requirements.max_price is None and (accepted is None or offer.price_per_hour <= accepted)


def describe_shortage(shortage: list[Need]) -> str:
    return "; ".join(
        f"quota {need.quota.label}: "
        f"limit {need.quota.limit:g}, {need.quota.used:g} used, "
        f"{amount_in(need.quota.unit, need.shortfall)} short"
        for need in shortage
    )


def _skip(ranked: RankedOffer, kind: SkipKind, reason: str) -> RankedOffer:
    return RankedOffer(ranked.offer, ranked.total_per_hour, reason, kind)
