"""Finishes an ended job: collects its files, and then stops, keeps or removes its machines."""

from gpud.clouds.errors import CloudError
from gpud.jobs.active_job import ActiveJob
from gpud.jobs.collection import Collection
from gpud.jobs.placement import Placement
from gpud.jobs.summary import about_machines, what_is_left
from gpud.machines import intents
from gpud.machines.disposal import ask_disposal, keep_parked
from gpud.machines.handle import MachineHandle
from gpud.machines.managed import (
    hand_over,
    is_in_use,
    may_be_in_use,
    park_when_unused,
    readiness_of,
)
from gpud.machines.model import Event
from gpud.policy.stop_reasons import StopReason
from gpud.util.wording import dollars, printable

KEPT_AFTER_FAILURE_S = 86400


class Completion:
    def __init__(self, active_job: ActiveJob, placement: Placement) -> None:
        self._active = active_job
        self._job = active_job.job
        self.collection = Collection(active_job, placement)

    async def advance(self) -> None:
        if self._job.phase == "collecting":
            await self.collection.advance()
        if self._job.phase == "releasing":
            await self._choose_fate()
        if self._job.phase == "settling":
            await self._settle()

    async def _choose_fate(self) -> None:
        """The machines are told before the job records their fate, as repeating that is safe."""
        job, machines = self._job, self._active.machines()
        if job.template is None:
            self._defer_cancels(machines)
            if job.on and job.run.was_sent and job.discards and machines:
                await self.collection.check_for_visits(machines[0])
            may_erase = job.spec.removes and (job.discards or not job.run.was_sent)
            if job.on and job.run.has_files and may_erase:
                await self._active.send_each(machines, "erase")
            job.collected.fate = "leave"
        elif any(map(is_in_use, machines)):
            job.collected.fate = "leave"
        elif any(each.observed.live_report and may_be_in_use(each) for each in machines):
            return  # The guard's next sample will show whether the use lasts.
        elif any(map(may_be_in_use, machines)):
            job.collected.fate = "leave"
        else:
            self._defer_cancels(machines)
            for handle in machines:
                self._release(handle)
            job.collected.fate = "stop"
        self._active.commit()
        for handle in machines if job.spec.node_count > 1 else ():
            if not handle.machine.removing:
                await _close_to_peers(handle)

    def _release(self, handle: MachineHandle) -> None:
        job, machine = self._job, handle.machine
        is_cut_off = job.run.was_sent and readiness_of(handle) != "ready"
        if machine.disposal or machine.removing:
            return
        if job.spec.keeps and job.run.was_sent:
            self._stop(handle)
        elif job.collected.has_problem or is_cut_off:
            park_when_unused(handle)
            self._stop(handle)
        elif machine.status.kept_files:
            keep_parked(handle)
        else:
            is_prompt = job.outcome == "succeeded" or job.spec.removes or not job.run.was_sent
            ask_disposal(handle, 0 if is_prompt else KEPT_AFTER_FAILURE_S)

    def _stop(self, handle: MachineHandle) -> None:
        if readiness_of(handle) != "at rest":
            intents.ask_stop(handle, StopReason("unneeded", f"job {self._job.id} has ended"))

    def _defer_cancels(self, machines: list[MachineHandle]) -> None:
        """Remembers to cancel on silent guards, which would restart the job at their next boot."""
        job, tables = self._job, self._active.job_services.tables
        silent = [(each.machine.id, job.key) for each in machines if not each.observed.live_report]
        if job.run.was_sent and silent:
            tables.save_pending_cancels(tables.pending_cancels() + silent)

    async def _settle(self) -> None:
        job, job_services = self._job, self._active.job_services
        present = list(filter(None, map(job_services.find, job.nodes + job.placing.dropped)))
        if job.template and (busy := next(filter(_is_being_dealt_with, present), None)):
            machine = busy.machine
            verb = "removing" if machine.removing else "stopping" if machine.stop else "checking"
            self._active.set_reason(f"{verb} its machine{'s' * (job.spec.node_count > 1)}")
            return
        brought = await self.collection.describe_brought()
        for handle in present if job.template else ():
            hand_over(handle)
        about = job.collected.about_output
        if problem := job.collected.output_problem:
            missed = "Not all of it was copied" if about else "Its output was not copied"
            about += [f"{missed}: {printable(problem).rstrip('.')[:500]}."]
        if job.collected.was_visited:
            why = "as someone else may have used its machine, or its folder holds older files"
            about += [f"--rm discarded nothing, {why}."]
        about += brought
        job.collected.about_machines = about_machines(job, present)
        job.cost = self._active.cost()
        verdict = f"job {job.id} {job.outcome}, for {dollars(job.cost)}."
        summary = " ".join([verdict, *what_is_left(job, job_services)])
        self._active.commit(Event("finished", summary))
        self._active.folder.clear()


def _is_being_dealt_with(handle: MachineHandle) -> bool:
    machine, disposal = handle.machine, handle.machine.disposal
    is_waiting = disposal is None or (disposal.has_stopped and disposal.wait_s > 0)
    return machine.removing or machine.stop is not None or not is_waiting


async def _close_to_peers(handle: MachineHandle) -> None:
    """Closes the firewall to the other nodes, whose addresses may pass to anyone's VM."""
    machine = handle.machine
    if machine.place and machine.instance:
        try:
            await handle.allow_peers([])
        except CloudError as error:
            handle.commit(Event("alert", f"it stays open to its peers' addresses: {error}"))
