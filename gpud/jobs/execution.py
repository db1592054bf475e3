"""Takes a job from its machines being asked for to its outcome."""

import asyncio
import math
import zlib
from operator import methodcaller

from gpud.clouds.errors import CloudError
from gpud.jobs.active_job import ACTIVE, OpenJob
from gpud.jobs.placement import Placing, Stuck
from gpud.jobs.transfers import TransferFailed, cached_path, working_path
from gpud.machines.handle import Tracked
from gpud.machines.rates import billing_per_hour
from gpud.remote.inventory_messages import AskInventory, InventoryWish
from gpud.remote.job_messages import Group, JobOrder, JobReport

MOST_ATTEMPTS = 100  # beyond its retries
MOST_REPEATS = 3
PROGRESS_KEPT_S = 60
# Below the ports that Linux hands out for outgoing connections.
FIRST_PORT, PORTS = 20_000, 12_000


class Running:
    def __init__(self, open_job: OpenJob, placing: Placing) -> None:
        self._open = open_job
        self._job = open_job.job
        self._placing = placing
        self._is_leaving = False
        self._shutdowns = 0
        self._boots: list[list[str]] = []  # of its machines, at each of the latest starts

    async def advance(self) -> None:
        job, machines = self._job, self._open.machines()
        if job.is_cancelled:
            await self._cancel(machines)
            return
        if not job.was_sent:
            self._require_folder()
        reports = await self._open.ask_each(machines, "watch") if job.was_sent else []
        heard = [each for each in reports if each]
        self._take_in(heard)
        if self._open.has_more_log:
            self._open.say("running")
        if self._open.has_more_log or self._has_ended(reports):
            return
        active = [m for m, r in zip(machines, reports, strict=False) if r and r.state in ACTIVE]
        is_ready = await self._placing.is_ready()
        if job.is_cancelled or (is_ready and len(heard) < len(reports)):
            return
        is_broken = job.wanting_since is not None or any(
            each.state in ("unknown", "interrupted", "stopped") for each in heard
        )
        if active and (self._is_leaving or (is_broken and job.node_count > 1)):
            # One that has notice keeps all the time that the cloud gives it.
            others = [x for x in active if not (x.seen.report and x.seen.report.is_preempted)]
            await self._open.ask_each(others, "interrupt")
        elif is_ready and active:
            job.is_only_looking, self._open.setbacks = False, 0
            first = next(each for each in heard if each.state in ACTIVE)
            self._open.say(first.phase or first.state)
            self._is_leaving = await self._placing.should_leave()
        elif self._is_leaving:
            self._is_leaving = False
            self._placing.stand_down()
        elif is_ready:
            await self._start(self._open.machines(), heard)

    def _take_in(self, reports: list[JobReport]) -> None:
        job = self._job
        attempts = max([job.attempts, *(each.attempts for each in reports)])
        attempts = min(attempts, MOST_ATTEMPTS + job.retries + 1)  # each costs an event
        ran_s = max([job.ran_s, *(each.ran_s for each in reports)])
        is_over = any(each.state not in ACTIVE for each in reports)
        if attempts > job.attempts:
            job.attempts, job.started_at = attempts, job.started_at or self._open.world.clock()
            self._open.note("has started" + f" again (attempt {attempts})" * (attempts > 1))
        is_due = is_over or ran_s // PROGRESS_KEPT_S > job.ran_s // PROGRESS_KEPT_S
        job.ran_s = ran_s
        if is_due:
            self._open.commit()

    def _has_ended(self, reports: list[JobReport | None]) -> bool:
        """The first node succeeds only once all have."""
        latest = [each for each in reports if each and each.attempts >= self._job.attempts]
        states = {each.state for each in latest}
        failed = next((each for each in latest if each.state == "failed"), None)
        if reports and reports[0] in latest and reports[0] and reports[0].state == "succeeded":
            self._open.end("succeeded", "it exited with status 0", 0)
        elif failed and not states & {"interrupted", "stopped"}:
            how = failed.phase or f"it exited with status {failed.exit_code}"
            self._open.end("failed", how, failed.exit_code or None)
        elif "cancelled" in states:
            self._open.end("cancelled", "on its machine")
        return self._job.outcome is not None

    async def _cancel(self, machines: list[Tracked]) -> None:
        job = self._job
        self._open.say("being cancelled")
        if (reports := await self._open.call_off(machines)) is None:
            return
        self._take_in(heard := [each for each in reports if each])
        if all(each.state == "cancelled" for each in heard) or not self._has_ended(reports):
            self._open.end("cancelled", "you asked for it")
        job.may_wake = False
        self._open.commit()

    async def _start(self, machines: list[Tracked], reports: list[JobReport]) -> None:
        job = self._job
        is_stopped = any(each.state == "stopped" for each in reports)
        if is_stopped and job.is_only_looking:
            why = next(filter(None, (each.machine.stop_reason for each in machines)), None)
            raise Stuck(f"a stop ended it: {why or 'it was powered off from inside'}")
        self._require_folder()
        lacks_files = not job.has_files or any(each.state == "unknown" for each in reports)
        if lacks_files and not await self._push(machines):
            return
        boots = [each.seen.report.boot for each in machines if each.seen.report]
        # As when a job reboots its machine.
        is_unexplained = is_stopped and not any(each.machine.was_preempted for each in machines)
        repeats = max(self._boots.count(boots), self._shutdowns * is_unexplained)
        if job.attempts > MOST_ATTEMPTS + job.retries or repeats > MOST_REPEATS:
            raise Stuck(f"it was interrupted too often ({job.attempts} attempts)")
        if job.node_count > 1 and not await self._connect(machines):
            return
        if not await _tell_inventories(machines, "close") or job.is_cancelled:
            return
        if job.template is None:
            job.per_hour = billing_per_hour(machines[0].machine)
        job.was_sent, job.is_only_looking = True, False
        self._open.commit()
        self._open.sent_at = self._open.world.clock()
        orders = [self._order(machines, rank) for rank in range(job.node_count)]
        asking = (
            self._open.ask(m, "run", order) for m, order in zip(machines, orders, strict=True)
        )
        answers = [each for each in await asyncio.gather(*asking) if each]
        if any(each.attempts > job.attempts for each in answers):
            self._boots = [*self._boots[-MOST_REPEATS:], boots]
            self._shutdowns += is_unexplained
        self._take_in(answers)

    def _require_folder(self) -> None:
        if self._open.folder.is_cleared:
            raise Stuck("gpud no longer has its folder, as when the database is from a backup")

    async def _push(self, machines: list[Tracked]) -> bool:
        job, transfers = self._job, self._open.workshop.transfers
        self._open.say("pushing its folder" + " and fetching its data" * bool(job.data))
        paths = (working_path(job), *map(cached_path, job.data))
        if not await _tell_inventories(machines, "expect", paths):
            return False
        pushes = [transfers.push(job, self._open.folder, each.machine.name) for each in machines]
        self._open.pushing = pushing = asyncio.gather(*pushes, return_exceptions=True)
        try:
            await asyncio.wait([pushing])
        finally:
            pushing.cancel()
        if job.is_cancelled:
            pushing.exception()
            return False
        for result in pushing.result():
            if isinstance(result, TransferFailed):
                await self._fail_at_last(f"its files could not be copied: {result}")
                return False
            if isinstance(result, BaseException):
                raise result
            job.about_data = list(dict.fromkeys(job.about_data + result))
        job.has_files, self._open.setbacks = True, 0
        return True

    async def _connect(self, machines: list[Tracked]) -> bool:
        addresses = _addresses(machines)
        try:
            if len(addresses) < len(machines):
                raise CloudError("the cloud gave one of them no private address")
            for tracked in machines:
                assert tracked.machine.place
                admit = methodcaller("admit", tracked.machine.instance, addresses)
                await tracked.call(tracked.machine.place, admit)
        except CloudError as error:
            await self._fail_at_last(f"its nodes could not be connected: {error}")
            return False
        return True

    async def _fail_at_last(self, why: str) -> None:
        if await self._open.has_failed_too_often():
            raise Stuck(why)

    def _order(self, machines: list[Tracked], rank: int) -> JobOrder:
        job, secrets, group = self._job, self._open.folder.secrets(), None
        if job.node_count > 1:
            offer = machines[0].machine.offer
            group = Group(
                rank=rank,
                addresses=_addresses(machines),
                port=FIRST_PORT + zlib.crc32(f"{job.key} {job.attempts}".encode()) % PORTS,
                secret=secrets.group,
                launcher=job.launcher,
                per_node=job.per_node or max(math.ceil(offer.gpu_count if offer else 1), 1),
            )
        return JobOrder(
            number=job.id,
            attempt=job.attempts + 1,
            command=job.command,
            env=secrets.env,
            docker=job.docker,
            output=job.outputs[0].there if job.outputs else None,
            more_outputs=tuple(each.there for each in job.outputs[1:]),
            links={each.there: cached_path(each) for each in job.data},
            retries=job.retries,
            group=group,
        )


async def _tell_inventories(
    machines: list[Tracked], wish: InventoryWish, paths: tuple[str, ...] = ()
) -> bool:
    """So that they can tell gpud's copies from what the job writes. False unless all have heard."""
    asking = [
        each.link.inventory(AskInventory(wish=wish, machine=each.machine.id, paths=paths))
        for each in machines
        if each.link
    ]
    answers = await asyncio.gather(*asking)
    return len(answers) == len(machines) and None not in answers


def _addresses(machines: list[Tracked]) -> tuple[str, ...]:
    instances = (each.machine.instance for each in machines)
    return tuple(each.private_address for each in instances if each and each.private_address)
