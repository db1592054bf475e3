"""Reads and writes a folder's files. No link in it is written through, or followed unasked."""

from __future__ import annotations

import errno
import os
import stat
import time
import zlib
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from gpud.vm.common.stamps import folders_in_memory, settle
from gpud.vm.sync.checkout import Checkouts, checkout_above
from gpud.vm.sync.entries import (
    CHUNK,
    CRC,
    FILE,
    LINK,
    MIB,
    SOURCE_CHANGED,
    Chunks,
    Conflict,
    End,
    Entry,
    Holes,
    Outcome,
    Problem,
    T,
    attempt,
    chunks_in,
    count_parts,
    is_safe_name,
)
from gpud.vm.sync.logins import login_in
from gpud.vm.sync.rules import IGNORE_FILES, Rules
from gpud.vm.sync.sparse import holes_in, write_sparsely
from gpud.vm.sync.temporary import Partial, unique_path
from gpud.vm.sync.threads import BatchLock
from gpud.vm.sync.versions import kept_path, kept_stems
from gpud.vm.sync.walk import Page, Walk, entry_of, stamp_of

MOST_GROWTH = MIB  # A batch's files may grow by this much between their listing and their reading.
_UMASK = os.umask(0o022)
os.umask(_UMASK)


class Top(NamedTuple):
    path: str
    entry: Entry | None
    marks: list[str]  # This lists which of .git and the ignore files the folder holds.
    is_link: bool = False  # If so, the other fields describe the link's target.
    # Names with these prefixes are on tmpfs, where a write may not move a stamp.
    in_memory: Sequence[str] = ()
    is_in_checkout: bool = False  # This is True if a folder above holds a .git.


