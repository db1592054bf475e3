"""What follows a job's outcome: its files are collected, and its machines are dealt with."""

from operator import methodcaller

from gpud.clouds.errors import CloudError
from gpud.jobs.active_job import OpenJob
from gpud.jobs.collection import Collecting
from gpud.jobs.disposal import ask_disposal, keep_parked
from gpud.jobs.machines import hand_over, is_in_use, may_be_in_use, park_when_unused, standing_of
from gpud.jobs.placement import Placing
from gpud.jobs.summary import about_machines, what_is_left
from gpud.machines import intents
from gpud.machines.handle import Tracked
from gpud.machines.model import Note
from gpud.policy.stop_reasons import StopReason
from gpud.util.wording import dollars, printable

OWED_CANCELS = "jobs/owed-cancels"
KEPT_AFTER_FAILURE_S = 86400


class Ending:
    def __init__(self, open_job: OpenJob, placing: Placing) -> None:
        self._open = open_job
        self._job = open_job.job
        self.collecting = Collecting(open_job, placing)

    async def advance(self) -> None:
        job = self._job
        if not job.is_collected:
            await self.collecting.advance()
        if job.is_collected and job.fate is None:
            await self._choose_fate()
        if job.fate:
            await self._settle()

    async def _choose_fate(self) -> None:
        """The machines get their orders before the job's record says so, as a repeat is safe."""
        job, machines = self._job, self._open.machines()
        if job.template is None:
            self._owe_cancels(machines)
            if job.on and job.has_files and (job.discards or not job.was_sent) and job.removes:
                await self._open.ask_each(machines, "erase")
            job.fate = "leave"
        elif any(map(is_in_use, machines)):
            job.fate = "leave"
        elif any(each.seen.live_report and may_be_in_use(each) for each in machines):
            return  # the next sample tells
        elif any(map(may_be_in_use, machines)):
            job.fate = "leave"
        else:
            self._owe_cancels(machines)
            for tracked in machines:
                self._let_go(tracked)
            job.fate = "stop"
        self._open.commit()
        for tracked in machines if job.node_count > 1 else ():
            if not tracked.machine.removing:
                await _close_to_peers(tracked)

    def _let_go(self, tracked: Tracked) -> None:
        job, machine = self._job, tracked.machine
        is_cut_off = job.was_sent and standing_of(tracked) != "ready"
        if machine.disposal or machine.removing:
            return
        if job.keeps and job.was_sent:
            self._stop(tracked)
        elif job.output_problem or job.files_problem or is_cut_off:
            park_when_unused(tracked)
            self._stop(tracked)
        elif machine.kept_files:
            keep_parked(tracked)
        else:
            is_prompt = job.outcome == "succeeded" or job.removes or not job.was_sent
            ask_disposal(tracked, 0 if is_prompt else KEPT_AFTER_FAILURE_S)

    def _stop(self, tracked: Tracked) -> None:
        if standing_of(tracked) != "at rest":
            intents.ask_stop(tracked, StopReason("unneeded", f"job {self._job.id} has ended"))

    def _owe_cancels(self, machines: list[Tracked]) -> None:
        """Or a guard that could not be told would start the job again at its next boot."""
        store = self._open.world.store
        if self._job.was_sent and (unheard := [x for x in machines if not x.seen.live_report]):
            owed = store.recall(OWED_CANCELS, list[tuple[str, str]]) or []
            store.remember(OWED_CANCELS, owed + [(x.machine.id, self._job.key) for x in unheard])

    async def _settle(self) -> None:
        job, workshop = self._job, self._open.workshop
        present = list(filter(None, map(workshop.find, job.nodes + job.dropped)))
        if job.template and (busy := next(filter(_is_being_dealt_with, present), None)):
            machine = busy.machine
            verb = "removing" if machine.removing else "stopping" if machine.stop else "checking"
            self._open.say(f"{verb} its machine{'s' * (job.node_count > 1)}")
            return
        brought = await self.collecting.describe_brought()
        for tracked in present if job.template else ():
            tracked.machine.kept_by = f"job {job.id}"
            hand_over(tracked)
        if job.output_problem:
            missed = "Not all of it was copied" if job.about_output else "Its output was not copied"
            job.about_output += [f"{missed}: {printable(job.output_problem).rstrip('.')[:500]}."]
        job.about_output += brought
        job.about_machines = about_machines(job, present)
        job.cost = self._open.cost()
        summary = f"job {job.id} {job.outcome}, for {dollars(job.cost)}."
        self._open.commit(Note("finished", " ".join([summary, *what_is_left(job, workshop)])))
        self._open.folder.clear()


def _is_being_dealt_with(tracked: Tracked) -> bool:
    machine, disposal = tracked.machine, tracked.machine.disposal
    is_waiting = disposal is None or (disposal.has_stopped and disposal.wait_s > 0)
    return machine.removing or machine.stop is not None or not is_waiting


async def _close_to_peers(tracked: Tracked) -> None:
    """Their addresses may go to anyone's VM."""
    machine = tracked.machine
    if machine.place and machine.instance:
        try:
            await tracked.call(machine.place, methodcaller("admit", machine.instance, []))
        except CloudError as error:
            tracked.commit(Note("alert", f"it stays open to its peers' addresses: {error}"))
