"""Puts the guard's service back on a machine where it no longer runs.

Without a guard nothing saves scratch files, so such a machine cannot be stopped, even for a budget.
"""

import asyncio
import contextlib
import logging
from typing import NamedTuple

import msgspec

from gpud.clouds import guard_repair
from gpud.errors import GpudError
from gpud.machines.handle import MachineHandle
from gpud.machines.links import drop_link
from gpud.machines.model import Event
from gpud.machines.reconciler import Reconciler
from gpud.recovery.adoption import Adopter
from gpud.vm.common.host import Launch

PATIENCE_S = 10  # A guard that has only crashed is restarted by its own service in this time.
FIRST_PAUSE_S = 120
LONGEST_PAUSE_S = 3600

log = logging.getLogger(__name__)


class _Attempt(NamedTuple):
    task: asyncio.Task[None]
    began_at: float  # This is by the event loop's clock.
    pause_s: float


class GuardRepair:
    def __init__(self, reconciler: Reconciler, adopter: Adopter) -> None:
        self._reconciler = reconciler
        self._adopter = adopter
        self._attempts: dict[str, _Attempt] = {}

    def tick(self) -> None:
        now = asyncio.get_running_loop().time()
        for handle in self._reconciler.everything():
            last = self._attempts.get(handle.machine.id)
            if last and not last.task.done():
                continue
            if last and now > last.began_at + 2 * LONGEST_PAUSE_S:
                last = None
            if _is_broken(handle) and not (last and now < last.began_at + last.pause_s):
                pause_s = min(2 * last.pause_s, LONGEST_PAUSE_S) if last else FIRST_PAUSE_S
                task = handle.services.tasks.start(self._repair(handle))
                self._attempts[handle.machine.id] = _Attempt(task, now, pause_s)

    async def _repair(self, handle: MachineHandle) -> None:
        try:
            if handle.machine.adoption:
                await self._adopter.reinstall(handle)
            else:
                script = guard_repair.repair_script(await self._launch_of(handle))
                await self._adopter.as_root(handle, script)
        except GpudError as error:  # The machine's alert already says that it is unprotected.
            log.warning("%s: its guard was not reinstalled: %s", handle.machine.name, error)
            return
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
    return handle.services.clock() - observed.link_changed_at > PATIENCE_S
