"""Holds a machine in memory: its record, what has been observed, and its guard's link."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from gpud.api import EventView
from gpud.clouds.interface import Cloud, Resource
from gpud.machines.model import Event, Machine, Place
from gpud.machines.observed import Observed, Step
from gpud.machines.services import Services
from gpud.remote.inventory_messages import AskInventory, Inventory, InventoryAction
from gpud.remote.link import GuardLink
from gpud.remote.messages import Report
from gpud.runtime.record_loop import poll
from gpud.store.backlog import IfFull
from gpud.store.stored_copy import StoredCopy
from gpud.util.wording import printable

ECHO_WAIT_S = 3
WARNINGS_PER_HOUR = 20

T = TypeVar("T")


class MachineHandle:
    def __init__(self, machine: Machine, services: Services) -> None:
        now = services.clock()
        self.machine = machine
        self.services, self.clock = services, services.clock
        self.observed = Observed(awake_since=now, invalidated_at=now)
        self.link: GuardLink | None = None
        self.transfer: asyncio.Task[list[Event]] | None = None
        self.alert: str | None = None
        self.orders_basis: object = None  # The guard's policy is resent when these inputs change.
        self.is_left_alone = False  # No link is opened until the machine's next stop.
        self.last_event = 0
        self.price_checked_at = 0.0
        self.last_deleted: list[Resource] = []
        self.is_forgotten = False
        self.followed_jobs: set[str] = set()  # This daemon has asked the guard about these keys.
        self.is_made_here = False  # This daemon made the machine, so it knows all of its use.
        # This is when its removal was proven safe, by the daemon's clock and by the event loop's.
        self.proven_at: tuple[float, float] | None = None
        self.wake_up = asyncio.Event()
        self._warned_at: list[float] = []
        self.stored = StoredCopy(machine)
        self._tokens = _tokens_of(machine)

    def commit(self, *events: Event) -> None:
        if self.is_forgotten or (not events and self.stored.is_current):
            return
        # A token must be on disk before a cloud gets it. Other changes can wait out a full disk.
        tokens, services = _tokens_of(self.machine), self.services
        if_full: IfFull = "hold" if tokens <= self._tokens else "fail"
        with self.stored.saving():
            views = services.store.save(self.machine, events, services.clock(), if_full)
        self._tokens = tokens
        self.last_event = views[-1]["id"] if views else self.last_event
        services.changed.publish(self.machine.name, views)
        services.committed.publish(self)

    def show(self, lines: Sequence[str]) -> None:
        """Passes log lines to the clients that are watching, without storing them."""
        name, now = self.machine.name, self.clock()
        events = [
            EventView(id=0, at=now, machine=name, kind="log", message=printable(line))
            for line in lines
        ]
        self.services.changed.publish(name, events)

    def invalidate(self) -> None:
        """Marks the earlier listings as stale, so that the cloud is asked again."""
        self.observed.invalidated_at = self.clock()
        self.wake_up.set()

    @property
    def guard_agrees(self) -> bool:
        report = self.observed.live_report
        return report is not None and report.policy_revision >= self.machine.spec.policy.revision

    def shows_use(self, report: Report) -> bool:
        """A running job that gpud does not follow, as after a restored backup, counts as use."""
        return report.is_in_use or not self.followed_jobs.issuperset(report.jobs)

    async def until(self, holds: Callable[[Report], bool]) -> None:
        """Waits briefly for a reporting guard to show that an order has reached it."""
        await poll(lambda: not (report := self.observed.live_report) or holds(report), ECHO_WAIT_S)

    async def run_says(self, command: str, sign: str) -> bool:
        """Runs a command on the VM, and returns whether it printed its sign of success."""
        return self.link is not None and sign in (await self.link.run(command) or "")

    async def ask_inventory(self, action: InventoryAction, **details: Any) -> Inventory | None:
        """Returns None if the guard does not answer. `details` are fields of `AskInventory`."""
        question = AskInventory(action=action, machine=self.machine.id, **details)
        return await self.link.inventory(question) if self.link else None

    def may_warn(self) -> bool:
        """Limits the rate of warnings, so that a VM cannot flood the events and notifications."""
        now = self.clock()
        self._warned_at = [at for at in self._warned_at if now - at < 3600]
        if len(self._warned_at) >= WARNINGS_PER_HOUR:
            return False
        self._warned_at.append(now)
        return True

    def pause(self, step: Step, seconds: float) -> None:
        self.observed.not_before[step] = self.clock() + seconds

    async def call(self, place: Place, action: Callable[[Cloud], T]) -> T:
        await self.open_cloud(place)
        return await self.services.accounts.call_in(place, action)

    async def resources(self, place: Place) -> list[Resource]:
        """Lists all that the machine's owner has in the region."""
        return await self.call(place, lambda c: c.resources(place.region, self.machine.owner))

    async def delete(self, place: Place, resources: list[Resource]) -> None:
        for resource in resources:
            await self.call(place, lambda cloud: cloud.delete(resource))  # noqa: B023

    async def allow_peers(self, addresses: Sequence[str]) -> None:
        place, instance = self.machine.place, self.machine.instance
        assert place and instance
        await self.call(place, lambda cloud: cloud.required.peers.allow_peers(instance, addresses))

    async def authorize_key(self, user: str, public_key: str) -> None:
        place, instance = self.machine.place, self.machine.instance
        assert place and instance
        login = replace(instance, user=user)
        await self.call(place, lambda cloud: cloud.required.keys.authorize_key(login, public_key))

    async def open_cloud(self, place: Place) -> Cloud:
        cloud = await self.services.accounts.of(place.cloud, place.account)
        self.observed.poll_s = cloud.traits.poll_s
        self.observed.listing_lag_s = cloud.traits.listing_lag_s
        return cloud


def _tokens_of(machine: Machine) -> set[str]:
    """Returns the tokens of the machine's pending launch and of its disks' copies."""
    tokens = {copy.token for disk in machine.disks for copy in disk.copies.values()}
    return tokens | {machine.attempt.spec.tags.token} if machine.attempt else tokens