class Tree(End):
    workers = read_workers = 2
    batch = 256

    def __init__(self, path: str) -> None:
        self._given = os.path.expanduser(path)
        self._top = os.path.realpath(self._given)
        self._batch_lock = BatchLock()

    def top(self) -> Top:
        is_link = os.path.islink(self._given.rstrip("/"))
        try:
            entry = entry_of("", self._top, os.stat(self._top))
        except FileNotFoundError:
            return Top(self._top, None, [], is_link)
        marks = [name for name in (".git", *IGNORE_FILES) if os.path.lexists(f"{self._top}/{name}")]
        in_memory = folders_in_memory(self._top)
        return Top(self._top, entry, marks, is_link, in_memory, bool(checkout_above(self._top)))

    def walk(self, folders: list[str], rules: list[Any]) -> Page:
        return Walk(self._top, Rules(*rules)).page_from(folders)

    def ignored_by_git(self, names: list[str], looks_above: bool) -> list[str]:
        return list(Checkouts(self._top, looks_above).ignored(names))

    def targets(self, links: Sequence[str]) -> list[Outcome[Top]]:
        """Describes the target of the link at each absolute path."""
        # This is cached by folder, as a data set may be a million links.
        in_memory: dict[str, list[str]] = {}

        def target(link: str) -> Top:
            path = os.path.realpath(link)
            if not os.path.isfile(path):
                return Tree(link).top()
            folder = os.path.dirname(path)
            if folder not in in_memory:
                in_memory[folder] = [each for each in folders_in_memory(folder) if not each]
            return Top(path, entry_of("", path, os.stat(path)), [], True, in_memory[folder])

        return [attempt(target, link) for link in links]

    def logins_in(self, entries: Sequence[Entry]) -> list[Outcome[str]]:
        return self._each(lambda entry, checked: login_in(self._source(entry, checked)), entries)

    def folding(self) -> tuple[bool, bool]:
        """Probes whether this file system ignores case, and whether it normalises Unicode."""
        folder = self._top
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        stem = unique_path(f"{folder}/probe")
        with open(f"{stem}a\u00e9", "x"):
            try:
                return os.path.exists(f"{stem}A\u00e9"), os.path.exists(f"{stem}ae\u0301")
            finally:
                os.unlink(f"{stem}a\u00e9")

    def digests(self, files: Sequence[tuple[Entry, int]]) -> list[Outcome[str]]:
        """Returns each file's MD5, or with a part size, the ETag of an S3 upload in such parts."""
        return [attempt(self._digest, entry, part_size) for entry, part_size in files]

    def make_folders(self, entries: Sequence[Entry]) -> list[Outcome[None]]:
        """Makes the top folder and then the entries, which must list parents first."""
        os.makedirs(self._top, exist_ok=True)
        return self._each(self._make_folder, entries)

    def read_files(self, entries: Sequence[Entry]) -> list[Outcome[tuple[Entry, bytes]]]:
        """A file that has changed since it was listed, as a log does, is read as it is now."""
        checked: set[str] = set()
        room = MOST_GROWTH

        def read(entry: Entry) -> Outcome[tuple[Entry, bytes]]:
            nonlocal room
            file = attempt(self._read_file, entry, checked, entry.size + room)
            room -= 0 if isinstance(file, Problem) else file[0].size - entry.size
            return file

        return self._batch_lock.each(read, entries)

    def write_files(self, files: Sequence[tuple[Entry, bytes]]) -> list[Outcome[str]]:
        checked: set[str] = set()
        return self._batch_lock.each(lambda file: attempt(self._write_file, *file, checked), files)

    def set_attributes(self, entries: Sequence[Entry]) -> list[Outcome[str]]:
        return self._each(self._set_attributes, entries)

    def set_aside(self, entries: Sequence[Entry], suffix: str) -> list[Outcome[str]]:
        """Gives each file a second name in its folder, and returns that name."""
        earlier = lru_cache(maxsize=None)(kept_stems)

        def set_aside(entry: Entry, checked: set[str]) -> str:
            path = self._path(entry.name, checked)
            kept, status = kept_path(path, suffix), os.lstat(path)
            # A sync whose copy then failed has kept this very file, which needs no third name.
            if status.st_nlink > 1:
                for other in earlier(path.rpartition("/")[0]).get(kept[: -len(suffix)], ()):
                    if os.path.samestat(status, os.lstat(other)):
                        os.rename(other, kept)
                        return os.path.basename(kept)
            return _link_or_rename(path, kept)

        return self._each(set_aside, entries)

    def delete(self, entries: Sequence[Entry]) -> list[Outcome[bool]]:
        return self._each(self._delete, entries)

    def read_range(self, entry: Entry, offset: int, length: int) -> bytes:
        return self._read(entry, self._source(entry, set()), offset, length)

    def holes(self, entry: Entry) -> Holes:
        with _opened(entry, self._source(entry, set())) as descriptor, suppress(OSError):
            return holes_in(descriptor, entry.size)
        return []  # This file system cannot tell, so every part is read.

    def begin(self, entry: Entry, holes: Holes) -> tuple[int, list[int]]:
        partial = self._partial(entry, makes_folders=True)
        if not entry.name:  # A single file has no listing that would show its old temporary files.
            partial.remove_other_versions()
        with _removed_on_error(partial):
            written = chunks_in(holes).union(partial.resume(entry.size))
            disk, missing = os.statvfs(partial.data), entry.size - len(written) * CHUNK
            if holes:  # The room that a sparse file needs is unknown, so it is not checked.
                partial.leave_holes(holes, entry.size)
            elif disk.f_blocks and disk.f_bavail * disk.f_frsize < missing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return CHUNK, list(written)

    def write_part(self, entry: Entry, index: int, chunks: Chunks) -> None:
        self.write_chunk(entry, index, list(chunks()))

    def write_chunk(self, entry: Entry, index: int, pieces: list[bytes]) -> None:
        partial = self._partial(entry)
        with _removed_on_error(partial):
            partial.write(index, pieces, entry.size)

    def finish(self, entry: Entry) -> str:
        partial = self._partial(entry)
        is_whole = os.path.getsize(partial.data) == entry.size
        try:
            if not is_whole or partial.count_written() != count_parts(entry.size, CHUNK):
                raise Problem("parts of it went missing at the destination")
            _stamp_on(partial.data, entry)
            return _take_name(partial.data, self._path(entry.name, set()), entry)
        finally:
            _remove(partial.data, partial.log)

    def _each(
        self, action: Callable[[Entry, set[str]], T], entries: Sequence[Entry]
    ) -> list[Outcome[T]]:
        checked: set[str] = set()
        return [attempt(action, entry, checked) for entry in entries]

    def _path(self, name: str, checked: set[str], makes_folders: bool = False) -> str:
        if not name:
            if makes_folders:
                os.makedirs(os.path.dirname(self._top), exist_ok=True)
            return self._top
        if not is_safe_name(name):
            raise Problem("its name leads outside the folder")
        folder = name.rpartition("/")[0]
        if folder and folder not in checked:
            if not stat.S_ISDIR(os.lstat(self._path(folder, checked)).st_mode):
                raise Problem(f"{folder} is a link or a file there, and not a folder")
            checked.add(folder)
        return f"{self._top}/{name}"

    def _source(self, entry: Entry, checked: set[str]) -> str:
        return entry.origin or self._path(entry.name, checked)

    def _partial(self, entry: Entry, makes_folders: bool = False) -> Partial:
        return Partial(self._path(entry.name, set(), makes_folders), entry.stamp)

    def _make_folder(self, entry: Entry, checked: set[str]) -> None:
        with suppress(FileExistsError):
            os.mkdir(self._path(entry.name, checked), (entry.mode or 0o777) & 0o777 | 0o700)

    def _read_file(self, entry: Entry, checked: set[str], most: int) -> tuple[Entry, bytes]:
        if entry.kind == LINK:
            return entry, b""
        path = self._source(entry, checked)
        try:
            return entry, self._read(entry, path, 0, entry.size)
        except Problem:
            now = entry_of(entry.name, path, os.lstat(path))._replace(replaces=entry.replaces)
            if now.kind != FILE or now.size > most:
                raise
            return now, self._read(now, path, 0, now.size)

    def _read(self, entry: Entry, path: str, offset: int, length: int) -> bytes:
        with _opened(entry, path) as descriptor:
            content = os.pread(descriptor, length, offset)
        if len(content) != length:
            raise Problem(SOURCE_CHANGED)
        return content

    def _digest(self, entry: Entry, part_size: int) -> str:
        from hashlib import md5

        if part_size == CRC:
            return str(zlib.crc32(self.read_range(entry, 0, entry.size)))
        path, step, parts = self._source(entry, set()), part_size or entry.size or 1, []
        for start in range(0, entry.size or 1, step):
            end, part = min(start + step, entry.size), md5()
            for offset in range(start, end, CHUNK):
                part.update(self._read(entry, path, offset, min(CHUNK, end - offset)))
            parts.append(part.digest())
        return f"{md5(b''.join(parts)).hexdigest()}-{len(parts)}" if part_size else parts[0].hex()

    def _write_file(self, entry: Entry, content: bytes, checked: set[str]) -> str:
        path = self._path(entry.name, checked, makes_folders=True)
        temporary = unique_path(path)
        try:
            if entry.kind == LINK:
                os.symlink(entry.detail, temporary)
                os.utime(temporary, ns=(time.time_ns(), entry.mtime_ns), follow_symlinks=False)
            else:
                descriptor = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
                try:
                    if not write_sparsely(descriptor, content, 0):
                        os.ftruncate(descriptor, len(content))
                    _stamp_on(descriptor, entry)
                finally:
                    os.close(descriptor)
            return _take_name(temporary, path, entry)
        except BaseException:
            _remove(temporary)
            raise

    def _set_attributes(self, entry: Entry, checked: set[str]) -> str:
        descriptor = os.open(self._path(entry.name, checked), os.O_RDONLY | os.O_NOFOLLOW)
        try:
            if stamp_of(os.fstat(descriptor)) != entry.replaces:
                raise Problem("it changed at the destination during the sync")
            _stamp_on(descriptor, entry)
            return stamp_of(os.fstat(descriptor))
        finally:
            os.close(descriptor)

    def _delete(self, entry: Entry, checked: set[str]) -> bool:
        try:
            path = self._path(entry.name, checked)
            if stat.S_ISDIR(os.lstat(path).st_mode):
                os.rmdir(path)
            else:
                _check_unchanged(path, entry)
                os.unlink(path)
        except FileNotFoundError:
            pass
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            return False
        return True


