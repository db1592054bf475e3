"""Searches the clouds for an owner's machines and images when records may be missing."""

import asyncio
import contextlib
import logging
import math
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from msgspec import Struct

from gpud.clouds.errors import CloudError
from gpud.machines import merge
from gpud.machines.model import Event
from gpud.machines.reconciler import Reconciler
from gpud.recovery.rebuild import Holding, holdings_in
from gpud.recovery.records import Records
from gpud.recovery.survey import Survey, open_survey, read_holdings
from gpud.runtime.leader import UNKNOWN_KEEPER
from gpud.store.identity import Identity
from gpud.util.owners import is_made_up

FIRST_RETRY_S = 30
LONGEST_RETRY_S = 3600
WATCH_EVERY_S = 15 * 60
FRESH_VIEW_S = 60

_KEY = "search"

log = logging.getLogger(__name__)

Login = Mapping[str, str]
Why = Literal["unread", "refresh", "asked"]  # "unread" skips the accounts that were read before.


class Search(Struct, kw_only=True):
    owner: str
    # "none": no record is missing. "unsure": the owner was typed in, and may have machines. "lost":
    # records are taken to be missing.
    kind: Literal["none", "unsure", "lost"]
    read: set[tuple[str, str]] = set()  # Each (cloud, account) here has been read completely.
    partial: set[str] = set()  # More resources may turn up for these machines and images.


