"""Saves scratch files to the persistent disk and puts them back, in a child of the guard."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
import time
from contextlib import contextmanager, suppress
from typing import Callable, Collection, Iterator

from gpud.vm.common.host import Host, Launch, read_json, write_file, write_json
from gpud.vm.common.scratch_files import MARKER, is_mounted
from gpud.vm.guard.scratch.backup_dir import (
    BACKUPS,
    MARKERS,
    RESTORED,
    earlier_folders,
    own_folder,
    restored_folders,
    stamps_file,
    tree_for,
    trees_in,
)
from gpud.vm.guard.scratch.tree_copy import Copier, bytes_in

# This much is left free, so that the system can boot and log someone in.
RESERVE_BYTES = 500_000_000
# A sandbox VM has no disk of its own, so the sandbox states its free room in this file.
STATED_ROOM = "/run/disk-free-bytes"
BYTES_PER_FILE = 30_000  # Making a file takes about as long as writing this much.
TRASH = "scratch-trash"


def bytes_short(host: Host, launch: Launch) -> int:
    """How much more room it takes to save the files."""
    trees = _trees_to_save(host, launch)
    copies = [*trees.values(), *(old for path in trees for old in _restored_trees(host, path))]
    saved = sum(bytes_in(tree) for tree in copies if os.path.isdir(tree))
    needed = sum(bytes_in(host.path(path)) for path in trees) - saved
    return max(needed - _free_bytes(host), 0) if needed > 0 else 0


def save(
    host: Host, launch: Launch, tell: Callable[[str], None], most_bytes: float | None = None
) -> None:
    """Saves scratch. `most_bytes` marks a last-moment save, which deletes nothing for room."""
    with _turn(host):
        folder = own_folder(host)
        is_first = not os.path.exists(folder)
        os.makedirs(host.lasting(BACKUPS), 0o700, exist_ok=True)
        os.makedirs(folder, exist_ok=True)
        try:
            trees = _trees_to_save(host, launch)
            for path, tree in trees.items():
                _save_tree(host, path, tree, tell, most_bytes and most_bytes / len(trees))
            if not earlier_folders(host):
                _mark(host, trees)
        except SystemExit:
            # The stop is cancelled, so the copy is dropped to free its room. After a restore it is
            # kept, as it may have replaced the files' only other copy.
            if is_first and not os.path.exists(host.run(RESTORED)):
                _discard(host, folder)
            raise


def restore(
    host: Host, launch: Launch, tell: Callable[[str], None], keeps_copy: bool = True
) -> None:
    """Puts saved files back, on the persistent disk if the path is no longer scratch."""
    with _turn(host):
        folders = earlier_folders(host)
        trees = [each for folder in folders for each in trees_in(folder).items()]
        for path, tree in trees:
            if not _is_marked(host, path):
                _restore_tree(host, path, tree, tell)
        scratch_paths = _trees_to_save(host, launch).keys() & {path for path, _ in trees}
        _mark(host, scratch_paths)
        write_file(host.run(RESTORED), b"", durable=False)
        # A save has run meanwhile without the files restored after it, so the old copies stay.
        if os.path.exists(own_folder(host)):
            return
        for path, tree in trees:
            if not (keeps_copy and path in scratch_paths):
                _discard_tree(host, tree)
        for latest in restored_folders(host)[:1]:
            os.rename(latest, own_folder(host))


def _save_tree(
    host: Host, path: str, tree: str, tell: Callable[[str], None], most_bytes: float | None
) -> None:
    """Saves one path. Old copies are deleted last if there is room, in case of a preemption."""
    source = host.path(path)
    os.makedirs(tree, exist_ok=True)
    _copy_access(source, tree)
    count = _counter(f"saving the files in {path}", source, tell)
    copier = Copier(host, source, tree, count, replaces=True)
    copier.source_stamps = read_json(stamps_file(tree)) or {}
    for _ in range(2):  # The second pass copies what changed during the first.
        sizes = copier.sizes_to_copy()
        fits = sum(sizes) <= _free_bytes(host)
        if most_bytes is not None:
            if not fits or sum(sizes) + len(sizes) * BYTES_PER_FILE > most_bytes:
                raise OSError("more has changed than there is time or room to save")
        elif not fits:
            for old in _restored_trees(host, path):
                _discard_tree(host, old)
            copier.prune(changed_too=True)
        copier.copy()
    copier.prune(changed_too=False)
    for old in _restored_trees(host, path):
        _discard_tree(host, old)
    _record_stamps(tree, copier.source_stamps)


def _restore_tree(host: Host, path: str, tree: str, tell: Callable[[str], None]) -> None:
    target = host.path(path)
    if not os.path.exists(target):
        os.makedirs(target)
        os.chmod(target, 0o1777)
    _copy_access(tree, target)
    count = _counter(f"putting back the files in {path}", tree, tell)
    copier = Copier(host, tree, target, count, replaces=False)
    copier.copy()
    _record_stamps(tree, copier.target_stamps)


def _copy_access(source: str, target: str) -> None:
    """Copies who may write to the top folder, as a new disk or a bare mount point is root's."""
    status = os.stat(source)
    with suppress(PermissionError):
        if status.st_mode & stat.S_IWOTH:
            os.chmod(target, stat.S_IMODE(status.st_mode))
        if status.st_uid:
            os.chown(target, status.st_uid, status.st_gid)


