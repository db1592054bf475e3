"""Keeps the ledger up to date, from the records and from each guard's minute-by-minute history."""

import asyncio
import logging

from gpud.machines import updates
from gpud.machines.handle import MachineHandle
from gpud.machines.reconciler import Reconciler
from gpud.money import hints
from gpud.money.ledger import Ledger

FETCH_EVERY_S = 5 * 60
PAGES_AT_ONCE = 100

log = logging.getLogger(__name__)


class History:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._services = reconciler.services
        self.ledger = Ledger(self._services)
        # Each fetch is stored with the link that it used, so a new link starts a new fetch.
        self._fetches: dict[str, tuple[object, asyncio.Task[None]]] = {}
        self._services.timers.every("history", FETCH_EVERY_S, self._fetch_all)

    def note_commit(self, handle: MachineHandle) -> None:
        try:
            self.ledger.update([handle])
        except Exception:  # The step that made the commit must go on.
            log.exception("counting %s failed", handle.machine.name)
        if handle.machine.stop:  # The guard cannot be asked again until the next boot.
            self._fetch(handle)

    def count(self, machines: list[MachineHandle]) -> None:
        self.ledger.update(machines)
        self.ledger.update_images(self._services.images.everything())

    async def bring_up_to_date(self, machines: list[MachineHandle], timeout_s: float) -> None:
        self.count(machines)
        if fetching := list(filter(None, map(self._fetch, machines))):
            await asyncio.wait(fetching, timeout=timeout_s)

    def review(self, handle: MachineHandle) -> None:
        """Asks a guard that has just been reached, and gives a stopped machine its hint."""
        machine, now = handle.machine, self._services.clock()
        if self._fetches.get(machine.id, (None,))[0] is not handle.link:
            self._fetch(handle)
        if machine.is_at_rest and now - machine.status.since > 86400:
            compute_cost = self.ledger.tables.spent("", machine.id).compute
            updates.note_hint(handle, hints.stopped_hint(machine, compute_cost, now))
        elif handle.link is None:
            updates.note_hint(handle, None)

    def _fetch_all(self) -> None:
        for handle in self._reconciler.everything():
            self._fetch(handle)

    def _fetch(self, handle: MachineHandle) -> asyncio.Task[None] | None:
        if not (handle.link and handle.observed.live_report):
            return None
        _, fetching = self._fetches.get(handle.machine.id, (None, None))
        if fetching is None or fetching.done():
            fetching = self._services.tasks.start(self._read_pages(handle))
            self._fetches[handle.machine.id] = handle.link, fetching
        return fetching

    async def _read_pages(self, handle: MachineHandle) -> None:
        machine, ledger = handle.machine, self.ledger
        for _ in range(PAGES_AT_ONCE):
            after = ledger.minutes_until(machine)
            page = await handle.link.history(after) if handle.link and after is not None else None
            if page is None or not ledger.add_history(machine, page.minutes):
                break
        if not handle.is_forgotten:
            last_hour = ledger.tables.minutes(machine.id, self._services.clock() - hints.WINDOW_S)
            updates.note_hint(handle, hints.running_hint(machine, last_hour))
