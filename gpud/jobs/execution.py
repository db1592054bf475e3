"""Runs a job: pushes its files, starts it, and follows it to its outcome."""

import asyncio
import math
import zlib

from gpud.clouds.errors import CloudError
from gpud.jobs.active_job import ACTIVE, ActiveJob
from gpud.jobs.placement import Placement, Stuck
from gpud.jobs.transfers import cached_path, working_path
from gpud.machines.handle import MachineHandle
from gpud.machines.other_files import TransferFailed
from gpud.machines.rates import billing_per_hour
from gpud.remote.inventory_messages import InventoryAction
from gpud.remote.job_messages import Group, JobOrder, JobReport

MOST_ATTEMPTS = 100  # The job's own retries are allowed on top of these.
MOST_REPEATS = 3
PROGRESS_KEPT_S = 60
# These ports lie below the range that Linux uses for outgoing connections.
FIRST_PORT, PORTS = 20_000, 12_000


class Execution:
    def __init__(self, active_job: ActiveJob, placement: Placement) -> None:
        self._active = active_job
        self._job = active_job.job
        self._placement = placement
        self._is_leaving = False
        self._shutdowns = 0
        self._boots: list[list[str]] = []  # This holds the machines' boot ids at each recent start.

    async def advance(self) -> None:
        job, machines = self._job, self._active.machines()
        if job.is_cancelled:
            await self._cancel(machines)
            return
        if not job.run.was_sent:
            self._require_folder()
        reports = await self._active.send_each(machines, "watch") if job.run.was_sent else []
        answered = [each for each in reports if each]
        self._record_progress(answered)
        if self._active.has_more_log:
            self._active.set_reason("running")
        if self._active.has_more_log or self._has_ended(reports):
            return
        active = [m for m, r in zip(machines, reports, strict=False) if r and r.state in ACTIVE]
        is_ready = await self._placement.is_ready()
        if job.is_cancelled or (is_ready and len(answered) < len(reports)):
            return
        is_broken = job.placing.wanting_since is not None or any(
            each.state in ("unknown", "interrupted", "stopped") for each in answered
        )
        if active and (self._is_leaving or (is_broken and job.spec.node_count > 1)):
            # A node with a preemption notice is left all the time that the cloud gives it.
            others = [
                x for x in active if not (x.observed.report and x.observed.report.is_preempted)
            ]
            await self._active.send_each(others, "interrupt")
        elif is_ready and active:
            job.placing.is_only_looking, self._active.failures = False, 0
            first = next(each for each in answered if each.state in ACTIVE)
            self._active.set_reason(first.phase or first.state)
            self._is_leaving = await self._placement.should_leave()
        elif self._is_leaving:
            self._is_leaving = False
            self._placement.give_up_offer()
        elif is_ready:
            await self._start(self._active.machines(), answered)

    def _record_progress(self, reports: list[JobReport]) -> None:
        job = self._job
        attempts = max([job.run.attempts, *(each.attempts for each in reports)])
        # Each attempt stores an event.
        attempts = min(attempts, MOST_ATTEMPTS + job.spec.retries + 1)
        ran_s = max([job.run.ran_s, *(each.ran_s for each in reports)])
        is_over = any(each.state not in ACTIVE for each in reports)
        if attempts > job.run.attempts:
            job.run.attempts = attempts
            job.run.started_at = job.run.started_at or self._active.services.clock()
            self._active.log_event("has started" + f" again (attempt {attempts})" * (attempts > 1))
        is_due = is_over or ran_s // PROGRESS_KEPT_S > job.run.ran_s // PROGRESS_KEPT_S
        job.run.ran_s = ran_s
        if is_due:
            self._active.commit()

    def _has_ended(self, reports: list[JobReport | None]) -> bool:
        """Records the outcome if there is one. Rank 0 reports success only once all nodes have."""
        latest = [each for each in reports if each and each.attempts >= self._job.run.attempts]
        states = {each.state for each in latest}
        failed = next((each for each in latest if each.state == "failed"), None)
        if reports and reports[0] in latest and reports[0] and reports[0].state == "succeeded":
            self._active.end("succeeded", "it exited with status 0", 0)
        elif failed and not states & {"interrupted", "stopped"}:
            how = failed.phase or f"it exited with status {failed.exit_code}"
            self._active.end("failed", how, failed.exit_code or None)
        elif "cancelled" in states:
            self._active.end("cancelled", "on its machine")
        return self._job.outcome is not None

    async def _cancel(self, machines: list[MachineHandle]) -> None:
        job = self._job
        self._active.set_reason("being cancelled")
        if (reports := await self._active.cancel_on(machines)) is None:
            return
        self._record_progress(answered := [each for each in reports if each])
        if all(each.state == "cancelled" for each in answered) or not self._has_ended(reports):
            self._active.end("cancelled", "you asked for it")
        job.placing.may_wake = False
        self._active.commit()

    async def _start(self, machines: list[MachineHandle], reports: list[JobReport]) -> None:
        job = self._job
        is_stopped = any(each.state == "stopped" for each in reports)
        if is_stopped and job.placing.is_only_looking:
            why = next(filter(None, (each.machine.status.stop_reason for each in machines)), None)
            raise Stuck(f"a stop ended it: {why or 'it was powered off from inside'}")
        self._require_folder()
        lacks_files = not job.run.has_files or any(each.state == "unknown" for each in reports)
        if lacks_files and not await self._push(machines):
            return
        boots = [each.observed.report.boot for each in machines if each.observed.report]
        # A stop without a preemption can mean that the job reboots its own machine.
        is_unexplained = is_stopped and not any(each.machine.was_preempted for each in machines)
        repeats = max(self._boots.count(boots), self._shutdowns * is_unexplained)
        if job.run.attempts > MOST_ATTEMPTS + job.spec.retries or repeats > MOST_REPEATS:
            raise Stuck(f"it was interrupted too often ({job.run.attempts} attempts)")
        if job.spec.node_count > 1 and not await self._connect(machines):
            return
        if not await _tell_inventories(machines, "close") or job.is_cancelled:
            return
        if job.template is None:
            job.run.per_hour = billing_per_hour(machines[0].machine)
        job.run.was_sent, job.placing.is_only_looking = True, False
        self._active.commit()
        self._active.sent_at = self._active.services.clock()
        orders = [self._order(machines, rank) for rank in range(job.spec.node_count)]
        asking = (self._active.send(each, "run", orders[n]) for n, each in enumerate(machines))
        answers = [each for each in await asyncio.gather(*asking) if each]
        if any(each.attempts > job.run.attempts for each in answers):
            self._boots = [*self._boots[-MOST_REPEATS:], boots]
            self._shutdowns += is_unexplained
        self._record_progress(answers)

    def _require_folder(self) -> None:
        if self._active.folder.is_cleared:
            raise Stuck("gpud no longer has its folder, as when the database is from a backup")

    async def _push(self, machines: list[MachineHandle]) -> bool:
        job, transfers = self._job, self._active.job_services.transfers
        fetching = " and fetching its data" if job.spec.data else ""
        self._active.set_reason(f"pushing its folder{fetching}")
        paths = (working_path(job), *map(cached_path, job.spec.data))
        if not await _tell_inventories(machines, "expect", paths):
            return False
        pushes = [transfers.push(job, self._active.folder, each.machine.name) for each in machines]
        self._active.pushing = pushing = asyncio.gather(*pushes, return_exceptions=True)
        try:
            await asyncio.wait([pushing])
        finally:
            pushing.cancel()
        if job.is_cancelled:
            pushing.exception()
            return False
        for result in pushing.result():
            if isinstance(result, TransferFailed):
                await self._fail_unless_retrying(f"its files could not be copied: {result}")
                return False
            if isinstance(result, BaseException):
                raise result
            job.collected.about_data = list(dict.fromkeys(job.collected.about_data + result))
        job.run.has_files, self._active.failures = True, 0
        return True

    async def _connect(self, machines: list[MachineHandle]) -> bool:
        addresses = _addresses(machines)
        try:
            if len(addresses) < len(machines):
                raise CloudError("the cloud gave one of them no private address")
            for handle in machines:
                await handle.allow_peers(addresses)
        except CloudError as error:
            await self._fail_unless_retrying(f"its nodes could not be connected: {error}")
            return False
        return True

    async def _fail_unless_retrying(self, why: str) -> None:
        if await self._active.has_failed_too_often():
            raise Stuck(why)

    def _order(self, machines: list[MachineHandle], rank: int) -> JobOrder:
        job, secrets, group = self._job, self._active.folder.secrets(), None
        if job.spec.node_count > 1:
            offer = machines[0].machine.offer
            group = Group(
                rank=rank,
                addresses=_addresses(machines),
                port=FIRST_PORT + zlib.crc32(f"{job.key} {job.run.attempts}".encode()) % PORTS,
                secret=secrets.group,
                launcher=job.spec.launcher,
                per_node=job.spec.per_node or max(math.ceil(offer.gpu_count if offer else 1), 1),
            )
        return JobOrder(
            number=job.id,
            attempt=job.run.attempts + 1,
            command=job.spec.command,
            env=secrets.env,
            docker=job.spec.docker,
            output=job.spec.outputs[0].there if job.spec.outputs else None,
            more_outputs=tuple(each.there for each in job.spec.outputs[1:]),
            links={each.there: cached_path(each) for each in job.spec.data},
            retries=job.spec.retries,
            group=group,
        )


async def _tell_inventories(
    machines: list[MachineHandle], action: InventoryAction, paths: tuple[str, ...] = ()
) -> bool:
    """Lets each guard tell pushed files from the job's own. Returns False unless all answered."""
    asking = (each.ask_inventory(action, paths=paths) for each in machines)
    return None not in await asyncio.gather(*asking)


def _addresses(machines: list[MachineHandle]) -> tuple[str, ...]:
    instances = (each.machine.instance for each in machines)
    return tuple(each.private_address for each in instances if each and each.private_address)
