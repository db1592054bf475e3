"""Searches the clouds for an owner's machines and images when records may be missing."""

import asyncio
import contextlib
import logging
import math
import sqlite3
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from gpud.clouds.errors import CloudError
from gpud.machines import merge
from gpud.machines.model import Event
from gpud.machines.reconciler import Reconciler
from gpud.recovery.rebuild import ResourceGroup, groups_in
from gpud.recovery.records import Records
from gpud.recovery.survey import Survey, open_survey
from gpud.runtime.backoff import backoff_s
from gpud.runtime.leader import UNKNOWN_LEADER
from gpud.runtime.methods import Login
from gpud.store.identity import Identity
from gpud.util.owners import is_made_up

FIRST_RETRY_S = 30
WATCH_EVERY_S = 15 * 60
FRESH_VIEW_S = 60

_KEY = "search"

log = logging.getLogger(__name__)

Why = Literal["unread", "refresh", "asked"]  # "unread" skips the accounts that were read before.


class SearchState(Struct, kw_only=True):
    owner: str
    # "none": no record is missing. "unsure": the owner was typed in, and may have machines. "lost":
    # records are taken to be missing.
    kind: Literal["none", "unsure", "lost"]
    read: set[tuple[str, str]] = set()  # Each (cloud, account) here has been read completely.
    partial: set[str] = set()  # More resources may turn up for these machines and images.


