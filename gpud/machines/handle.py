"""A machine as the reconciler holds it, and the parts of the daemon that its steps use."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from operator import methodcaller
from typing import Protocol, TypeVar

import msgspec
from msgspec import Struct

from gpud.api import EventView
from gpud.clouds.errors import CloudError
from gpud.clouds.interface import Cloud, Image, Resource
from gpud.images.controller import Images
from gpud.machines.listings import Listings
from gpud.machines.model import Event, Machine, Place
from gpud.machines.observed import Observed, Step
from gpud.offers.market import Market
from gpud.remote.challenge import Send
from gpud.remote.connection import Target
from gpud.remote.inventory_messages import AskInventory, Inventory
from gpud.remote.job_messages import JobOrder, JobReport, JobWish
from gpud.remote.link import News
from gpud.remote.messages import Answer, History, Report, SetAllowance, SetPolicy
from gpud.runtime.accounts import Accounts
from gpud.runtime.clock import Clock
from gpud.settings import Settings
from gpud.store.backlog import IfFull
from gpud.store.database import Store
from gpud.store.undo import put_back
from gpud.util.wording import printable
from pricing.offers import Offer

ECHO_WAIT_S = 3
WARNINGS_PER_HOUR = 20

T = TypeVar("T")


class Link(Protocol):
    target: Target

    def stand(self, order: SetPolicy | SetAllowance) -> None: ...

    async def prepare_stop(self, idle: bool, reason: str, force: bool) -> Answer | None: ...

    async def hold(self, seconds: float) -> Answer | None: ...

    async def run(self, command: str) -> str | None: ...

    async def history(self, after: float) -> History | None: ...

    async def inventory(self, question: AskInventory) -> Inventory | None: ...

    async def tend_job(
        self, key: str, query: JobWish, offset: int, order: JobOrder | None = None
    ) -> JobReport | None: ...

    def close(self) -> None: ...


class Services(Struct, kw_only=True):
    clock: Clock
    store: Store
    accounts: Accounts
    listings: Listings
    market: Market
    images: Images
    found_images: dict[tuple[str, str, str], tuple[float, Image | CloudError]] = {}
    public_key: str
    settings: Callable[[], Settings]
    open_link: Callable[[Target, Callable[[News], None]], Link]
    challenge: Callable[[Target, str, Send], Awaitable[str | None]]  # gives a proven host key
    budget_objection: Callable[[Machine, Offer], str | None]  # why it may not start on this offer
    on_commit: Callable[["MachineHandle"], None]
    publish: Callable[[str | None, Sequence[EventView]], None]  # what changed, and its events

    def announce(self, note: Event) -> None:
        """Record an event that is about no one machine."""
        self.publish(None, self.store.record(None, [note], self.clock()))


class MachineHandle:
    def __init__(self, machine: Machine, services: Services) -> None:
        now = services.clock()
        self.machine = machine
        self.services = services
        self.observed = Observed(awake_since=now, invalidated_at=now)
        self.link: Link | None = None
        self.transfer: asyncio.Task[list[Event]] | None = None
        self.alert: str | None = None
        self.settings_followed: Settings | None = None
        self.orders_basis: object = None  # what the link's policy message was made from
        self.is_left_alone = False  # no link until it next stops, as if this computer were off
        self.last_event = 0
        self.price_checked_at = 0.0
        self.last_deleted: list[Resource] = []
        self.is_forgotten = False
        self.is_made_here = False  # by this run of the daemon, for a job or a pool
        self.proven_at: tuple[float, float] | None = None  # that it may go, by both clocks
        self.wake_up = asyncio.Event()
        self._warned_at: list[float] = []
        self._committed = msgspec.json.encode(machine)
        self._tokens = _tokens_of(machine)

    def commit(self, *notes: Event) -> None:
        """Store the record. If that fails, its changes are undone, so nothing acts on them."""
        record = msgspec.json.encode(self.machine)
        if self.is_forgotten or (record == self._committed and not notes):
            return
        # A token must be on the disk before a cloud hears it. All else can wait for room.
        tokens = _tokens_of(self.machine)
        if_full: IfFull = "hold" if tokens <= self._tokens else "fail"
        try:
            events = self.services.store.save(self.machine, notes, self.services.clock(), if_full)
        except Exception:
            self.roll_back()
            raise
        self._committed, self._tokens = record, tokens
        self.last_event = events[-1]["id"] if events else self.last_event
        self.services.publish(self.machine.name, events)
        self.services.on_commit(self)

    def show(self, lines: Sequence[str]) -> None:
        """Pass lines of a log to whoever watches, without storing them."""
        name, now = self.machine.name, self.services.clock()
        events = [
            EventView(id=0, at=now, machine=name, kind="log", message=printable(line))
            for line in lines
        ]
        self.services.publish(name, events)

    def roll_back(self) -> None:
        put_back(self.machine, self._committed)

    def invalidate(self) -> None:
        """Something happened that earlier listings cannot show."""
        self.observed.invalidated_at = self.services.clock()
        self.wake_up.set()

    @property
    def guard_agrees(self) -> bool:
        report = self.observed.live_report
        return report is not None and report.policy_revision >= self.machine.spec.policy.revision

    async def until(self, holds: Callable[[Report], bool]) -> None:
        """Give a guard that is reporting a moment to show that something has reached it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ECHO_WAIT_S):
                while (report := self.observed.live_report) and not holds(report):
                    await asyncio.sleep(0.01)

    def may_warn(self) -> bool:
        """A VM is not trusted to decide how many events are stored and notifications shown."""
        now = self.services.clock()
        self._warned_at = [at for at in self._warned_at if now - at < 3600]
        if len(self._warned_at) >= WARNINGS_PER_HOUR:
            return False
        self._warned_at.append(now)
        return True

    def pause(self, step: Step, seconds: float) -> None:
        self.observed.not_before[step] = self.services.clock() + seconds

    async def call(self, place: Place, action: Callable[[Cloud], T]) -> T:
        await self.open_cloud(place)
        return await self.services.accounts.call(place.cloud, place.account, action)

    async def delete(self, place: Place, resources: list[Resource]) -> None:
        for resource in resources:
            await self.call(place, methodcaller("delete", resource))

    async def open_cloud(self, place: Place) -> Cloud:
        cloud = await self.services.accounts.of(place.cloud, place.account)
        self.observed.poll_s = cloud.traits.poll_s
        self.observed.listing_lag_s = cloud.traits.listing_lag_s
        return cloud


def _tokens_of(machine: Machine) -> set[str]:
    """Those of the launch and the copies that it has asked a cloud for."""
    tokens = {copy.token for disk in machine.disks for copy in disk.copies.values()}
    return tokens | {machine.attempt.spec.tags.token} if machine.attempt else tokens