def _record_stamps(tree: str, stamps: dict[str, str]) -> None:
    """Saves the stamps if it can, and keeps the folder's time, by which backups are ordered."""
    folder = os.path.dirname(tree)
    before = os.stat(folder)
    with suppress(OSError):
        write_json(stamps_file(tree), stamps, durable=False)
    os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))


def _mark(host: Host, paths: Collection[str]) -> None:
    """Marks disks that have their files, so that a mere reboot does not restore old versions.

    The mark is an empty folder, whose change time no copy of it can have.
    """
    with suppress(OSError):  # With no marker, a reboot only puts the saved files beside others.
        for path in paths:
            with suppress(FileExistsError):
                os.mkdir(marker := host.path(f"{path}/{MARKER}"))
                os.chmod(marker, 0o755)  # A user's own copy of the disk must not fail on it.
        write_json(host.lasting(MARKERS), {path: _marker_time(host, path) for path in paths})


def _is_marked(host: Host, path: str) -> bool:
    try:
        return bool(read_json(host.lasting(MARKERS))[path] == _marker_time(host, path))
    except (OSError, KeyError, TypeError):
        return False


def _marker_time(host: Host, path: str) -> int:
    return os.lstat(host.path(f"{path}/{MARKER}")).st_ctime_ns


def _free_bytes(host: Host) -> int:
    free = shutil.disk_usage(host.lasting("")).free - RESERVE_BYTES
    if host.contained and isinstance(stated := read_json(host.path(STATED_ROOM)), int):
        return min(free, stated)
    return free


def _restored_trees(host: Host, path: str) -> list[str]:
    trees = (tree_for(folder, path) for folder in restored_folders(host))
    return [tree for tree in trees if os.path.isdir(tree)]


def _trees_to_save(host: Host, launch: Launch) -> dict[str, str]:
    paths = [path for path in launch.scratch_paths if is_mounted(host, path)]
    return {path: tree_for(own_folder(host), path) for path in paths}


@contextmanager
def _turn(host: Host) -> Iterator[None]:
    with open(host.run("scratch.lock"), "w") as lock:
        os.chmod(lock.name, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX)
        _empty_trash(host)
        yield


def _discard_tree(host: Host, tree: str) -> None:
    folder = os.path.dirname(tree)
    _discard(host, tree if len(trees_in(folder)) > 1 else folder)


def _discard(host: Host, folder: str) -> None:
    """Deletes a folder by moving it first, so that half of it is never taken for a copy."""
    os.makedirs(host.lasting(TRASH), 0o700, exist_ok=True)
    os.rename(folder, host.lasting(f"{TRASH}/{os.path.basename(folder)}"))
    _empty_trash(host)


def _empty_trash(host: Host) -> None:
    for folder, inner, _ in os.walk(host.lasting(TRASH)):
        for path in (f"{folder}/{name}" for name in inner):
            with suppress(OSError):  # The sandbox's user cannot empty a read-only folder.
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(host.lasting(TRASH), ignore_errors=True)


def _counter(doing: str, source: str, tell: Callable[[str], None]) -> Callable[[int], None]:
    tell(doing)
    total, done, told_at = bytes_in(source), 0, time.monotonic()

    def count(more: int) -> None:
        nonlocal done, told_at
        done += more
        if time.monotonic() - told_at >= 1:
            told_at = time.monotonic()
            tell(f"{doing} ({min(done, total) / 1e9:.1f} of {total / 1e9:.1f} GB)")

    return count
