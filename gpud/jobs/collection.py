"""Copies an ended job's outputs to their destinations, and downloads its other new files."""

from gpud.jobs.active_job import ActiveJob
from gpud.jobs.model import Transfer
from gpud.jobs.placement import Placement
from gpud.jobs.transfers import Output, check_output, destination_of, output_path, output_paths
from gpud.machines import other_files
from gpud.machines.handle import MachineHandle
from gpud.machines.links import is_being_reached
from gpud.machines.managed import is_in_use, readiness_of
from gpud.machines.other_files import TransferFailed
from gpud.remote.inventory_messages import Inventory
from gpud.util.wording import counted, some_names


class Collection:
    def __init__(self, active_job: ActiveJob, placement: Placement) -> None:
        self._active = active_job
        self._job = active_job.job
        self._placement = placement
        self._transfers = active_job.job_services.transfers
        self._home = active_job.services.home.files / f"job-{self._job.id}-{self._job.key}"

    async def advance(self) -> None:
        job, machines = self._job, self._active.machines()
        # This ends the other nodes of a failed job, and fetches every node's last log lines.
        if await self._active.cancel_on(machines) is None:
            if any(map(is_being_reached, machines)):
                self._active.set_reason("")
            return
        # A job that ended without ever running was refused by its guard, and has no files.
        was_refused = job.placing.may_wake and job.exit_code is None and not job.run.ran_s
        if (job.spec.outputs or job.lists_files) and job.run.was_sent and not was_refused:
            if not job.placing.may_wake:
                machines = [each for each in machines if readiness_of(each) == "ready"]
                if not machines or (len(machines) < len(job.nodes) and not job.spec.outputs):
                    self.give_up("its machine is stopped or gone")
                    return
            if job.placing.may_wake and not await self._placement.is_ready():
                return
            try:
                await self._collect(machines)
            except TransferFailed as error:
                if await self._active.has_failed_too_often():
                    self.give_up(str(error))
                return
        job.collected.is_done = True
        self._active.commit()

    def give_up(self, why: str) -> None:
        job = self._job
        job.placing.may_wake, job.collected.is_done = False, True
        job.collected.output_problem = why if job.spec.outputs and job.run.was_sent else None
        self._active.commit()

    async def check_for_visits(self, handle: MachineHandle) -> None:
        """Asks whether anyone else may have written to the job's folder. Silence counts as yes."""
        job = self._job
        answer = await handle.ask_inventory("check_job", paths=output_paths(job), job=job.key)
        job.collected.was_visited |= not answer or answer.was_visited or bool(answer.problem)

    async def describe_brought(self) -> list[str]:
        nodes = self._job.nodes if self._job.template else []
        folders = [self._home, *(self._home.with_name(f"{x.name}-{x.id}") for x in nodes)]
        return list(filter(None, [await other_files.describe_folder(each) for each in folders]))

    async def _collect(self, machines: list[MachineHandle]) -> None:
        """The listing comes first, so that whatever changes during the copies is listed again."""
        job = self._job
        outputs = job.spec.outputs
        self._active.set_reason("pulling its output" if outputs else "looking for its files")
        found = {x: [await check_output(job, each, x) for each in machines] for x in outputs}
        job.collected.has_output = all(any(x.files for x in each) for each in found.values())
        job.collected.is_output_partial = any(
            x.links or x.has_git for each in found.values() for x in each
        )
        down = some_names({x.name for x in job.nodes} - {x.machine.name for x in machines})
        job.collected.output_problem = f"{down} had stopped or gone" if down else None
        job.collected.files_problem = None
        inventories = [await self._gather(each) for each in machines]
        job.collected.about_output, job.collected.link_fetches = [], []
        for output, inspections in found.items():
            await self._pull(output, machines, inspections)
        if job.collected.output_problem:
            return
        for rank, (handle, inventory) in enumerate(zip(machines, inventories, strict=True)):
            if inventory and await self._bring_home(handle, inventory, rank):
                is_over = job.outcome == "succeeded" or job.spec.removes
                if job.pool and is_over and not is_in_use(handle):
                    await self._active.send(handle, "erase")

    async def _gather(self, handle: MachineHandle) -> Inventory | None:
        job = self._job
        if not job.lists_files or is_in_use(handle):
            return None
        try:
            inventory = await other_files.gather(handle, output_paths(job), job.key, job.discards)
        except TransferFailed as error:
            self._note_problem(handle, error)
            return None
        job.collected.was_visited |= inventory.was_visited
        return inventory

    async def _bring_home(self, handle: MachineHandle, inventory: Inventory, rank: int) -> bool:
        to = self._home / f"node-{rank}" if rank else self._home
        try:
            return await other_files.bring_home(handle, inventory, self._transfers.fetch, to)
        except TransferFailed as error:
            self._note_problem(handle, error)
            return False

    def _note_problem(self, handle: MachineHandle, error: TransferFailed) -> None:
        """A first failure is retried, as it may be a preemption that has not shown yet."""
        if not self._active.failures or readiness_of(handle) != "ready":
            raise error
        self._job.collected.files_problem = str(error)

    async def _pull(
        self, output: Transfer, machines: list[MachineHandle], inspections: list[Output]
    ) -> None:
        job, files, remarks = self._job, 0, []
        for handle, found in zip(machines, inspections, strict=True):
            to = destination_of(job, output, handle.machine)
            source = f"{handle.machine.name}:{output_path(job, output)}"
            if found.is_folder:
                pulled = await self._transfers.pull(job, self._active.folder, source, to, found)
                files += pulled.files
                remarks += pulled.remarks
            job.collected.output_problem = job.collected.output_problem or found.stray
            job.collected.link_fetches += found.link_fetches(handle.machine.name, to)
        about = job.collected.about_output
        if files:
            about += [f"Its output is in {output.here} ({counted(files, 'file')}, verified)."]
            about += remarks
        elif len(machines) == len(job.nodes) and not any(each.stray for each in inspections):
            about += [f"It wrote nothing to {output.there} in its working folder."]
        for found in inspections:
            about += found.remarks()
