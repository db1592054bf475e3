"""Removes a machine that its job or pool has finished with, or else keeps its disk."""

import asyncio
import contextlib

from gpud.errors import GpudError
from gpud.machines import evidence, intents, other_files
from gpud.machines.handle import MachineHandle
from gpud.machines.inventory_text import describe_files, how_to_fetch
from gpud.machines.managed import is_in_use, may_be_in_use, park_when_unused, readiness_of
from gpud.machines.model import Disposal, Event
from gpud.machines.other_files import Fetch, TransferFailed
from gpud.policy.stop_reasons import StopReason
from gpud.remote.inventory_messages import Inventory
from gpud.runtime.record_loop import run_steps

ROUNDS = 3  # Files are downloaded at most this often, while more keep appearing.
LONGEST_SILENCE_S = 2 * 60
REFRESH_EVERY_S = 60


def ask_disposal(handle: MachineHandle, wait_s: float = 0) -> None:
    """Asks for the machine's removal after `wait_s`, if no file exists only on it."""
    machine = handle.machine
    if not (machine.disposal or machine.removing):
        now = handle.clock()
        machine.disposal = Disposal(asked_at=now, wait_s=wait_s)
        if not evidence.remove_if_proven(handle):
            handle.commit()
            handle.services.changed.publish(machine.name, [])


def keep_parked(handle: MachineHandle) -> None:
    """Stops and then parks a machine whose files are too large to download."""
    handle.machine.disposal = Disposal(asked_at=handle.clock(), parks=True)
    intents.ask_stop(handle, StopReason("unneeded", "its disk is being kept"))


class Disposer:
    def __init__(self, handle: MachineHandle, fetch: Fetch) -> None:
        self.wake_up = asyncio.Event()
        self._handle, self._machine = handle, handle.machine
        self._fetch = fetch
        self._clock = handle.clock
        self._reachable_at: float | None = None
        self._is_stopping = False  # This daemon has asked for the stop that follows the listing.

    async def run(self) -> None:
        handle, title = self._handle, f"the disposal of {self._machine.name}"
        await run_steps(title, self._step, self._is_over, self.wake_up, handle.stored.roll_back)

    def _is_over(self) -> bool:
        return self._machine.disposal is None or self._handle.is_forgotten

    async def _step(self) -> float:
        if self._machine.removing or self._handle.observed.only_watches:
            self._reachable_at = None
        elif self._machine.disposal:
            await self._advance(self._machine.disposal)
        return REFRESH_EVERY_S

    async def _advance(self, disposal: Disposal) -> None:
        handle, machine = self._handle, self._machine
        readiness, now = readiness_of(handle), asyncio.get_running_loop().time()
        if readiness != "unreachable" or self._reachable_at is None:
            self._reachable_at = now
        if disposal.listed_at and not self._is_stop_prompt(disposal):
            disposal.listed_at = None
            handle.commit()
        if machine.request and machine.status.used:
            intents.ask_stop(handle, StopReason("unneeded", "nothing needs it"))
        elif readiness == "at rest":
            self._at_rest(disposal)
        elif readiness == "changing":
            return
        elif disposal.parks or disposal.has_stopped:
            self._keep("it is running")
        elif readiness == "unreachable":
            if now - self._reachable_at > LONGEST_SILENCE_S:
                self._keep("its guard did not answer", stops=not machine.status.used)
        elif is_in_use(handle):
            self._keep("it is in use")
        elif not may_be_in_use(handle):
            await self._empty(disposal)

    def _is_stop_prompt(self, disposal: Disposal) -> bool:
        """Whether the listing still holds. A machine that runs on unwatched may be worked on."""
        stop, observed = self._machine.stop, self._handle.observed
        if stop is None or stop.accepted_at is not None:
            return True
        is_watched = self._is_stopping and observed.awake_since <= stop.asked_at
        return is_watched and not is_in_use(self._handle)

    async def _empty(self, disposal: Disposal) -> None:
        handle, machine = self._handle, self._machine
        inventory, problem = None, None
        try:
            await evidence.set_baseline(handle)
            inventory = await self._bring_home()
        except TransferFailed as error:
            problem = str(error)
        if machine.disposal is not disposal or readiness_of(handle) != "ready":
            return
        if may_be_in_use(handle) and not problem:
            return
        if inventory is None:
            self._keep(problem or "its files keep changing", stops=True)
        elif not evidence.is_empty(inventory):
            self._keep_large()
        elif disposal.wait_s:
            disposal.listed_at = inventory.taken_ns / 1e9
            disposal.generation = machine.launch.generation
            self._is_stopping = True
            intents.ask_stop(handle, StopReason("unneeded", "its job has ended"))
        else:
            evidence.remove_if_proven(handle, inventory)

    async def _bring_home(self) -> Inventory | None:
        """Returns the last listing (empty or too large), or None if files keep appearing."""
        handle, machine = self._handle, self._machine
        to = handle.services.home.files / f"{machine.name}-{machine.id}"
        for _ in range(ROUNDS):
            inventory = await other_files.gather(handle)
            if evidence.is_empty(inventory):
                return inventory
            if not await other_files.bring_home(handle, inventory, self._fetch, to):
                return inventory
            if brought := await other_files.describe_folder(to):
                handle.commit(Event("alert", brought))
        return None

    def _at_rest(self, disposal: Disposal) -> None:
        handle, machine = self._handle, self._machine
        if disposal.parks:
            machine.disposal = None
            with contextlib.suppress(GpudError):  # If this is refused, the machine stays stopped.
                intents.ask_park(handle, "its disk is kept in its cheapest form")
            handle.commit()
            return
        if not disposal.has_stopped:
            disposal.has_stopped = True
            disposal.has_lost_instance = self._is_stopping and machine.instance is None
        if machine.instance and evidence.is_stop_after_listing(machine):
            disposal.stopped_at = machine.instance.stopped_at
        elif machine.instance and machine.instance.stopped_at and disposal.stopped_at:
            self._keep("it has run again since it listed its files")
            return
        handle.commit()
        if disposal.wait_s and self._clock.proven() < disposal.asked_at + disposal.wait_s:
            return
        if machine.instance and self._clock() - handle.observed.listed_at > evidence.FRESH_S / 2:
            handle.invalidate()
        if evidence.remove_if_proven(handle):
            return
        if handle.observed.is_fresh or machine.instance is None:
            self._keep("nothing shows which files it had at its last stop")

    def _keep_large(self) -> None:
        machine = self._machine
        assert machine.status.kept_files
        holds = f"It is kept, as it holds {describe_files(machine.status.kept_files)}."
        fetch = how_to_fetch(machine.name, machine.status.kept_files)
        self._handle.commit(Event("alert", f"{holds} {fetch} `gpud rm {machine.name}` drops them."))
        if machine.is_in_pool:
            machine.disposal = None
            intents.ask_stop(self._handle, StopReason("unneeded", "its pool has no job for it"))
        else:
            keep_parked(self._handle)

    def _keep(self, why: str, stops: bool = False) -> None:
        handle, machine = self._handle, self._machine
        machine.disposal = None
        park_when_unused(handle)
        drop = f"`gpud rm {machine.name}` deletes it"
        handle.commit(Event("alert", f"Its disk is kept, and billed, as {why}. {drop}."))
        if stops:
            intents.ask_stop(handle, StopReason("unneeded", "nothing needs it"))
