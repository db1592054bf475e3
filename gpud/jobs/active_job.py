"""Holds a job in memory until it is settled, and talks to the guards that run it."""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from gpud.jobs.folder import LONGEST_LOG_BYTES, JobFolder
from gpud.jobs.model import Job, JobTables, Node, Outcome, Result
from gpud.jobs.transfers import Transfers
from gpud.machines.handle import MachineHandle
from gpud.machines.links import is_being_reached
from gpud.machines.managed import readiness_of
from gpud.machines.model import Event
from gpud.machines.reconciler import Reconciler
from gpud.remote.job_messages import LOG_PAGE_BYTES, JobAction, JobOrder, JobReport
from gpud.runtime.record_loop import poll
from gpud.store.stored_copy import StoredCopy

ACTIVE = ("preparing", "running")
REVIEW = "job review"  # This names the timer that gives queued jobs their machines.
GATHER_S = 0.02  # This lets a burst of changes share one review.
TRIES = 3
CATCH_UP_S = 3
PAGES_AT_ONCE = 12
MOST_PAGES = 2 * LONGEST_LOG_BYTES // LOG_PAGE_BYTES


class JobServices(Struct):
    """The parts of the daemon that jobs use."""

    reconciler: Reconciler
    tables: JobTables
    transfers: Transfers
    spent_on: Callable[[list[Node]], float]

    def review_soon(self) -> None:
        self.reconciler.services.timers.run_within(REVIEW, GATHER_S)

    def find(self, node: Node) -> MachineHandle | None:
        handle = self.reconciler.get(node.name)
        return handle if handle and handle.machine.id == node.id else None


