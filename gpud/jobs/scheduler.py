"""Holds the jobs and pools, gives queued jobs their machines, and drives each job in a task."""

import logging
import math

from gpud.jobs.active_job import REVIEW, ActiveJob, JobServices
from gpud.jobs.completion import Completion
from gpud.jobs.execution import Execution
from gpud.jobs.folder import clear_all_but
from gpud.jobs.model import Job, Node, Pool
from gpud.jobs.placement import Placement, Stopped, Stuck
from gpud.jobs.pools import ActivePool
from gpud.machines.disposal import Disposer
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event
from gpud.runtime.record_loop import run_steps

REVIEW_EVERY_S = 5
QUICKEST_POLL_S = 0.05
SLOWEST_POLL_S = 5
FOLLOWED_POLL_S = 0.5

log = logging.getLogger(__name__)


class JobScheduler:
    def __init__(self, job_services: JobServices) -> None:
        self.job_services = job_services
        self._reconciler, self._tables = job_services.reconciler, job_services.tables
        self._services = self._reconciler.services
        self.jobs: dict[int, ActiveJob] = {}
        self.pools: dict[str, ActivePool] = {}
        self._cancelling: set[tuple[str, str]] = set()
        self._disposers: dict[MachineHandle, Disposer] = {}
        self._services.timers.every(REVIEW, REVIEW_EVERY_S, self.review)

    def start(self) -> None:
        reconciler = self._reconciler
        for pool in self._tables.pools():
            self.pools[pool.name] = ActivePool(pool, reconciler)
        made = [each.machine for each in reconciler.everything() if not each.machine.removing]
        for job in self._tables.unsettled():
            if job.template and job.outcome is None:  # A crash may have left a machine unlisted.
                own = [Node(x.id, x.name) for x in made if x.purpose.made_for == job.title]
                job.nodes += [each for each in own if each not in job.nodes + job.placing.dropped]
            self._activate(job)
        clear_all_but(self._services.home.jobs, {each.job.key for each in self.jobs.values()})
        for handle in reconciler.everything():
            self._wake_disposal(handle)
        self.job_services.review_soon()

    def add(self, job: Job) -> None:
        queued = Event("job", f"job {job.id} is queued")
        self._services.changed.publish(None, self._tables.save(job, [queued], job.created_at))
        self._activate(job)
        self.job_services.review_soon()

    def save_pool(self, pool: Pool) -> ActivePool:
        self._tables.save_pool(pool)
        active_pool = self.pools.setdefault(pool.name, ActivePool(pool, self._reconciler))
        active_pool.pool = pool
        self.job_services.review_soon()
        return active_pool

    def note_machine(self, machine: str | None, _: object) -> None:
        """Wakes whatever depends on a machine whose record changed, or whose guard reported."""
        for active_job in self.jobs.values():
            job = active_job.job
            if any(node.name == machine for node in job.nodes or job.placing.dropped):
                active_job.wake_up.set()
                active_job.wake_followers()
        if machine and (handle := self._reconciler.get(machine)):
            self._wake_disposal(handle)
        if self.pools:
            self.job_services.review_soon()

    def note_stop(self, machine: str) -> None:
        """Records a person's stop, which stands even if the machine is waiting for room."""
        for active_job in self.jobs.values():
            if any(node.name == machine for node in active_job.job.nodes):
                active_job.job.placing.is_stopped = True
                active_job.commit()
                active_job.wake_up.set()

    def note_access(self, machine: str) -> None:
        """Records a visit, which the guard can miss. A job's own copies come before or after."""
        for active_job in self.jobs.values():
            job, is_pushing = active_job.job, active_job.pushing and not active_job.pushing.done()
            is_running = job.run.was_sent and not (job.outcome or is_pushing)
            if job.spec.removes and is_running and any(x.name == machine for x in job.nodes):
                job.collected.was_visited = True
                active_job.commit()

    def review(self) -> None:
        if self._services.accounts.leadership.only_watches:
            return
        taken = {node.id for each in self.jobs.values() for node in each.job.nodes}
        queued = [each for each in self.jobs.values() if each.is_queued]
        for each in queued:
            if each.job.on:
                self._queue_on_machine(each, each.job.on, taken)
        for name, pool in self.pools.items():
            try:
                if pool.drop_lost_machines(taken):
                    self._tables.save_pool(pool.pool)
                pool.review([each for each in queued if each.job.pool == name], taken)
            except Exception:
                log.exception("reviewing the pool %s failed", name)

    def send_pending_cancels(self) -> None:
        if not (pending := self._tables.pending_cancels()):
            return
        machines = {each.machine.id: each for each in self._reconciler.everything()}
        self._tables.save_pending_cancels([each for each in pending if each[0] in machines])
        for machine_id, key in set(pending) - self._cancelling:
            if (handle := machines.get(machine_id)) and handle.observed.live_report:
                self._cancelling.add((machine_id, key))
                self._services.tasks.start(self._cancel_on(handle, key))

    def _wake_disposal(self, handle: MachineHandle) -> None:
        if disposer := self._disposers.get(handle):
            disposer.wake_up.set()
        elif handle.machine.disposal:
            self._disposers[handle] = Disposer(handle, self.job_services.transfers.fetch)
            self._services.tasks.start(self._dispose(handle))

    async def _dispose(self, handle: MachineHandle) -> None:
        try:
            await self._disposers[handle].run()
        finally:
            del self._disposers[handle]

    async def _cancel_on(self, handle: MachineHandle, key: str) -> None:
        cancel, tables = (handle.machine.id, key), self._tables
        handle.followed_jobs.add(key)
        try:
            if handle.link and await handle.link.ask_job(key, "cancel", 0):
                tables.save_pending_cancels([x for x in tables.pending_cancels() if x != cancel])
        finally:
            self._cancelling.remove(cancel)

    def _queue_on_machine(self, active_job: ActiveJob, node: Node, taken: set[str]) -> None:
        handle = self.job_services.find(node)
        if handle is None or handle.machine.removing:
            active_job.fail(f"{node.name} was removed")
        elif node.id in taken:
            active_job.set_reason(f"waiting for its turn on {node.name}")
        else:
            active_job.job.placing.wanting_since = self._services.clock()
            active_job.take(handle)
            taken.add(node.id)

    def _activate(self, job: Job) -> None:
        self.jobs[job.id] = ActiveJob(job, self.job_services)
        self._services.tasks.start(self._drive(self.jobs[job.id]))

    async def _drive(self, active_job: ActiveJob) -> None:
        job, placement = active_job.job, Placement(active_job)
        execution, completion = Execution(active_job, placement), Completion(active_job, placement)

        async def step() -> float:
            await self._advance(active_job, execution, completion)
            return 0 if active_job.has_more_log else self._pause_s(active_job)

        wake_up, roll_back = active_job.wake_up, active_job.stored.roll_back
        await run_steps(f"job {job.id}", step, lambda: job.is_settled, wake_up, roll_back)
        del self.jobs[job.id]
        self.job_services.review_soon()

    async def _advance(
        self, active_job: ActiveJob, execution: Execution, completion: Completion
    ) -> None:
        job = active_job.job
        if self._services.accounts.leadership.only_watches:
            active_job.set_reason("another computer has taken over its machines")
            return
        try:
            if job.outcome is None and not active_job.is_queued:
                await execution.advance()
            if job.outcome:
                await completion.advance()
        except Stuck as stuck:
            job.placing.may_wake = False
            if job.outcome:
                completion.collection.give_up(str(stuck))
            else:
                active_job.end("failed", str(stuck))
            # Otherwise each queued job would restart a machine that someone has just stopped.
            if isinstance(stuck, Stopped) and job.on:
                for other in self.jobs.values():
                    if other.job.on == job.on and other.is_queued:
                        other.fail(str(stuck))
            active_job.wake_up.set()

    def _pause_s(self, active_job: ActiveJob) -> float:
        """Polls quickly just after a start or a log line, so that a short job ends promptly."""
        if active_job.is_queued:
            return math.inf
        since = max(active_job.sent_at, active_job.logged_at if active_job.followers else 0)
        slowest_s = FOLLOWED_POLL_S if active_job.followers else SLOWEST_POLL_S
        return min(max((self._services.clock() - since) / 10, QUICKEST_POLL_S), slowest_s)
