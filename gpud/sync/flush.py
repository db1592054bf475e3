"""Puts a finished copy on this computer's disk, so that its source can be deleted."""

import errno
import fcntl
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from gpud.vm.sync.entries import FILE, FOLDER, Entry, Problem, attempt
from gpud.vm.sync.threads import in_parallel

_WORKERS = 16  # A file system commits the flushes that wait side by side in one write.


def flush(top: str, entries: Collection[Entry]) -> dict[str, str]:
    """Flushes the entries and every folder that leads to them. Returns the failures by name."""
    files = [entry.name for entry in entries if entry.kind == FILE]
    folders = {"", *(entry.name for entry in entries if entry.kind == FOLDER)} - set(files)
    failed = _failures(_flush_file, top, files) | _failures(_flush_folder, top, list(folders))
    if isinstance(outcome := attempt(_flush_parents, Path(top)), Problem):
        failed[""] = outcome
    return {name: f"it could not be flushed to the disk: {why}" for name, why in failed.items()}


def _failures(action: Callable[[Path], None], top: str, names: list[str]) -> dict[str, Problem]:
    outcomes = in_parallel(lambda name: attempt(action, Path(top, name)), names, _WORKERS)
    return {name: problem for name, problem in zip(names, outcomes, strict=True) if problem}


def _flush_file(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _flush_folder(path: Path) -> None:
    """A filter may have left the folder out, and some network drives cannot flush one."""
    try:
        _flush_file(path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EINVAL, errno.ENOTSUP):
            raise


def _flush_parents(top: Path) -> None:
    for parent in top.parents:
        if os.access(parent, os.R_OK | os.W_OK):  # The sync can have added a name only to these.
            _flush_folder(parent)
    # On macOS, fsync leaves the data in the drive's cache. A network drive refuses this call.
    if empty_cache := getattr(fcntl, "F_FULLFSYNC", None):
        descriptor = os.open(top, os.O_RDONLY)
        with suppress(OSError):
            fcntl.fcntl(descriptor, empty_cache)
        os.close(descriptor)