class Finder:
    def __init__(
        self, identity: Identity, reconciler: Reconciler, owner: Callable[[], str]
    ) -> None:
        """`owner` returns "" until an owner is set."""
        self.records = Records(reconciler)
        self.problems: dict[str, str] = {}  # The keys are clouds.
        self._identity, self._owner = identity, owner
        self._services = reconciler.services
        self._keeping = self._services.accounts.leadership
        self._search = self._services.store.recall(_KEY, Search) or Search(
            owner=owner(), kind="none"
        )
        self._task: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        # A lagging listing must not bring back a removed machine or image with one of these ids.
        self._ever_known: set[str] = set()
        self._is_wanted = False
        self._looked_at = self._retry_at = 0.0
        self._retry_s = FIRST_RETRY_S
        self._once_more_at = math.inf

    def begin(self, is_lost: bool) -> None:
        """Starts a search, because the database is new or has lost records, or the owner
        changed."""
        owner = self._owner()
        kind: Literal["none", "unsure", "lost"] = "lost" if is_made_up(owner) else "unsure"
        if not owner or self._identity.is_new_owner(owner):
            kind = "none"
        elif is_lost:
            kind = "lost"
        self._search = Search(owner=owner, kind=kind)
        self.problems.clear()
        self._looked_at = self._retry_at = 0
        self._save()

    def note(self, holder: str) -> None:
        self._ever_known.add(holder)

    @property
    def owner(self) -> str:
        return self._owner()

    @property
    def is_lost(self) -> bool:
        return self._search.kind == "lost"

    @property
    def is_unsettled(self) -> bool:
        return bool(self._unread_clouds()) or self._once_more_at < math.inf

    def awaits_listings(self) -> bool:
        return self.is_lost and (self._once_more_at < math.inf or self._turn.locked())

    def doubt(self, cloud: str | None) -> str | None:
        unread = [each for each in self._unread_clouds() if cloud in (None, each)]
        if not (unread and self.is_lost):
            return None
        why = self.problems.get(unread[0], f"{unread[0]} is still being read.")
        return (
            f"gpud has yet to find all your machines, and could now make one twice. {why} "
            "If you have none there: `gpud recover --skip-unread`."
        )

    def tend(self) -> None:
        """Starts a search if one is due. The daemon calls this every few seconds."""
        self._follow_owner()
        now = self._services.clock()
        if self._looked_at > now:  # The clock was set back, so the pending waits are cancelled.
            self._looked_at = self._retry_at = 0
            self._once_more_at = now if self._once_more_at < math.inf else math.inf
        if self._keeping.only_watches:
            is_due = now > self._looked_at + WATCH_EVERY_S
        else:
            is_wanted = self.is_lost or self._is_wanted or self._has_launched()
            is_due = bool(self._unread_clouds()) and now >= self._retry_at and is_wanted
        if is_due or now >= self._once_more_at:
            self._start()

    def look_soon(self) -> None:
        self._looked_at = 0

    async def catch_up(self, patience_s: float, is_sought: bool) -> None:
        """Lets a due search finish before a request. `is_sought` means that its answer needs
        one."""
        self._is_wanted |= is_sought
        self.tend()
        is_stale = self._services.clock() > self._looked_at + FRESH_VIEW_S
        if self._keeping.only_watches and is_sought and is_stale:
            self._start()
        if self._task and is_stale and (is_sought or self.is_lost) and not self.problems:
            await asyncio.wait([self._task], timeout=patience_s)

    async def before_launch(self, login: Login, patience_s: float) -> None:
        """Searches again before a launch, as this login may work now, or open another account."""
        if self.is_lost and not self._keeping.only_watches:
            looking = self._services.tasks.start(self._quietly(login, "unread"))
            await asyncio.wait([looking], timeout=patience_s)

    async def look(self, login: Login, why: Why) -> list[Survey]:
        """Reads the clouds, and rebuilds a record for each machine or image that has none."""
        async with self._turn:
            self._follow_owner()
            owner, search = self._owner(), self._search
            clouds = self._services.settings().clouds.enabled if owner else []
            self._ever_known |= self.records.ids()
            if self._services.clock() >= self._once_more_at:
                self._once_more_at, why = math.inf, "refresh" if why == "unread" else why
            found = await asyncio.gather(*(self._look_in(c, login, why) for c in clouds))
            self._looked_at = self._services.clock()
            self._retry_at = self._looked_at + self._retry_s
            self._retry_s = min(self._retry_s * 2, LONGEST_RETRY_S)
            if not self.is_unsettled:
                search.partial.clear()
            self._save()
            return [survey for survey in found if survey]

    def skip_unread(self) -> None:
        self._search.read |= {(cloud, "") for cloud in self._unread_clouds()}
        self._search.kind = "none"
        self.problems.clear()
        self._save()

    def take_over(self) -> None:
        for handle in self.records.machines().values():
            merge.drop_requests(handle.machine)
            handle.commit()
        for image in self.records.images().values():
            image.removing, image.dropped = False, {}
            self._services.images.put(image)
        self._search.partial |= self.records.ids() if self.is_unsettled else set()
        self._save()
        self._keeping.take_over()

    async def take_in_strays(self, surveys: Iterable[Survey]) -> None:
        """Records the machines and images that another computer made, or an old database missed."""

        def is_stray(holding: Holding) -> bool:
            is_image = holding.is_image and any(r.kind == "image" for r in holding.resources)
            is_whole = holding.memo is not None or is_image
            return (is_whole and self._is_new(holding)) or self.records.is_behind(holding)

        async with self._turn:
            for survey in surveys:
                await self._take_in(list(filter(is_stray, holdings_in(survey))), survey)

    def _start(self) -> None:
        if self._task is None or self._task.done():
            login = self._services.accounts.latest_login
            why: Why = "refresh" if self._keeping.only_watches else "unread"
            self._task = self._services.tasks.start(self._quietly(login, why))

    async def _quietly(self, login: Login, why: Why) -> None:
        try:
            await self.look(login, why)
        except Exception as error:
            is_disk_full = isinstance(error, sqlite3.OperationalError)
            log.log(
                logging.WARNING if is_disk_full else logging.ERROR, "a search failed", exc_info=True
            )
            self._looked_at = self._services.clock()
            self._retry_at = self._looked_at + FIRST_RETRY_S

    async def _look_in(self, cloud: str, login: Login, why: Why) -> Survey | None:
        services, search = self._services, self._search
        if why == "unread" and any(each == cloud for each, _ in search.read):
            with contextlib.suppress(CloudError):
                if (cloud, await services.accounts.identify(cloud, login)) in search.read:
                    return None
        survey = await open_survey(services, cloud, login, self.records.places())
        holdings = holdings_in(await read_holdings(services, survey, search.owner))
        if search is not self._search:
            return None
        holdings = self._judge_unclaimed(holdings, cloud, is_asked=why == "asked")
        await self._take_in(holdings, survey)
        if survey.problem:
            if self.is_lost and cloud not in self.problems and cloud in self._unread_clouds():
                later = "Any machines there are not shown yet, and it will be tried again."
                services.announce(Event("alert", f"{survey.problem} {later}"))
            self.problems[cloud] = survey.problem
            return survey
        self.problems.pop(cloud, None)
        if self._keeping.only_watches:
            self._drop_missing(survey, holdings)
        lag_s = survey.traits.listing_lag_s if survey.traits else 0
        if (cloud, survey.account) not in search.read and lag_s and self.is_lost:
            self._once_more_at = (
                services.clock() + 2 * lag_s
            )  # The second search finds what was created too recently to be listed.
        search.read.add((cloud, survey.account))
        return survey

    def _judge_unclaimed(
        self, holdings: list[Holding], cloud: str, is_asked: bool
    ) -> list[Holding]:
        """Returns the groups to record. An older gpud's machines have no claim in their tags, so
        they are left to that gpud unless records were lost or a person asked for them."""
        new = [each for each in holdings if self._is_new(each) and each.may_hold_work]
        if not new or self._identity.facts.is_first or any(each.memo for each in new):
            return holdings
        is_first_look = cloud in self._unread_clouds()
        if is_first_look and not self._keeping.has_begun:
            self._keeping.consider(UNKNOWN_KEEPER)
        if is_asked or self.is_lost or self._keeping.only_watches:
            return holdings
        names = ", ".join(sorted({each.tags.machine_name for each in new}))
        told = f"An earlier gpud with this owner made {names}, and may still look after that"
        if is_first_look:
            self._services.announce(Event("alert", f"{told}. If not, run `gpud recover`."))
        return [each for each in holdings if each not in new]

    async def _take_in(self, holdings: list[Holding], survey: Survey) -> None:
        search, records = self._search, self.records
        for holding in holdings:
            is_outdated = self._keeping.only_watches or records.is_behind(holding)
            if not (is_outdated or self._is_new(holding) or holding.id in search.partial):
                continue
            found = await records.rebuild(holding, survey)
            if found is None:
                continue
            if holding.id in records.ids():
                if records.is_behind(holding) or (self._keeping.only_watches and not survey.unread):
                    records.renew(found)
                elif holding.id in search.partial and not self._keeping.only_watches:
                    records.top_up(found)
            elif self._keeping.only_watches or self._is_new(holding):
                is_doubtful = search.kind == "unsure" or survey.problem
                search.kind = "lost" if is_doubtful else search.kind
                search.partial.add(holding.id)
                self._save()
                records.add(found, holding)

    def _drop_missing(self, survey: Survey, holdings: list[Holding]) -> None:
        places = {key: each.machine.place for key, each in self.records.machines().items()}
        places |= {
            k: v.source.place if v.source else None for k, v in self.records.images().items()
        }
        for holder in places.keys() - {each.id for each in holdings}:
            place = places[holder]
            if place is None or (place.cloud, place.account) == (survey.cloud, survey.account):
                self.records.drop(holder, "the other computer has removed it")

    def _is_new(self, holding: Holding) -> bool:
        return holding.id not in self._ever_known and holding.id not in self.records.ids()

    def _has_launched(self) -> bool:
        return any(each.machine.status.was_ready for each in self.records.machines().values())

    def _unread_clouds(self) -> list[str]:
        if self._search.kind == "none":
            return []
        read = {cloud for cloud, _ in self._search.read}
        return [cloud for cloud in self._services.settings().clouds.enabled if cloud not in read]

    def _follow_owner(self) -> None:
        if self._owner() == self._search.owner:
            return
        if self._keeping.only_watches:
            for holder in self.records.ids():
                self.records.drop(holder, "its owner is no longer this computer's")
            self._keeping.start_afresh()
        self.begin(is_lost=False)

    def _save(self) -> None:
        self._services.store.remember(_KEY, self._search)