class Finder:
    def __init__(self, identity: Identity, reconciler: Reconciler) -> None:
        self.records = Records(reconciler)
        self.problems: dict[str, str] = {}  # The keys are clouds.
        self._identity = identity
        self._services = reconciler.services
        self._leadership = self._services.accounts.leadership
        stored = self._services.store.recall(_KEY, SearchState)
        self._state = stored or SearchState(owner=self.owner, kind="none")
        self._task: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()
        self._ever_known: set[str] = set()  # A lagging listing must not revive these once removed.
        self._is_wanted = False
        # These times are by uptime, so that setting the clock neither delays nor hastens a search.
        self._uptime = self._services.clock.uptime
        self._searched_at = self._retry_at = -math.inf
        self._searches = 0
        self._once_more_at = math.inf

    def begin(self, is_lost: bool) -> None:
        """Starts a search, as the database is new or has lost records, or the owner changed."""
        owner = self.owner
        self._state = SearchState(owner=owner, kind="none")
        if owner and not self._identity.is_new_owner(owner):
            self._state.kind = "lost" if is_lost or is_made_up(owner) else "unsure"
        self.problems.clear()
        self._searched_at = self._retry_at = -math.inf
        self._save()

    def note(self, record_id: str) -> None:
        self._ever_known.add(record_id)

    @property
    def owner(self) -> str:
        """This is "" until an owner is set."""
        return self._services.config.known_owner()

    @property
    def is_lost(self) -> bool:
        return self._state.kind == "lost"

    @property
    def is_unsettled(self) -> bool:
        return bool(self._unread_clouds()) or self._once_more_at < math.inf

    def awaits_listings(self) -> bool:
        return self.is_lost and (self._once_more_at < math.inf or self._lock.locked())

    def why_incomplete(self, cloud: str | None) -> str | None:
        unread = [each for each in self._unread_clouds() if cloud in (None, each)]
        if not (unread and self.is_lost):
            return None
        why = self.problems.get(unread[0], f"{unread[0]} is still being read.")
        return (
            f"gpud has yet to find all your machines, and could now make one twice. {why} "
            "If you have none there: `gpud recover --skip-unread`."
        )

    def tick(self) -> None:
        """Starts a search if one is due. The daemon calls this every few seconds."""
        self._follow_owner()
        now = self._uptime()
        if self._leadership.only_watches:
            is_due = now > self._searched_at + WATCH_EVERY_S
        else:
            is_wanted = self.is_lost or self._is_wanted or self._has_launched()
            is_due = bool(self._unread_clouds()) and now >= self._retry_at and is_wanted
        if is_due or now >= self._once_more_at:
            self._start()

    def search_soon(self) -> None:
        self._searched_at = -math.inf

    async def catch_up(self, patience_s: float, is_sought: bool) -> None:
        """Awaits a due search before a request. `is_sought` means that its answer needs one."""
        self._is_wanted |= is_sought
        self.tick()
        is_stale = self._uptime() > self._searched_at + FRESH_VIEW_S
        if self._leadership.only_watches and is_sought and is_stale:
            self._start()
        if self._task and is_stale and (is_sought or self.is_lost) and not self.problems:
            await asyncio.wait([self._task], timeout=patience_s)

    async def before_launch(self, login: Login, patience_s: float) -> None:
        """Searches again before a launch, as this login may work now, or open another account."""
        if self.is_lost and not self._leadership.only_watches:
            searching = self._services.tasks.start(self._search_or_log(login, "unread"))
            await asyncio.wait([searching], timeout=patience_s)

    async def search(self, login: Login, why: Why) -> list[Survey]:
        """Reads the clouds, and rebuilds a record for each machine or image that has none."""
        async with self._lock:
            self._follow_owner()
            owner, state = self.owner, self._state
            clouds = self._services.settings().clouds.enabled if owner else []
            self._ever_known |= self.records.ids()
            if self._uptime() >= self._once_more_at:
                self._once_more_at, why = math.inf, "refresh" if why == "unread" else why
            found = await asyncio.gather(*(self._search_cloud(c, login, why) for c in clouds))
            self._searched_at = self._uptime()
            self._searches += 1
            self._retry_at = self._searched_at + backoff_s(self._searches, FIRST_RETRY_S)
            if not self.is_unsettled:
                state.partial.clear()
            self._save()
            return [survey for survey in found if survey]

    def skip_unread(self) -> None:
        self._state.read |= {(cloud, "") for cloud in self._unread_clouds()}
        self._state.kind = "none"
        self.problems.clear()
        self._save()

    def take_over(self) -> None:
        for handle in self.records.machines().values():
            merge.drop_requests(handle.machine)
            handle.commit()
        for image in self.records.images().values():
            image.removing, image.dropped = False, {}
            self._services.images.put(image)
        self._state.partial |= self.records.ids() if self.is_unsettled else set()
        self._save()
        self._leadership.take_over()

    async def record_missed(self, surveys: Iterable[Survey]) -> None:
        """Records the machines and images that another computer made, or an old database missed."""

        def is_missed(group: ResourceGroup) -> bool:
            is_image = group.is_image and any(r.kind == "image" for r in group.resources)
            is_whole = group.tag_record is not None or is_image
            return (is_whole and self._is_new(group)) or self.records.is_behind(group)

        async with self._lock:
            for survey in surveys:
                await self._record(list(filter(is_missed, groups_in(survey))), survey)

    def _start(self) -> None:
        if self._task is None or self._task.done():
            login = self._services.accounts.latest_login
            why: Why = "refresh" if self._leadership.only_watches else "unread"
            self._task = self._services.tasks.start(self._search_or_log(login, why))

    async def _search_or_log(self, login: Login, why: Why) -> None:
        try:
            await self.search(login, why)
        except Exception as error:
            is_disk_full = isinstance(error, sqlite3.OperationalError)
            level = logging.WARNING if is_disk_full else logging.ERROR
            log.log(level, "a search failed", exc_info=True)
            self._searched_at = self._uptime()
            self._retry_at = self._searched_at + FIRST_RETRY_S

    async def _search_cloud(self, cloud: str, login: Login, why: Why) -> Survey | None:
        services, state = self._services, self._state
        if why == "unread" and any(each == cloud for each, _ in state.read):
            with contextlib.suppress(CloudError):
                if (cloud, await services.accounts.identify(cloud, login)) in state.read:
                    return None
        survey = await open_survey(services, cloud, login, self.records.places())
        groups = groups_in(await survey.read_resources(state.owner))
        if state is not self._state:
            return None
        groups = self._judge_unclaimed(groups, cloud, is_asked=why == "asked")
        await self._record(groups, survey)
        if survey.problem:
            if self.is_lost and cloud not in self.problems and cloud in self._unread_clouds():
                later = "Any machines there are not shown yet, and it will be tried again."
                services.announce(Event("alert", f"{survey.problem} {later}"))
            self.problems[cloud] = survey.problem
            return survey
        self.problems.pop(cloud, None)
        if self._leadership.only_watches:
            self._drop_missing(survey, groups)
        lag_s = survey.traits.listing_lag_s if survey.traits else 0
        if (cloud, survey.account) not in state.read and lag_s and self.is_lost:
            # The second search finds what was created too recently to be listed.
            self._once_more_at = self._uptime() + 2 * lag_s
        state.read.add((cloud, survey.account))
        return survey

    def _judge_unclaimed(
        self, groups: list[ResourceGroup], cloud: str, is_asked: bool
    ) -> list[ResourceGroup]:
        """Returns the groups to record. An older gpud's machines have no claim in their tags, so
        they are left to that gpud unless records were lost or a person asked for them."""
        new = [each for each in groups if self._is_new(each) and each.may_hold_work]
        if not new or self._identity.facts.is_first or any(each.tag_record for each in new):
            return groups
        is_first_search = cloud in self._unread_clouds()
        if is_first_search and not self._leadership.has_begun:
            self._leadership.consider(UNKNOWN_LEADER)
        if is_asked or self.is_lost or self._leadership.only_watches:
            return groups
        names = ", ".join(sorted({each.tags.machine_name for each in new}))
        told = f"An earlier gpud with this owner made {names}, and may still look after that"
        if is_first_search:
            self._services.announce(Event("alert", f"{told}. If not, run `gpud recover`."))
        return [each for each in groups if each not in new]

    async def _record(self, groups: list[ResourceGroup], survey: Survey) -> None:
        state, records, leadership = self._state, self.records, self._leadership
        for group in groups:
            is_outdated = leadership.only_watches or records.is_behind(group)
            if not (is_outdated or self._is_new(group) or group.id in state.partial):
                continue
            found = await records.rebuild(group, survey)
            if found is None:
                continue
            if group.id in records.ids():
                if records.is_behind(group) or (leadership.only_watches and not survey.unread):
                    records.renew(found)
                elif group.id in state.partial and not leadership.only_watches:
                    records.top_up(found)
            elif leadership.only_watches or self._is_new(group):
                may_be_incomplete = state.kind == "unsure" or survey.problem
                state.kind = "lost" if may_be_incomplete else state.kind
                state.partial.add(group.id)
                self._save()
                records.add(found, group)

    def _drop_missing(self, survey: Survey, groups: list[ResourceGroup]) -> None:
        places = {key: each.machine.place for key, each in self.records.machines().items()}
        for key, image in self.records.images().items():
            places[key] = image.source.place if image.source else None
        for record_id in places.keys() - {each.id for each in groups}:
            place = places[record_id]
            if place is None or (place.cloud, place.account) == (survey.cloud, survey.account):
                self.records.drop(record_id, "the other computer has removed it")

    def _is_new(self, group: ResourceGroup) -> bool:
        return group.id not in self._ever_known and group.id not in self.records.ids()

    def _has_launched(self) -> bool:
        return any(each.machine.status.was_ready for each in self.records.machines().values())

    def _unread_clouds(self) -> list[str]:
        if self._state.kind == "none":
            return []
        read = {cloud for cloud, _ in self._state.read}
        return [cloud for cloud in self._services.settings().clouds.enabled if cloud not in read]

    def _follow_owner(self) -> None:
        if self.owner == self._state.owner:
            return
        if self._leadership.only_watches:
            for record_id in self.records.ids():
                self.records.drop(record_id, "its owner is no longer this computer's")
            self._leadership.forget_claim()
        self.begin(is_lost=False)

    def _save(self) -> None:
        self._services.store.remember(_KEY, self._state)
