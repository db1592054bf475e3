"""Says what has become of a settled job's files and machines."""

from gpud.jobs.active_job import JobServices
from gpud.jobs.model import Job
from gpud.jobs.transfers import destination_of, output_path, working_path
from gpud.machines.handle import MachineHandle
from gpud.machines.inventory_text import describe_files, fetch_command, how_to_fetch
from gpud.machines.model import Machine
from gpud.machines.rates import kept_per_month, parked_per_month
from gpud.util.durations import format_duration
from gpud.util.wording import printable


def what_is_left(job: Job, job_services: JobServices) -> list[str]:
    about_files = job.collected.about_data + job.collected.about_output
    if any(map(job_services.find, job.nodes)):
        return about_files + job.collected.about_machines
    if job.pool and job.collected.has_problem:  # Its files came home when the pool's machine went.
        folders = (
            job_services.reconciler.services.home.files / f"{x.name}-{x.id}" for x in job.nodes
        )
        about_files += [f"Its machine's files are in {x}." for x in folders if x.exists()]
    return about_files + ["Nothing of it is left in the cloud."] * bool(job.nodes)


def about_machines(job: Job, kept: list[MachineHandle]) -> list[str]:
    machines = [each.machine for each in kept]
    if not machines:
        return []
    lines = _about_files(job, machines[0]) + _how_to_fetch_output(job, machines)
    for machine in machines:
        if (files := machine.status.kept_files) and not job.on:
            lines += [f"Only {machine.name} has {describe_files(files)}."]
            lines += [how_to_fetch(machine.name, files)]
        if not (job.on or job.pool):
            lines.append(_about_disk(machine))
        elif job.pool and (files or job.collected.has_problem):
            lines.append(f"{machine.name} is kept in its pool: {_disk_cost(machine)}.")
    return lines


def _about_files(job: Job, machine: Machine) -> list[str]:
    name, lines = machine.name, []
    if problem := job.collected.files_problem:
        lines.append(f"{name} cannot be removed, as {printable(problem)[:600]}.")
    is_erased = job.discards if job.on else job.pool and not job.collected.has_problem
    if job.run.has_files and not (is_erased or machine.status.kept_files):
        lines.append(f"Its files are in {name}:{working_path(job)}.")
    return lines


def _how_to_fetch_output(job: Job, machines: list[Machine]) -> list[str]:
    missed = job.spec.outputs if job.collected.output_problem and job.run.has_files else ()
    nodes = {each.id for each in job.nodes}
    fetches = [
        fetch_command(each.name, output_path(job, output), destination_of(job, output, each))
        for each in machines
        if each.id in nodes
        for output in missed
    ]
    told = {"its output": fetches, "what its links lead to": job.collected.link_fetches}
    return [f"To fetch {what}: `{'; '.join(each)}`." for what, each in told.items() if each]


def _about_disk(machine: Machine) -> str:
    name, disposal = machine.name, machine.disposal
    if disposal:
        wait = format_duration(disposal.wait_s)
        return f"{name} is stopped, and is removed in {wait} unless you start it: `gpud up {name}`."
    if machine.wants_park or (machine.disk and machine.disk.is_parked):
        cost = f"at most ${parked_per_month(machine):.2f} a month"
        return f"{name} is kept, parked: its disk costs {cost} until `gpud rm {name}`."
    state = "running until it is idle, as it is in use" if machine.may_be_billing else "stopped"
    return f"{name} is kept, {state}: {_disk_cost(machine)}."


def _disk_cost(machine: Machine) -> str:
    return f"its disk costs ${kept_per_month(machine):.2f} a month until `gpud rm {machine.name}`"
