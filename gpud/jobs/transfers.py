"""A job's files: the push, and the pull of its output."""

import asyncio
import hashlib
import itertools
import os
import shlex
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from gpud.errors import GpudError
from gpud.jobs import output_on_vm
from gpud.jobs.code import Code
from gpud.jobs.folder import JobFolder
from gpud.lifecycle.sync_command import NO_GIT_HOOKS, Synced
from gpud.lifecycle.tracked import Tracked
from gpud.store.jobs import Job, Transfer

ON_MACHINE = "gpud-jobs"
ROUNDS = 5  # of copying and comparing, for an output that others write to as well

RunSync = Callable[[str, str, Sequence[str]], Awaitable[Synced]]


class TransferFailed(GpudError):
    pass


class Pulled(Struct, frozen=True):
    files: int
    remarks: list[str]  # about files that were in the way
    stray: str | None  # what is still only on the machine


class _Output(Struct, frozen=True):
    is_folder: bool
    stray: str | None


class Transfers:
    def __init__(self, run_sync: RunSync, gpud_home: Path) -> None:
        self._run_sync = run_sync
        self.code = Code(run_sync, gpud_home)
        self._turns: dict[str, asyncio.Lock] = {}

    async def push(self, job: Job, folder: JobFolder, name: str) -> None:
        for each in job.data:
            # The copy is gpud's own, and is kept for the machine's next job.
            ends = each.here, f"{name}:{cached_path(each)}"
            synced = await self._run_sync(*ends, ["--no-ignore-files", "--delete"])
            _require(await self._run_sync(*ends, []) if synced.is_misuse else synced)  # one file
        if any(folder.code.iterdir()):
            flags = ["--no-ignore-files", "--ledgers", str(folder.ledgers)]
            await self._sync(str(folder.code), _working_folder(job, name), flags)

    async def pull(self, job: Job, folder: JobFolder, tracked: Tracked, to: str) -> Pulled:
        """Copies until a comparison of contents finds all the same. Overwrites nothing."""
        assert job.output
        found = await _look_over_output(job, tracked)
        if not found.is_folder:
            return Pulled(0, [], found.stray)
        source = output_of(job, tracked.machine.name)
        flags = ["--keep-changed", "--no-ignore-files", "--ledgers", str(folder.ledgers)]
        flags += NO_GIT_HOOKS
        remarks = []
        async with self._turns.setdefault(job.output.here, asyncio.Lock()):
            for round_ in range(ROUNDS):
                synced = await self._sync(source, to, flags + ["--checksum"] * (round_ > 0))
                if synced.skipped:
                    first = synced.skipped[0]
                    raise TransferFailed(f"{first.path} could not be copied: {first.reason}")
                if synced.conflicts and "://" in to:
                    to = f"{to.rstrip('/')}/job-{job.key}"
                    remarks.append(f"Other files had its names, so it is in {to}.")
                elif synced.conflicts:
                    remarks.append(_set_aside(job, Path(to), [x.path for x in synced.conflicts]))
                elif not synced.copied and (round_ or not synced.unchanged):
                    return Pulled(synced.unchanged, remarks, found.stray)
        raise TransferFailed("it kept changing while it was being compared")

    async def _sync(self, source: str, destination: str, flags: Sequence[str]) -> Synced:
        return _require(await self._run_sync(source, destination, flags))


def cached_path(data: Transfer) -> str:
    """From the machine's home. It ends in a name, as the source may be a single file."""
    digest = hashlib.sha256(os.fsencode(data.here)).hexdigest()[:16]
    return f"{ON_MACHINE}/data/{digest}/{os.path.basename(data.there)}"


def output_of(job: Job, name: str) -> str:
    assert job.output
    return f"{_working_folder(job, name)}/{job.output.there}"


async def _look_over_output(job: Job, tracked: Tracked) -> _Output:
    script = Path(output_on_vm.__file__).read_text()
    folder = output_of(job, "").removeprefix(":")
    command = shlex.join(["python3", "-I", "-c", script, folder, f"{ON_MACHINE}/data"])
    said = (tracked.link and await tracked.link.run(command)) or ""
    try:
        return msgspec.json.decode(said.strip().rpartition("\n")[2], type=_Output)
    except (msgspec.DecodeError, RecursionError):
        raise TransferFailed(f"it could not be looked over: {said[-200:] or 'no answer'}") from None


def _require(synced: Synced) -> Synced:
    if synced.problem:
        raise TransferFailed(synced.problem.removeprefix("Error: ").rstrip("."))
    return synced


def _working_folder(job: Job, name: str) -> str:
    return f"{name}:{ON_MACHINE}/{job.key}/work"


def _set_aside(job: Job, folder: Path, names: list[str]) -> str:
    for name in names:
        path = folder / name
        if not path.parent.resolve().is_relative_to(folder.resolve()):
            raise TransferFailed(f"{path} is in the way, behind a link")
        marks = (f".before-job-{job.id}" + f"-{n}" * (n > 1) for n in itertools.count(1))
        choices = (path.with_name(f"{path.stem}{mark}{path.suffix}") for mark in marks)
        try:
            aside = path.rename(next(each for each in choices if not os.path.lexists(each)))
        except OSError as error:
            raise TransferFailed(f"{path} is in the way: {error.strerror}") from None
    if len(names) == 1:
        return f"The {path.name} that was there is now {aside.name}."
    return f"{len(names)} files that were there have new names, such as {aside.name}."
