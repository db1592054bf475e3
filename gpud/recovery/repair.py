"""Puts the guard's service back on a machine where it no longer runs.

Without a guard nothing saves scratch files, so such a machine cannot be stopped, even for a budget.
"""

import asyncio
import contextlib
import logging
from functools import partial

import msgspec

from gpud.clouds import guard_repair
from gpud.errors import GpudError
from gpud.machines.handle import MachineHandle
from gpud.machines.links import drop_link
from gpud.machines.model import Event
from gpud.machines.reconciler import Reconciler
from gpud.recovery.adoption import Adopter
from gpud.runtime.backoff import backoff_s
from gpud.runtime.record_loop import poll
from gpud.vm.common.host import Launch

PATIENCE_S = 10  # A guard that has only crashed is restarted by its own service in this time.
FIRST_PAUSE_S = 120
RELAPSE_S = 2 * 3600  # A guard that breaks again within this time waits longer for its repair.

log = logging.getLogger(__name__)


class GuardRepair:
    def __init__(self, reconciler: Reconciler, adopter: Adopter) -> None:
        self._reconciler = reconciler
        self._adopter = adopter
        self._attended: set[MachineHandle] = set()

    def tick(self) -> None:
        for handle in self._reconciler.everything():
            if _is_broken(handle) and handle not in self._attended:
                self._attended.add(handle)
                handle.services.tasks.start(self._attend(handle))

    async def _attend(self, handle: MachineHandle) -> None:
        tries = 0
        while await poll(partial(_is_broken, handle), RELAPSE_S, every_s=5):
            tries += 1
            try:
                await self._repair(handle)
            except GpudError as error:  # The machine's alert already says that it is unprotected.
                log.warning("%s: its guard was not reinstalled: %s", handle.machine.name, error)
            except Exception:
                log.exception("the repair of %s's guard failed", handle.machine.name)
            await asyncio.sleep(backoff_s(tries, FIRST_PAUSE_S))
        self._attended.remove(handle)

    async def _repair(self, handle: MachineHandle) -> None:
        if handle.machine.adoption:
            await self._adopter.reinstall(handle)
        else:
            script = guard_repair.repair_script(await self._launch_of(handle))
            await self._adopter.as_root(handle, script)
        if not handle.observed.live_report:
            drop_link(handle)
        handle.invalidate()
        handle.commit(Event("guard", "its guard was not working, so it has been installed again"))

    async def _launch_of(self, handle: MachineHandle) -> Launch:
        """Prefers the settings on the VM, as only they say how an Azure VM stops itself."""
        rebuilt = await self._adopter.launch_of(handle)
        for line in (await self._adopter.as_root(handle, guard_repair.READ_LAUNCH)).splitlines():
            with contextlib.suppress(TypeError, RecursionError, msgspec.DecodeError):
                launch = msgspec.convert(list(Launch(**msgspec.json.decode(line))), Launch)
                if launch.instance == rebuilt.instance:
                    return launch
        return rebuilt


def _is_broken(handle: MachineHandle) -> bool:
    machine, observed = handle.machine, handle.observed
    if not (handle.link and observed.link_error and observed.link_error.kind == "no_guard"):
        return False
    if not machine.status.was_ready or (machine.stop and machine.stop.accepted_at):
        return False  # The boot script may still be running, or the VM is shutting down.
    return handle.clock() - observed.link_changed_at > PATIENCE_S
