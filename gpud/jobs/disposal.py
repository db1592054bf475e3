"""Sees to a machine that its job or its pool has finished with: removes it, or keeps its disk."""

import asyncio
import contextlib
import logging

from gpud.errors import GpudError
from gpud.jobs import other_files
from gpud.jobs.active_job import Workshop
from gpud.jobs.machines import is_in_use, may_be_in_use, park_when_unused, standing_of
from gpud.jobs.transfers import TransferFailed
from gpud.machines import evidence, intents
from gpud.machines.handle import Tracked
from gpud.machines.inventory_text import describe_files, how_to_fetch
from gpud.machines.model import Disposal, Note
from gpud.policy.stop_reasons import StopReason
from gpud.remote.inventory_messages import Inventory

ROUNDS = 3  # of bringing files home, while more keep appearing
LONGEST_SILENCE_S = 2 * 60
LOOK_EVERY_S = 60

log = logging.getLogger(__name__)


def ask_disposal(tracked: Tracked, wait_s: float = 0) -> None:
    """It goes after that wait, if it holds nothing that exists only there."""
    machine = tracked.machine
    if not (machine.disposal or machine.removing):
        now = tracked.world.clock()
        machine.disposal = Disposal(asked_at=now, wait_s=wait_s)
        if not evidence.remove_if_proven(tracked):
            tracked.commit()
            tracked.world.publish(machine.name, [])


def keep_parked(tracked: Tracked) -> None:
    """For a machine whose files are too large to bring home."""
    tracked.machine.disposal = Disposal(asked_at=tracked.world.clock(), parks=True)
    intents.ask_stop(tracked, StopReason("unneeded", "its disk is being kept"))


class Disposing:
    def __init__(self, tracked: Tracked, workshop: Workshop) -> None:
        self.nudge = asyncio.Event()
        self._tracked, self._machine = tracked, tracked.machine
        self._workshop = workshop
        self._clock = tracked.world.clock
        self._heard_at: float | None = None
        self._is_stopping = False  # This daemon has asked for the stop that follows the listing.

    async def drive(self) -> None:
        while self._machine.disposal and not self._tracked.is_forgotten:
            self.nudge.clear()
            try:
                if self._machine.removing or self._tracked.seen.only_watches:
                    self._heard_at = None
                else:
                    await self._advance(self._machine.disposal)
            except Exception:
                log.exception("disposing of %s failed", self._machine.name)
                self._tracked.roll_back()
                await asyncio.sleep(LOOK_EVERY_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LOOK_EVERY_S):
                    await self.nudge.wait()

    async def _advance(self, disposal: Disposal) -> None:
        tracked, machine = self._tracked, self._machine
        standing, now = standing_of(tracked), asyncio.get_running_loop().time()
        if standing != "unreachable" or self._heard_at is None:
            self._heard_at = now
        if disposal.listed_at and not self._is_stop_prompt(disposal):
            disposal.listed_at = None
            tracked.commit()
        if machine.request and machine.used:
            intents.ask_stop(tracked, StopReason("unneeded", "nothing needs it"))
        elif standing == "at rest":
            self._at_rest(disposal)
        elif standing == "changing":
            return
        elif disposal.parks or disposal.has_stopped:
            self._keep("it is running")
        elif standing == "unreachable":
            if now - self._heard_at > LONGEST_SILENCE_S:
                self._keep("its guard did not answer", stops=not machine.used)
        elif is_in_use(tracked):
            self._keep("it is in use")
        elif not may_be_in_use(tracked):
            await self._empty(disposal)

    def _is_stop_prompt(self, disposal: Disposal) -> bool:
        """A machine that runs on unwatched after its listing may be worked on."""
        stop, seen = self._machine.stop, self._tracked.seen
        if stop is None or stop.accepted_at is not None:
            return True
        is_watched = self._is_stopping and seen.awake_since <= stop.asked_at
        return is_watched and not is_in_use(self._tracked)

    async def _empty(self, disposal: Disposal) -> None:
        tracked, machine = self._tracked, self._machine
        inventory, problem = None, None
        try:
            await evidence.set_baseline(tracked)
            inventory = await self._bring_home()
        except TransferFailed as error:
            problem = str(error)
        if machine.disposal is not disposal or standing_of(tracked) != "ready":
            return
        if may_be_in_use(tracked) and not problem:
            return
        if inventory is None:
            self._keep(problem or "its files keep changing", stops=True)
        elif not evidence.is_empty(inventory):
            self._keep_large()
        elif disposal.wait_s:
            disposal.listed_at, disposal.generation = inventory.taken_ns / 1e9, machine.generation
            self._is_stopping = True
            intents.ask_stop(tracked, StopReason("unneeded", "its job has ended"))
        else:
            evidence.remove_if_proven(tracked, inventory)

    async def _bring_home(self) -> Inventory | None:
        """Gives the last listing, which is empty or too large."""
        tracked, machine, workshop = self._tracked, self._machine, self._workshop
        to = workshop.files / f"{machine.name}-{machine.id}"
        for _ in range(ROUNDS):
            inventory = await other_files.gather(tracked)
            if evidence.is_empty(inventory):
                return inventory
            if not await other_files.bring_home(tracked, inventory, workshop.transfers, to):
                return inventory
            if brought := await other_files.describe_folder(to):
                tracked.commit(Note("alert", brought))
        return None

    def _at_rest(self, disposal: Disposal) -> None:
        tracked, machine = self._tracked, self._machine
        if disposal.parks:
            machine.disposal = None
            with contextlib.suppress(GpudError):  # Then it stays stopped.
                intents.ask_park(tracked, "its disk is kept in its cheapest form")
            tracked.commit()
            return
        if not disposal.has_stopped:
            disposal.has_stopped = True
            disposal.has_lost_instance = self._is_stopping and machine.instance is None
        if machine.instance and evidence.is_stop_after_listing(machine):
            disposal.stopped_at = machine.instance.stopped_at
        tracked.commit()
        if disposal.wait_s and self._clock.proven() < disposal.asked_at + disposal.wait_s:
            return
        if machine.instance and self._clock() - tracked.seen.listed_at > evidence.FRESH_S / 2:
            tracked.stir()
        if evidence.remove_if_proven(tracked):
            return
        if tracked.seen.is_fresh or machine.instance is None:
            self._keep("nothing shows which files it had at its last stop")

    def _keep_large(self) -> None:
        machine = self._machine
        assert machine.kept_files
        holds = f"It is kept, as it holds {describe_files(machine.kept_files)}."
        fetch = how_to_fetch(machine.name, machine.kept_files)
        self._tracked.commit(Note("alert", f"{holds} {fetch} `gpud rm {machine.name}` drops them."))
        if machine.is_in_pool:
            machine.disposal = None
            intents.ask_stop(self._tracked, StopReason("unneeded", "its pool has no job for it"))
        else:
            keep_parked(self._tracked)

    def _keep(self, why: str, stops: bool = False) -> None:
        tracked, machine = self._tracked, self._machine
        machine.disposal = None
        park_when_unused(tracked)
        drop = f"`gpud rm {machine.name}` deletes it"
        tracked.commit(Note("alert", f"Its disk is kept, and billed, as {why}. {drop}."))
        if stops:
            intents.ask_stop(tracked, StopReason("unneeded", "nothing needs it"))