class ActiveJob:
    def __init__(self, job: Job, job_services: JobServices) -> None:
        self.job = job
        self.job_services = job_services
        self.services = job_services.reconciler.services
        self.folder = JobFolder(self.services.home.jobs, job.key)
        self.reason = "queued"  # This is empty while a machine's own reason says more.
        self.wake_up = asyncio.Event()
        self.followers: set[asyncio.Event] = set()
        self.reported_at = 0.0  # This is when a guard last reported on the job.
        self.sent_at = self.logged_at = self.seen_running_at = 0.0
        self.has_more_log = False
        self.pushing: asyncio.Future[list[BaseException | list[str]]] | None = None
        self.failures = 0  # This counts the pushes, pulls or starts that failed in a row.
        self._pages = 0
        self.stored = StoredCopy(job)

    @property
    def is_queued(self) -> bool:
        return self.job.phase == "queued"

    def take(self, handle: MachineHandle) -> None:
        self.job.nodes = [Node(handle.machine.id, handle.machine.name)]
        self.commit()
        self.wake_up.set()

    def cancel(self) -> None:
        """Cancelling a job that has already ended only stops the wait for its machine."""
        self.job.is_cancelled = True
        self.job.placing.may_wake &= self.job.outcome is None
        self.commit()
        if self.pushing:
            self.pushing.cancel()
        self.wake_up.set()

    async def catch_up(self) -> None:
        """Waits briefly for the log to be brought up to date, as after a daemon restart."""
        began_at = self.services.clock()

        def is_current() -> bool:
            is_up = any(each.machine.may_be_billing for each in self.machines())
            has_caught_up = self.reported_at > began_at and not self.has_more_log
            return has_caught_up or not (is_up and self.job.run.was_sent)

        await poll(is_current, CATCH_UP_S)

    def cost(self) -> float:
        job = self.job
        if job.template:
            return self.job_services.spent_on(job.nodes + job.placing.dropped)
        return job.run.per_hour * job.run.ran_s / 3600

    async def has_failed_too_often(self) -> bool:
        """Counts a failure, and pauses so that the cause can pass or show as a preemption."""
        machines = self.machines()
        self.failures += 1
        if self.failures < TRIES:
            poll_s = max((each.observed.poll_s for each in machines), default=0)
            await asyncio.sleep(self.failures * 10 * poll_s)
        if any(readiness_of(each) != "ready" for each in machines):
            self.failures = 0
        return self.failures >= TRIES

    def commit(self, *events: Event) -> None:
        if not events and self.stored.is_current:
            return
        with self.stored.saving():
            views = self.job_services.tables.save(self.job, events, self.services.clock())
        if views:
            self.services.changed.publish(views[0]["machine"], views)
        self.wake_followers()
        self.job_services.review_soon()

    def log_event(self, text: str) -> None:
        self.commit(Event("job", f"job {self.job.id} {text}"))

    def set_reason(self, reason: str) -> None:
        if reason != self.reason:
            self.reason = reason
            self.wake_followers()

    def end(self, outcome: Outcome, how: str, exit_code: int | None = None) -> None:
        job, ended_at, self.failures = self.job, self.services.clock(), 0
        if exit_code is not None and job.run.started_at and job.run.attempts == 1:
            unseen_since = max(self.seen_running_at, job.run.started_at + job.run.ran_s)
            ended_at = min(ended_at, unseen_since)
        job.result = Result(outcome, how, ended_at, exit_code)
        self.log_event(f"{'was ' * (outcome == 'cancelled')}{outcome}: {how}")

    def fail(self, why: str) -> None:
        self.end("failed", why)
        self.wake_up.set()

    def machines(self) -> list[MachineHandle]:
        """Returns the job's machines in order of rank, leaving out any that were removed."""
        found = map(self.job_services.find, self.job.nodes)
        return [each for each in found if each and not each.machine.removing]

    async def send(
        self, handle: MachineHandle, action: JobAction, order: JobOrder | None = None
    ) -> JobReport | None:
        """Sends one guard a command about the job, and stores the next pages of that node's log."""
        if not (handle.link and handle.observed.live_report):
            return None
        rank = self.job.rank_of(handle.machine)
        link, key, offset = handle.link, self.job.key, self.folder.log_size(rank)
        handle.followed_jobs.add(key)
        if (report := await link.ask_job(key, action, offset, order)) is None:
            return None
        self.reported_at = self.services.clock()
        if report.state in ACTIVE:
            self.seen_running_at = self.reported_at
        if report.state == "unknown":
            return report
        self.folder.extend_log(rank, report.log, report.log_size)
        # The page count limits what a VM can make the daemon fetch by shortening its log.
        may_fetch = self._pages < MOST_PAGES * self.job.spec.node_count
        if len(report.log) == LOG_PAGE_BYTES and may_fetch and offset < LONGEST_LOG_BYTES:
            self.has_more_log = True
            starts = range(offset, report.log_size, LOG_PAGE_BYTES)[1:PAGES_AT_ONCE]
            pages = await asyncio.gather(*(link.ask_job(key, "watch", at) for at in starts))
            self._pages += 1 + len(pages)
            for at, page in zip(starts, pages, strict=True):
                if page and at == self.folder.log_size(rank):
                    self.folder.extend_log(rank, page.log, page.log_size)
        if report.log:
            self.logged_at = self.reported_at
            self.wake_followers()
        return report

    async def send_each(
        self, machines: list[MachineHandle], action: JobAction
    ) -> list[JobReport | None]:
        self.has_more_log = False
        return await asyncio.gather(*(self.send(each, action) for each in machines))

    async def cancel_on(self, machines: list[MachineHandle]) -> list[JobReport | None] | None:
        """Cancels the job, and returns the last reports, or None while a reachable node runs it."""
        if not self.job.run.was_sent:
            return []
        reports = await self.send_each(machines, "cancel")
        is_active = any(each and each.state in ACTIVE for each in reports)
        is_over = not (is_active or self.has_more_log or any(map(is_being_reached, machines)))
        return reports if is_over else None

    def wake_followers(self) -> None:
        for follower in self.followers:
            follower.set()
