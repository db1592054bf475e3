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
from gpud.machines.handle import Tracked
from gpud.machines.links import drop_link
from gpud.machines.model import Note
from gpud.machines.reconciler import Reconciler
from gpud.recovery.adoption import Adopter
from gpud.vm.common.host import Launch

PATIENCE_S = 10  # a guard that has only crashed is restarted by its own service
FIRST_PAUSE_S = 120
LONGEST_PAUSE_S = 3600

log = logging.getLogger(__name__)


class _Attempt(NamedTuple):
    task: asyncio.Task[None]
    began_at: float  # on the event loop's clock
    pause_s: float


class GuardRepair:
    def __init__(self, reconciler: Reconciler, adopter: Adopter) -> None:
        self._reconciler = reconciler
        self._adopter = adopter
        self._attempts: dict[str, _Attempt] = {}

    def close(self) -> None:
        for attempt in self._attempts.values():
            attempt.task.cancel()

    def tend(self) -> None:
        now = asyncio.get_running_loop().time()
        for tracked in self._reconciler.everything():
            last = self._attempts.get(tracked.machine.id)
            if last and not last.task.done():
                continue
            if last and now > last.began_at + 2 * LONGEST_PAUSE_S:
                last = None
            if _is_broken(tracked) and not (last and now < last.began_at + last.pause_s):
                pause_s = min(2 * last.pause_s, LONGEST_PAUSE_S) if last else FIRST_PAUSE_S
                task = asyncio.create_task(self._repair(tracked))
                self._attempts[tracked.machine.id] = _Attempt(task, now, pause_s)

    async def _repair(self, tracked: Tracked) -> None:
        try:
            if tracked.machine.adoption:
                await self._adopter.reinstall(tracked)
            else:
                script = guard_repair.repair_script(await self._launch_of(tracked))
                await self._adopter.as_root(tracked, script)
        except GpudError as error:  # its alert already says that it is unprotected
            log.warning("%s: its guard was not reinstalled: %s", tracked.machine.name, error)
            return
        if not tracked.seen.live_report:
            drop_link(tracked)
        tracked.stir()
        tracked.commit(Note("guard", "its guard was not working, so it has been installed again"))

    async def _launch_of(self, tracked: Tracked) -> Launch:
        """The VM's own copy comes first, as only that says how an Azure VM stops itself."""
        rebuilt = await self._adopter.launch_of(tracked)
        for line in (await self._adopter.as_root(tracked, guard_repair.READ_LAUNCH)).splitlines():
            with contextlib.suppress(TypeError, RecursionError, msgspec.DecodeError):
                launch = msgspec.convert(list(Launch(**msgspec.json.decode(line))), Launch)
                if launch.instance == rebuilt.instance:
                    return launch
        return rebuilt


def _is_broken(tracked: Tracked) -> bool:
    machine, seen = tracked.machine, tracked.seen
    if not (tracked.link and seen.trouble and seen.trouble.kind == "no_guard"):
        return False
    if not machine.was_ready or (machine.stop and machine.stop.accepted_at):
        return False  # its boot script may still be running, or it is going down
    return tracked.world.clock() - seen.link_changed_at > PATIENCE_S
