"""Copies a tree of files so that, whenever power goes, each file of the copy is whole or absent."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import subprocess
import time
from contextlib import suppress
from typing import Callable

from gpud.vm.common.holes import data_ranges
from gpud.vm.common.host import Host
from gpud.vm.common.scratch_files import STAGING, walk
from gpud.vm.common.stamps import folders_in_memory, settle

CHUNK_BYTES = 1 << 20
BLOCK_BYTES = 4096
BATCH_S = 10
BESIDE = ".gpud-saved"


def _is_alike(path: str, status: os.stat_result) -> bool:
    """Whether `path` is a folder like `status`, or a file with its mode, owner, size and time."""

    def essence(of: os.stat_result) -> tuple[int, ...]:
        if stat.S_ISDIR(of.st_mode):
            return ()
        return of.st_mode, of.st_uid, of.st_size, of.st_mtime_ns

    try:
        return essence(os.lstat(path)) == essence(status)
    except (FileNotFoundError, NotADirectoryError):
        return False


def bytes_in(top: str) -> int:
    """The room that a copy takes. Holes take none, and a file with several names takes it once."""
    total, linked = 0, set()
    for _, status in walk(top):
        if status.st_ino not in linked:
            total += _room_for(status)
            if status.st_nlink > 1:
                linked.add(status.st_ino)
    return total


class Copier:
    """Adds what the target lacks. Unless it `replaces`, a file whose name is taken goes beside.

    Size and time never show that a file has been copied. Its stamp does, or else its contents.
    """

    def __init__(
        self, host: Host, source: str, target: str, tell: Callable[[int], None], replaces: bool
    ) -> None:
        # These hold, by name, the stamp that each end had when the two were known to be the same.
        self.source_stamps: dict[str, str] = {}
        self.target_stamps: dict[str, str] = {}
        self._replaces = replaces
        self._host = host
        self._source = source
        self._target = target
        self._tell = tell  # This is given the number of bytes copied since its last call.
        self._has_stamps = "" not in folders_in_memory(os.path.realpath(source))
        self._staging = f"{target}/{STAGING}"
        self._batch: list[tuple[str, str, str, os.stat_result]] = []
        self._placed_at = time.monotonic()
        # This maps the inode of each hard-linked file to its copy.
        self._linked: dict[int, str] = {}

    def sizes_to_copy(self) -> list[int]:
        """The sizes of all files that may have changed, found without reading any."""
        walked = walk(self._source)
        return [_room_for(status) for name, status in walked if not self._is_known(name, status)]

    def prune(self, changed_too: bool) -> None:
        """Removes from the target what has gone from the source."""
        for name, _ in walk(self._target):
            place = f"{self._target}/{name}"
            try:
                status = os.lstat(f"{self._source}/{name}")
                is_wanted = not changed_too or self._is_copy(place, name, status)
            except (FileNotFoundError, NotADirectoryError):
                is_wanted = False
            if not is_wanted:
                _remove(place)
                self.source_stamps.pop(name, None)

    def copy(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        os.mkdir(self._staging, 0o700)
        places, folders, further_names = {"": self._target}, [], []
        self._linked = {}
        try:
            for name, status in walk(self._source):
                folder, base = os.path.split(name)
                place, is_there = self._place_for(f"{places[folder]}/{base}", name, status)
                if stat.S_ISDIR(status.st_mode):
                    os.makedirs(place, 0o700, exist_ok=True)
                    places[name] = place
                    folders.append((f"{self._source}/{name}", place, status))
                elif is_there:
                    self._note_link(place, status)
                elif status.st_ino in self._linked:
                    further_names.append((name, place, status))
                else:
                    self._stage(name, place, status)
            self._place_batch()
            for name, place, status in further_names:
                draft = f"{self._staging}/link"
                os.link(self._linked[status.st_ino], draft, follow_symlinks=False)
                self._give_name(draft, place, name, status)
                with suppress(FileNotFoundError):  # A rename onto the same file does nothing.
                    os.unlink(draft)
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)
        for source, place, status in reversed(folders):
            _copy_details(source, place, status)
        self._flush()

    def _place_for(self, wanted: str, name: str, status: os.stat_result) -> tuple[str, bool]:
        """Gives where the copy belongs, and whether it is there already."""
        while os.path.lexists(wanted):
            if self._is_copy(wanted, name, status):
                return wanted, True
            if self._replaces:
                if stat.S_ISDIR(status.st_mode) or stat.S_ISDIR(os.lstat(wanted).st_mode):
                    _remove(wanted)
                break
            wanted += BESIDE
        return wanted, False

    def _is_known(self, name: str, status: os.stat_result) -> bool:
        return self._has_stamps and self.source_stamps.get(name) == _stamp_of(status)

    def _is_copy(self, place: str, name: str, status: os.stat_result) -> bool:
        if not _is_alike(place, status):
            return False
        if stat.S_ISDIR(status.st_mode) or self._is_known(name, status):
            return True
        source = f"{self._source}/{name}"
        if not _has_same_contents(source, place, status):
            return False
        if self._replaces:  # Its group or its extended attributes may be what has changed.
            _copy_details(source, place, status)
        self.source_stamps[name] = _stamp_of(status)
        return True

    def _note_link(self, place: str, status: os.stat_result) -> None:
        if status.st_nlink > 1:
            self._linked[status.st_ino] = place

    def _stage(self, name: str, wanted: str, status: os.stat_result) -> None:
        source, draft = f"{self._source}/{name}", f"{self._staging}/{len(self._batch)}"
        try:
            if stat.S_ISREG(status.st_mode):
                copy_bytes(source, draft, status, self._tell)
            elif stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(source), draft)
            elif stat.S_ISFIFO(status.st_mode):
                os.mkfifo(draft)
            else:
                os.mknod(draft, status.st_mode, status.st_rdev)
        except FileNotFoundError:
            if os.path.lexists(source):
                raise
            return
        _copy_details(source, draft, status)
        self._note_link(wanted, status)
        self._batch.append((draft, wanted, name, status))
        if time.monotonic() - self._placed_at > BATCH_S:
            self._place_batch()

    def _place_batch(self) -> None:
        """A file gets its name only once it is on the disk. One flush serves many small files."""
        self._flush()
        for draft, wanted, name, status in self._batch:
            self._give_name(draft, wanted, name, status)
        self._batch, self._placed_at = [], time.monotonic()

    def _give_name(self, draft: str, place: str, name: str, status: os.stat_result) -> None:
        if not self._replaces:  # A program may have taken the name meanwhile.
            place, _ = self._place_for(place, name, status)
        os.rename(draft, place)
        self._note_link(place, status)
        self.source_stamps[name] = _stamp_of(status)
        if not self._replaces and place == f"{self._target}/{name}":
            with suppress(FileNotFoundError):
                placed = os.lstat(place)
                if placed.st_mtime_ns == status.st_mtime_ns:  # Nobody has written to it since.
                    self.target_stamps[name] = _stamp_of(placed)

    def _flush(self) -> None:
        if not self._host.contained and subprocess.call(["/bin/sync", "-f", self._target]):
            raise OSError(errno.EIO, "the disk could not be flushed")


def copy_bytes(
    source: str, draft: str, status: os.stat_result, tell: Callable[[int], object]
) -> None:
    """Copies a file's contents, and keeps its holes."""
    with open(source, "rb", buffering=0) as reader, open(draft, "wb") as writer:
        settle(reader.fileno(), source, status.st_ctime_ns)
        size = os.fstat(reader.fileno()).st_size
        for start, end in data_ranges(reader.fileno(), size):
            writer.seek(start)
            for offset in range(start, end, CHUNK_BYTES):
                chunk = os.pread(reader.fileno(), min(CHUNK_BYTES, end - offset), offset)
                tell(writer.write(chunk))
        writer.truncate(size)


