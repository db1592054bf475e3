"""The steps that push a machine's files after a start, and pull its results before a stop."""

import asyncio
import math
from pathlib import Path

from gpud.errors import GpudError
from gpud.machines import evidence
from gpud.machines.handle import MachineHandle
from gpud.machines.links import is_being_reached
from gpud.machines.model import Event, Machine
from gpud.machines.observed import Step
from gpud.machines.sync_process import left_out, run_sync
from gpud.policy.transfers import link_in_project, split_transfer
from gpud.runtime.record_loop import poll
from gpud.sync.model import Options, Report
from gpud.util.wording import some_names
from gpud.vm.sync.versions import kept_path, steady_suffix

LAST_PULL_S = 100  # A client waits 120 seconds for its answer.


async def push(handle: MachineHandle) -> None:
    await evidence.set_baseline(handle)  # The push logs in, which marks the machine as used.
    name = handle.machine.name
    pairs = map(split_transfer, handle.machine.spec.policy.push)
    if _is_done(handle, Step.PUSH, [(here, f"{name}:{there}") for here, there in pairs]):
        handle.observed.has_pushed = True


async def pull(handle: MachineHandle) -> None:
    if _is_done(handle, Step.PULL, _pulls(handle.machine)):
        handle.observed.pulled_at, handle.machine.status.has_missed_pull = handle.clock(), False


async def pull_before_removal(handle: MachineHandle) -> None:
    """Raises if the last pull fails, cannot be made or was missed."""
    machine, observed, problems = handle.machine, handle.observed, list[str]()
    if machine.removing or not machine.status.used:
        return
    try:
        async with asyncio.timeout(LAST_PULL_S):
            await poll(lambda: not (is_being_reached(handle) or handle.transfer), math.inf, 0.1)
            if machine.stop:  # A stop makes its own pull, and then lets nobody log in.
                problems += observed.transfer_problems
            elif observed.live_report:
                handle.commit(*await _transfer(handle, _pulls(machine), problems))
            elif machine.is_running:
                problems.append("It cannot be reached, and is still billing.")
            elif machine.awaits_pull:
                problems.append(f"`gpud up {machine.name}` and then `gpud rm` fetches them.")
    except TimeoutError:
        problems.append(f"They need more time, which `gpud stop {machine.name}` gives them.")
    if problems:
        why = problems[0].rstrip(".")
        raise GpudError(
            f"{machine.name} is not removed, as results may be only on it. {why}.",
            f"To remove it without them, first run `gpud set {machine.name} --pull off`.",
        )


def _pulls(machine: Machine) -> list[tuple[str, str]]:
    pairs = map(split_transfer, machine.spec.policy.pull)
    return [(f"{machine.name}:{there}", here) for there, here in pairs]


def _is_done(handle: MachineHandle, step: Step, pairs: list[tuple[str, str]]) -> bool:
    """The transfer is a task of its own, so that the machine is still watched meanwhile."""
    if handle.transfer is None:
        handle.observed.transfer_problems = problems = list[str]()
        handle.transfer = asyncio.create_task(_transfer(handle, pairs, problems))
        handle.transfer.add_done_callback(lambda _: _come_back(handle))
        handle.observed.transferring = step
    if not handle.transfer.done() or handle.observed.transferring is not step:
        handle.pause(step, 60)
        return False
    transfer, handle.transfer, handle.observed.transferring = handle.transfer, None, None
    if error := transfer.exception():  # The start or the stop goes on, as after any failed sync.
        handle.observed.transfer_problems.append(repr(error))
        handle.commit(Event("alert", f"the sync could not be run: {error!r}"))
    else:
        handle.commit(*transfer.result())
    return True


def _come_back(handle: MachineHandle) -> None:
    for each in (Step.PUSH, Step.PULL):
        handle.pause(each, 0)
    handle.wake_up.set()


async def _transfer(
    handle: MachineHandle, pairs: list[tuple[str, str]], problems: list[str]
) -> list[Event]:
    """Adds to `problems` why anything was not copied."""
    events = []
    for source, destination in pairs:
        is_pull = source.startswith(f"{handle.machine.name}:")
        # Paths in the settings are trusted, but a machine's own may come from a gpud.toml.
        is_own = ("pull" if is_pull else "push") in handle.machine.spec.own_policy
        if is_own and (link := link_in_project(destination if is_pull else source)):
            why = f"{link} is now a link. If you trust it, give the path again with `gpud set`"
            events.append(Event("alert", f"{source} was not synced to {destination}, as {why}"))
            problems.append(f"{why}.")
            continue
        options = Options(
            keep_changed=True,
            skips_git=is_pull,
            links_within=_project_of(source) if is_own and not is_pull else None,
        )
        login = handle.services.accounts.login_for_syncs(handle.machine.spec.sync_login)
        synced = await run_sync(login, source, destination, options)
        what = f"{source} to {destination}"
        events += _outcome(what, synced)
        missed = some_names(map(synced.path, synced.missed + synced.ignored))
        if synced.problem or missed:
            problems.append(synced.problem or f"The pull left out {missed}")
        if not synced.conflicts:
            continue
        named = some_names(map(synced.path, synced.conflicts))
        told = f"the sync of {what} left the destination's own {named} in place."
        if is_pull:  # The machine's versions would otherwise go with its disk.
            beside = _place_beside(handle.machine, synced)
            options = options._replace(keep_changed=False, only=tuple(synced.conflicts))
            if problem := (await run_sync(login, source, beside, options)).problem:
                told += f" What {handle.machine.name} has instead could not be fetched: {problem}"
                problems.append(problem)
            else:
                told += f" What {handle.machine.name} has instead is in {beside}."
        events.append(Event("alert", told))
    return events


def _place_beside(machine: Machine, synced: Report) -> str:
    """Where a pull puts the files whose names the destination's own versions hold."""
    path = synced.destination.rstrip("/") + f"/from-{machine.name}" * (not synced.file_name)
    return kept_path(path, steady_suffix(machine.created_at, machine.id))


def _project_of(source: str) -> str | None:
    """Returns the nearest folder whose gpud.toml may have asked for the push."""
    folders = () if "://" in source else (Path(source), *Path(source).parents)
    return next((str(each.resolve()) for each in folders if (each / "gpud.toml").exists()), None)


def _outcome(what: str, synced: Report) -> list[Event]:
    events = []
    if synced.problem:
        events.append(Event("alert", f"the sync of {what} failed: {synced.problem}"))
    if synced.copied:
        events.append(Event("sync", f"synced {what}: {len(synced.copied)} files"))
    events += [Event("sync", f"the sync of {what} left out {each}") for each in left_out(synced)]
    return events