@contextmanager
def _opened(entry: Entry, path: str) -> Iterator[int]:
    """Opens the file, and raises after the block unless it is still the listed version."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        settle(descriptor, path, int(entry.stamp.rpartition(" ")[2]))
        yield descriptor
        if stamp_of(os.fstat(descriptor)) != entry.stamp:
            raise Problem(SOURCE_CHANGED)
    finally:
        os.close(descriptor)


@contextmanager
def _removed_on_error(partial: Partial) -> Iterator[None]:
    """Removes the partial file after an error, so that a full disk is not left full."""
    try:
        yield
    except OSError:
        _remove(partial.data, partial.log)
        raise


def _link_or_rename(path: str, kept: str) -> str:
    """With a hard link, the file keeps its own name too until its replacement is whole."""
    try:
        os.link(path, kept, follow_symlinks=False)
    except FileExistsError:
        raise
    except OSError:  # FAT has no links, and Linux allows none to another user's file.
        os.rename(path, kept)
    return os.path.basename(kept)


def _stamp_on(file: str | int, entry: Entry) -> None:
    with suppress(PermissionError):  # FAT and some network drives hold no permissions.
        os.chmod(file, 0o666 & ~_UMASK if entry.mode is None else entry.mode & 0o777)
    os.utime(file, ns=(time.time_ns(), entry.mtime_ns))


def _take_name(temporary: str, path: str, entry: Entry) -> str:
    written = os.lstat(temporary)
    _check_unchanged(path, entry)
    os.replace(temporary, path)
    named = os.lstat(path)
    # An edit made just after the rename must not be recorded as the copy's stamp.
    is_ours = (named.st_size, named.st_mtime_ns) == (written.st_size, written.st_mtime_ns)
    return stamp_of(named if is_ours else written)


def _check_unchanged(path: str, entry: Entry) -> None:
    if entry.replaces is not None:
        with suppress(FileNotFoundError):  # A file that is gone cannot be lost.
            stamp = stamp_of(os.lstat(path))
            if entry.replaces not in (stamp, without_change_time(stamp)):
                raise Conflict


def without_change_time(stamp: str) -> str:
    """Drops a stamp's ctime, which a sync itself moves when it links or replaces a hard link."""
    return stamp.rpartition(" ")[0]


def _remove(*paths: str) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)