def _remove(path: str) -> None:
    (shutil.rmtree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)


def _stamp_of(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _room_for(status: os.stat_result) -> int:
    return max(status.st_blocks * 512, BLOCK_BYTES)


def _has_same_contents(source: str, copy: str, status: os.stat_result) -> bool:
    try:
        if not stat.S_ISREG(status.st_mode):
            return not stat.S_ISLNK(status.st_mode) or os.readlink(source) == os.readlink(copy)
        with open(source, "rb", buffering=0) as first, open(copy, "rb", buffering=0) as second:
            ours, theirs = first.fileno(), second.fileno()
            settle(ours, source, status.st_ctime_ns)
            ranges = {*data_ranges(ours, status.st_size), *data_ranges(theirs, status.st_size)}
            return all(
                os.pread(ours, CHUNK_BYTES, at) == os.pread(theirs, CHUNK_BYTES, at)
                for start, end in sorted(ranges)
                for at in range(start, end, CHUNK_BYTES)
            )
    except FileNotFoundError:
        return False


def _copy_details(source: str, copy: str, status: os.stat_result) -> None:
    with suppress(PermissionError):  # In the sandbox, one user owns everything.
        os.lchown(copy, status.st_uid, status.st_gid)
    with suppress(FileNotFoundError):
        shutil.copystat(source, copy, follow_symlinks=False)
    # The copy gets the source's time from before copying, so that a change during it shows.
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
