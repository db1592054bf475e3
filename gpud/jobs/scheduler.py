"""Holds the jobs and pools, gives queued jobs their machines, and drives each job in a task."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from gpud.home import Home
from gpud.jobs.active_job import OpenJob, Workshop
from gpud.jobs.completion import OWED_CANCELS, Ending
from gpud.jobs.disposal import Disposing
from gpud.jobs.execution import Running
from gpud.jobs.folder import clear_all_but
from gpud.jobs.model import Job, JobTables, Node, Pool
from gpud.jobs.placement import Placing, Stopped, Stuck
from gpud.jobs.pools import OpenPool
from gpud.jobs.transfers import Transfers
from gpud.machines.handle import Tracked
from gpud.machines.model import Note
from gpud.machines.reconciler import Reconciler

GATHER_S = 0.02
QUICKEST_POLL_S = 0.05
SLOWEST_POLL_S = 5
FOLLOWED_POLL_S = 0.5
AFTER_FAULT_S = 30

log = logging.getLogger(__name__)


class Board:
    def __init__(
        self,
        reconciler: Reconciler,
        transfers: Transfers,
        home: Home,
        spent_on: Callable[[list[Node]], float],
    ) -> None:
        self._world = reconciler.world
        self.workshop = Workshop(
            reconciler=reconciler,
            tables=JobTables(self._world.store),
            transfers=transfers,
            folder=home.jobs,
            files=home.files,
            spent_on=spent_on,
            on_change=self.review_soon,
        )
        self.jobs: dict[int, OpenJob] = {}
        self.pools: dict[str, OpenPool] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._soon: asyncio.TimerHandle | None = None
        self._cancelling: set[tuple[str, str]] = set()
        self._disposing: dict[Tracked, Disposing] = {}

    def start(self) -> None:
        reconciler = self.workshop.reconciler
        for pool in self.workshop.tables.pools():
            self.pools[pool.name] = OpenPool(pool, reconciler)
        made = [each.machine for each in reconciler.everything() if not each.machine.removing]
        for job in self.workshop.tables.unsettled():
            if job.template and job.outcome is None:  # a crash can fall between the two records
                own = [Node(each.id, each.name) for each in made if each.made_for == job.title]
                job.nodes += [each for each in own if each not in job.nodes + job.dropped]
            self._open(job)
        clear_all_but(self.workshop.folder, {each.job.key for each in self.jobs.values()})
        for tracked in reconciler.everything():
            self._tend_disposal(tracked)
        self.review_soon()

    def close(self) -> None:
        """Safe at any point, as a crash is."""
        if self._soon:
            self._soon.cancel()
        for task in self._tasks:
            task.cancel()

    def add(self, job: Job) -> None:
        queued = Note("job", f"job {job.id} is queued")
        self._world.publish(None, self.workshop.tables.save(job, [queued], job.created_at))
        self._open(job)
        self.review_soon()

    def save_pool(self, pool: Pool) -> OpenPool:
        self.workshop.tables.save_pool(pool)
        open_pool = self.pools.setdefault(pool.name, OpenPool(pool, self.workshop.reconciler))
        open_pool.pool = pool
        self.review_soon()
        return open_pool

    def hear_of(self, machine: str | None) -> None:
        """Its record has changed, or its guard has reported."""
        for open_job in self.jobs.values():
            job = open_job.job
            if any(node.name == machine for node in job.nodes or job.dropped):
                open_job.nudge.set()
                open_job.tell_followers()
        if machine and (tracked := self.workshop.reconciler.get(machine)):
            self._tend_disposal(tracked)
        if self.pools:
            self.review_soon()

    def note_stop(self, machine: str) -> None:
        """A person's stop stands, even of a machine that is already down and waiting for room."""
        for open_job in self.jobs.values():
            if any(node.name == machine for node in open_job.job.nodes):
                open_job.job.is_stopped = True
                open_job.commit()
                open_job.nudge.set()

    def review_soon(self) -> None:
        if self._soon is None:
            self._soon = asyncio.get_running_loop().call_later(GATHER_S, self.review)

    def review(self) -> None:
        if self._soon:
            self._soon.cancel()
        self._soon = None
        if self._world.accounts.keeping.only_watches:
            return
        taken = {node.id for each in self.jobs.values() for node in each.job.nodes}
        queued = [each for each in self.jobs.values() if each.is_queued]
        for each in queued:
            if each.job.on:
                self._queue_on_machine(each, each.job.on, taken)
        for name, pool in self.pools.items():
            try:
                pool.review([each for each in queued if each.job.pool == name], taken)
            except Exception:
                log.exception("reviewing the pool %s failed", name)

    def pay_owed_cancels(self) -> None:
        owed = self._world.store.recall(OWED_CANCELS, list[tuple[str, str]])
        if not owed:
            return
        machines = {each.machine.id: each for each in self.workshop.reconciler.everything()}
        self._world.store.remember(OWED_CANCELS, [each for each in owed if each[0] in machines])
        for machine_id, key in set(owed) - self._cancelling:
            if (tracked := machines.get(machine_id)) and tracked.seen.live_report:
                self._cancelling.add((machine_id, key))
                self._spawn(self._cancel_on(tracked, key))

    def _tend_disposal(self, tracked: Tracked) -> None:
        if disposing := self._disposing.get(tracked):
            disposing.nudge.set()
        elif tracked.machine.disposal:
            self._disposing[tracked] = Disposing(tracked, self.workshop)
            self._spawn(self._dispose(tracked))

    async def _dispose(self, tracked: Tracked) -> None:
        try:
            await self._disposing[tracked].drive()
        finally:
            del self._disposing[tracked]

    async def _cancel_on(self, tracked: Tracked, key: str) -> None:
        debt, store = (tracked.machine.id, key), self._world.store
        try:
            if tracked.link and await tracked.link.tend_job(key, "cancel", 0):
                owed = store.recall(OWED_CANCELS, list[tuple[str, str]]) or []
                store.remember(OWED_CANCELS, [each for each in owed if each != debt])
        finally:
            self._cancelling.remove(debt)

    def _queue_on_machine(self, open_job: OpenJob, node: Node, taken: set[str]) -> None:
        tracked = self.workshop.find(node)
        if tracked is None or tracked.machine.removing:
            open_job.end("failed", f"{node.name} was removed")
            open_job.nudge.set()
        elif node.id in taken:
            open_job.say(f"waiting for its turn on {node.name}")
        else:
            open_job.job.wanting_since = self._world.clock()
            open_job.take(tracked)
            taken.add(node.id)

    def _open(self, job: Job) -> None:
        self.jobs[job.id] = OpenJob(job, self.workshop)
        self._spawn(self._drive(self.jobs[job.id]))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _drive(self, open_job: OpenJob) -> None:
        job, placing = open_job.job, Placing(open_job)
        running, ending = Running(open_job, placing), Ending(open_job, placing)
        while not job.is_settled:
            open_job.nudge.clear()
            try:
                await self._advance(open_job, running, ending)
            except Exception:
                log.exception("tending job %s failed", job.id)
                open_job.roll_back()
                await asyncio.sleep(AFTER_FAULT_S)
            if open_job.has_more_log or job.is_settled:
                await asyncio.sleep(0)
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._pause_s(open_job)):
                    await open_job.nudge.wait()
        del self.jobs[job.id]
        self.review_soon()

    async def _advance(self, open_job: OpenJob, running: Running, ending: Ending) -> None:
        job = open_job.job
        if self._world.accounts.keeping.only_watches:
            open_job.say("another computer has taken over its machines")
            return
        try:
            if job.outcome is None and not open_job.is_queued:
                await running.advance()
            if job.outcome:
                await ending.advance()
        except Stuck as stuck:
            job.may_wake = False
            if job.outcome:
                ending.collecting.give_up(str(stuck))
            else:
                open_job.end("failed", str(stuck))
            # Or each in turn would start a machine that someone has just stopped.
            for other in self.jobs.values():
                if (
                    isinstance(stuck, Stopped)
                    and job.on
                    and other.job.on == job.on
                    and other.is_queued
                ):
                    other.end("failed", str(stuck))
                    other.nudge.set()
            open_job.nudge.set()

    def _pause_s(self, open_job: OpenJob) -> float | None:
        """Short just after its start or a line of its log, so that a short job ends promptly."""
        if open_job.is_queued:
            return None
        since = max(open_job.sent_at, open_job.logged_at if open_job.followers else 0)
        slowest_s = FOLLOWED_POLL_S if open_job.followers else SLOWEST_POLL_S
        return min(max((self._world.clock() - since) / 10, QUICKEST_POLL_S), slowest_s)
