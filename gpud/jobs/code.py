"""Chooses which files of a job's folder the job gets, and copies them as they are now."""

import asyncio
import os
import re
import shutil
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from gpud.errors import GpudError, UsageError
from gpud.jobs.folder import JobFolder
from gpud.jobs.uv_workspace import refuse_lone_member
from gpud.lifecycle.sync_command import Synced
from gpud.store.jobs import Job

LARGEST_FOLDER_BYTES = 1 << 30
MOST_FILES = 50_000
_NOWHERE = "/nonexistent/gpud"
_NEVER_SENT = (".aws/", ".azure/", ".ssh/", "**/.config/gcloud/", "__pycache__/")
_GPUDS_OWN = (
    *("/keys/", "/jobs/", "/sandbox/", "/sync/", "/state.db*", "/daemon.*", "/startup.log"),
    *("/config.toml", "/computer.json", "/ssh_config"),
)


class Code:
    def __init__(
        self, run_sync: Callable[[str, str, Sequence[str]], Awaitable[Synced]], gpud_home: Path
    ) -> None:
        self._run_sync = run_sync
        self._gpud_home = gpud_home

    async def list_folder(self, job: Job, folder: str) -> Synced:
        """`copied` names what the job gets. Only a dry run, as gpud's home may be in the folder."""
        if not job.docker:
            refuse_lone_member(Path(folder).resolve())
        flags = ["--ignore-files", "--dry-run"]
        for pattern in self._left_out(job, Path(folder).resolve()):
            flags += ["--exclude", pattern]
        found = await self._run_sync(folder, _NOWHERE, flags)
        if found.problem:
            raise GpudError(found.problem.removeprefix("Error: ").rstrip("."))
        if found.bytes > LARGEST_FOLDER_BYTES or len(found.copied) > MOST_FILES:
            raise UsageError(
                f"{folder} holds {describe_size(found)}, and a job's folder may have 1 GiB in "
                f"{MOST_FILES:,} files. Give large parts with --data, or list them in .gpudignore."
            )
        return found

    async def copy_folder(self, job: Job, folder: str, to: JobFolder) -> None:
        copy = partial(_copy, Path(folder), (await self.list_folder(job, folder)).copied, to.code)
        try:
            await asyncio.get_running_loop().run_in_executor(None, copy)
        except OSError as error:
            raise GpudError(f"The folder could not be copied: {error}.") from None

    def _left_out(self, job: Job, source: Path) -> list[str]:
        own = [*job.data, *job.outputs]
        paths = [Path(each.here).resolve() for each in own if "://" not in each.here]
        paths += [self._gpud_home, *(each.parent for each in source.glob("*/pyvenv.cfg"))]
        inside = [each.relative_to(source) for each in paths if source in each.parents]
        for there in (Path(each.there) for each in own if each.there != "."):
            inside += [there, *(each for each in there.parents if (source / each).is_symlink())]
        patterns = [*_NEVER_SENT, *map(_anchored, inside)]
        if source == self._gpud_home:
            patterns += _GPUDS_OWN
        if (home := Path.home().resolve()).is_relative_to(source):  # where logins are kept
            patterns.append(f"{_anchored(home.relative_to(source))}/.*".replace("/./", "/"))
        return patterns


def _anchored(path: Path) -> str:
    return "/" + re.sub(r"([][*?\\ ])", r"\\\1", str(path))


def describe_size(found: Synced) -> str:
    return (
        f"{len(found.copied):,} file{'s' * (len(found.copied) != 1)}, {found.bytes / 1e6:,.1f} MB"
    )


def _copy(folder: Path, names: list[str], to: Path) -> None:
    for parent in {Path(), *(Path(name).parent for name in names)}:
        (to / parent).mkdir(parents=True, exist_ok=True)
        for each in (folder / parent).iterdir():
            if each.is_dir() and not each.is_symlink() and _is_empty(each):
                (to / parent / each.name).mkdir(exist_ok=True)
    for name in names:
        shutil.copy2(folder / name, to / name, follow_symlinks=False)


def _is_empty(folder: Path) -> bool:
    return os.access(folder, os.R_OK) and not any(folder.iterdir())
