"""Pushes a job's code and data, and pulls and verifies its outputs."""

import asyncio
import hashlib
import itertools
import os
import shlex
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from gpud.jobs.folder import JobFolder
from gpud.jobs.model import Job, Transfer
from gpud.machines.handle import MachineHandle
from gpud.machines.inventory_text import fetch_command
from gpud.machines.model import Machine
from gpud.machines.other_files import DATA_ON_MACHINE, TransferFailed
from gpud.machines.sync_process import left_out
from gpud.sync.model import Options, Report
from gpud.util.wording import printable, some_names
from gpud.vm.jobs import output_check

ON_MACHINE = "gpud-jobs"
ROUNDS = 5  # An output is copied and compared at most this often, as others may write to it too.
_PUSH_DATA = Options(ignore_files=False, follow_links=True, delete=True, only_copies=True)
_PULL = Options(ignore_files=False, follow_links=False, flush=True, skips_git=True)

RunSync = Callable[[Mapping[str, str] | None, str, str, Options], Awaitable[Report]]


class Pulled(Struct, frozen=True):
    files: int
    remarks: list[str]  # These describe the files that were in the way.


class Output(Struct, frozen=True):
    """An output folder, as its machine describes it."""

    is_folder: bool
    stray: str | None = None  # This says why the folder cannot be pulled.
    files: int = 0
    links: list[tuple[str, str]] = []  # These lead to large folders elsewhere on the machine.
    broken_links: list[str] = []
    has_git: bool = False

    def remarks(self) -> list[str]:
        said = ["A .git in it is left out, as git here would run what it holds."] * self.has_git
        said += [printable(f"{x} in it is a link that leads nowhere.") for x in self.broken_links]
        return said + [printable(f"{x} in it is only a link, to {to}.") for x, to in self.links]

    def link_fetches(self, machine: str, here: str) -> list[str]:
        return [printable(fetch_command(machine, to, f"{here}/{x}.files")) for x, to in self.links]


class Transfers:
    def __init__(self, run_sync: RunSync) -> None:
        self._run_sync = run_sync
        self._locks: dict[str, asyncio.Lock] = {}

    async def push(self, job: Job, folder: JobFolder, name: str) -> list[str]:
        """Returns remarks on the data files that were left out or set aside."""
        remarks = []
        for each in job.spec.data:
            # The copy is kept for the machine's next job, along with what a job has added to it.
            ends = each.here, f"{name}:{cached_path(each)}"
            synced = _require(await self._run_sync(job.spec.sync_login, *ends, _PUSH_DATA))
            remarks += [f"Its copy of {each.here} lacks {x}" for x in left_out(synced)]
            if kept := some_names(synced.kept.values()):
                remarks.append(f"What was edited in its copy of {each.here} is kept as {kept}")
        if any(folder.code.iterdir()):
            options = Options(ignore_files=False, follow_links=False, ledgers=str(folder.ledgers))
            await self._sync(str(folder.code), f"{name}:{working_path(job)}", options)
        return [printable(f"{each}.") for each in remarks]

    async def pull(
        self, job: Job, folder: JobFolder, source: str, to: str, found: Output
    ) -> Pulled:
        """Copies until the contents on both sides are the same. It overwrites nothing."""
        options = _PULL._replace(keep_changed=True, ledgers=str(folder.ledgers))
        remarks = []
        async with self._locks.setdefault(to, asyncio.Lock()):
            for round_ in range(ROUNDS):
                options = options._replace(checksum=round_ > 0)
                synced = await self._run_sync(job.spec.sync_login, source, to, options)
                if synced.clashes and "://" not in to:
                    remarks.append(_set_aside(job, Path(to), sorted(synced.clashes)))
                    continue
                if missed := _require(synced).missed:
                    name, reason = missed[0], synced.skipped[missed[0]]
                    raise TransferFailed(f"{synced.path(name)} could not be copied: {reason}")
                if synced.conflicts and "://" in to:
                    to = f"{to.rstrip('/')}/job-{job.key}"
                    remarks.append(f"Other files had its names, so it is in {to}.")
                elif synced.conflicts:
                    remarks.append(_set_aside(job, Path(to), sorted(synced.conflicts)))
                elif not synced.copied and (round_ or not synced.unchanged):
                    _require_all(synced, found.files)
                    return Pulled(synced.unchanged, remarks)
        raise TransferFailed("it kept changing while it was being compared")

    async def fetch(self, source: str, to: Path, count: int) -> None:
        """Copies a folder of `count` files, which nothing is writing to, and verifies the copy."""
        with tempfile.TemporaryDirectory() as ledgers:
            options = _PULL._replace(ledgers=ledgers)
            await self._sync(source, str(to), options)
            _require_all(await self._sync(source, str(to), options._replace(checksum=True)), count)

    async def _sync(self, source: str, destination: str, options: Options) -> Report:
        return _require(await self._run_sync({}, source, destination, options))


def cached_path(data: Transfer) -> str:
    """The path is relative to the machine's home, and ends in a name, as data may be one file."""
    digest = hashlib.sha256(os.fsencode(data.here)).hexdigest()[:16]
    return f"{DATA_ON_MACHINE}/{digest}/{os.path.basename(data.there)}"


def working_path(job: Job) -> str:
    return f"{ON_MACHINE}/{job.key}/work"


def output_path(job: Job, output: Transfer) -> str:
    return f"{working_path(job)}/{output.there}"


def destination_of(job: Job, output: Transfer, machine: Machine) -> str:
    rank = job.rank_of(machine)
    return output.here.rstrip("/") + f"/node-{rank}" * (rank > 0)


def output_paths(job: Job) -> tuple[str, ...]:
    return tuple(output_path(job, each) for each in job.spec.outputs)


async def check_output(job: Job, handle: MachineHandle, output: Transfer) -> Output:
    script = Path(output_check.__file__).read_text()
    folder = output_path(job, output)
    command = shlex.join(["python3", "-I", "-c", script, folder, DATA_ON_MACHINE])
    said = (handle.link and await handle.link.run(command)) or ""
    try:
        return msgspec.json.decode(said.strip().rpartition("\n")[2], type=Output)
    except (msgspec.DecodeError, RecursionError):
        raise TransferFailed(f"it could not be looked over: {said[-200:] or 'no answer'}") from None


def _require(synced: Report) -> Report:
    if synced.problem:
        raise TransferFailed(synced.problem.rstrip("."))
    return synced


def _require_all(compared: Report, count: int) -> None:
    """The machine has counted its files by itself, so no rule of the sync can hide one."""
    if compared.unchanged < count:
        raise TransferFailed(f"only {compared.unchanged:,} of {count:,} files were copied")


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
