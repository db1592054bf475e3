"""The files that one process reads and writes, as far as Linux's /proc shows them."""

from __future__ import annotations

import os
import re
import stat
import time
from contextlib import suppress
from itertools import islice
from typing import Iterator, NamedTuple

from gpud.vm.common.host import read_text
from gpud.vm.guard.activity.sockets import read_link
from gpud.vm.processes.process import Process

MOST_FILES = 64
MOST_DESCRIPTORS = 256
MOST_READ_BYTES = 16384
OPENING_BYTES = 256
# A file may grow by this much between reading a process's counters and checking the file.
LATE_BYTES = 400
MOST_MISMATCHES = 3
MOST_SEARCHED_ENTRIES = 1500
MOST_ENTRIES_OF_A_FOLDER = 300
DEEPEST_SEARCH = 2
# A stat on these file systems can hang, or cost a request to a bucket.
_REMOTE = re.compile(r"^\S+ (\S+) (?:fuse\.|fuse |nfs|cifs|smb|lustre|ceph|9p|autofs)", re.M)


class Change(NamedTuple):
    path: str
    size: int  # This many bytes were written, or 0 if that is unknown.
    text: bytes | None  # This is None if the change is too large, or is inside a large file.


class _Mark(NamedTuple):
    size: int
    modified_ns: int
    # The first bytes tell a rewritten file from one that was appended to.
    opening: bytes | None = b""
    unfinished: bytes = b""  # This is the start of a line that a buffer cut in two.


class Searches:
    """Allows one folder search in each sample, which bounds the guard's cost."""

    is_spent = False

    def take(self) -> bool:
        was_spent, self.is_spent = self.is_spent, True
        return not was_spent


class ProcessFiles:
    def __init__(self, process: Process, searches: Searches) -> None:
        self._searches = searches
        self._proc = f"/proc/{process.pid}"
        self._words = process.words
        self._marks: dict[str, _Mark] = {}
        self._reopened: dict[str, int] = {}  # The process closes these files after each write.
        self._misses = 0
        self._positions: dict[str, int] = {}
        self._out_of_bounds: tuple[str, ...] = ()
        self.outputs: list[str] = []  # These files are open for writing.
        self._inputs: dict[str, str] = {}

    def list_open(self) -> None:
        """Refreshes the list of open files, on which the other methods rely."""
        remote = _REMOTE.findall(read_text(f"{self._proc}/mounts"))
        places = ("/proc", "/sys", "/dev", *(each.replace(r"\040", " ") for each in remote))
        self._out_of_bounds = tuple(f"{place}/" for place in places)
        self.outputs, self._inputs = [], {}
        with suppress(OSError):
            for descriptor in os.listdir(f"{self._proc}/fd")[:MOST_DESCRIPTORS]:
                link = f"{self._proc}/fd/{descriptor}"
                with suppress(OSError):
                    if self._may_look(path := read_link(link)) and os.path.isfile(link):
                        # The link's mode shows whether the file is open for writing.
                        if os.lstat(link).st_mode & stat.S_IWUSR:
                            self.outputs.append(path)
                        else:
                            self._inputs[path] = descriptor

    def has_read_on(self, span_s: float) -> bool:
        """Whether the process has read further in a file, other than a log that it follows."""
        before, self._positions = self._positions, {}
        for path, descriptor in self._inputs.items():
            position = re.match(r"pos:\s*(\d+)", read_text(f"{self._proc}/fdinfo/{descriptor}"))
            status = self._status(path)
            if position and status and not _is_fresh(status, span_s):
                self._positions[path] = int(position[1])
        return any(position > before.get(path, 0) for path, position in self._positions.items())

    def changes(self, written: int, has_stored: bool, span_s: float) -> list[Change]:
        """Finds the files that got the bytes which the process wrote, but no pipe or terminal."""
        own = list(dict.fromkeys([*self.outputs, *self._reopened]))
        # A log may be shared, so growth beyond what this process wrote is another's.
        changes = self._changes_in(own, written, written + LATE_BYTES)
        rest = written - sum(change.size for change in changes)
        self._review_reopened(changes, is_exact=rest == 0)
        if rest <= 0:
            return changes
        others = self._changes_in([path for path in self._marks if path not in own], rest, rest)
        if not any(change.size == rest for change in others) and self._is_search_due(has_stored):
            others += self._changes_in(self._search(span_s), rest, rest)
        if exact := next((change for change in others if change.size == rest), None):
            self._reopened[exact.path] = MOST_MISMATCHES
            return [*changes, exact]
        # Without a match in size, a nearby file counts only if this process wrote to a disk.
        near = [change for change in others if not change.path.startswith("/var/")]
        return changes + near if has_stored else changes

    def _changes_in(self, paths: list[str], written: int, most: int) -> list[Change]:
        changes = [self._change(path, written) for path in paths]
        return [change for change in changes if change and change.size <= most]

    def _review_reopened(self, changes: list[Change], is_exact: bool) -> None:
        """Forgets a reopened file whose size keeps failing to match what was written."""
        for path in self._reopened.keys() & {change.path for change in changes}:
            self._reopened[path] = MOST_MISMATCHES if is_exact else self._reopened[path] - 1
        self._reopened = {
            path: left for path, left in self._reopened.items() if left and path in self._marks
        }

    def _is_search_due(self, has_stored: bool) -> bool:
        """Output to a terminal is never found, so searches grow rarer until a disk is written."""
        misses = self._misses + 1
        is_due = has_stored or misses in (1, 2, 4, 8, 16) or misses % 32 == 0
        if is_due and not self._searches.take():
            return False
        self._misses = misses
        return is_due

    def _search(self, span_s: float) -> list[str]:
        """Looks near the program for files that it opened and closed between two samples."""
        fresh = (
            path
            for path, status in islice(self._files_nearby(), MOST_SEARCHED_ENTRIES)
            if path not in self._marks and _is_fresh(status, span_s)
        )
        return list(dict.fromkeys(islice(fresh, MOST_FILES // 2)))

    def _change(self, path: str, written: int) -> Change | None:
        status, mark = self._status(path), self._marks.pop(path, None)
        if status is None:
            return None
        size = status.st_size
        if mark and (mark.size, mark.modified_ns) == (size, status.st_mtime_ns):
            self._marks[path] = mark
            return None
        opening = self._read(path, 0, OPENING_BYTES)
        self._marks[path] = latest = _Mark(size, status.st_mtime_ns, opening)
        if len(self._marks) > MOST_FILES:
            del self._marks[next(iter(self._marks))]
        if mark is None:
            mark = _Mark(0, 0)
            if not 0 < size <= written:
                return None  # The first look at a file cannot tell which part is new.
        is_added_to = size > mark.size and (opening or b"").startswith(mark.opening or b"")
        start, unfinished = (mark.size, mark.unfinished) if is_added_to else (0, b"")
        if size - start > MOST_READ_BYTES:
            return Change(path, size - start if start else 0, None)
        text = self._read(path, start, size - start)
        if text is not None:
            lines, newline, rest = (unfinished + text).rpartition(b"\n")
            text = lines if newline else rest
            self._marks[path] = latest._replace(unfinished=rest if newline else b"")
        return Change(path, size - start, text)

    def _files_nearby(self) -> Iterator[tuple[str, os.stat_result]]:
        working = read_link(f"{self._proc}/cwd")
        variables = dict(re.findall(r"(?:^|\0)(HOME)=([^\0]*)", read_text(f"{self._proc}/environ")))
        home = variables.get("HOME", working)
        named = [os.path.join(working, word.rpartition("=")[2]) for word in self._words[1:20]]
        beside = [os.path.dirname(path) for path in (*named, *self.outputs)]
        starts = (working, *beside, *named, f"{home}/.config", home, "/tmp", "/var/log")
        queue = [(folder, 1) for folder in dict.fromkeys(map(os.path.normpath, starts))]
        for folder, depth in queue:
            if not self._may_look(folder):
                continue
            with suppress(OSError), os.scandir(f"{self._proc}/root{folder}") as entries:
                for entry in islice(entries, MOST_ENTRIES_OF_A_FOLDER):
                    path = os.path.join(folder, entry.name)
                    if entry.is_file(follow_symlinks=False):
                        yield path, entry.stat(follow_symlinks=False)
                    elif depth < DEEPEST_SEARCH and entry.is_dir(follow_symlinks=False):
                        queue += [(path, depth + 1)] * (len(queue) < MOST_ENTRIES_OF_A_FOLDER)

    def _may_look(self, path: str) -> bool:
        return path.startswith("/") and not f"{path}/".startswith(self._out_of_bounds)

    def _status(self, path: str) -> os.stat_result | None:
        with suppress(OSError):
            status = os.lstat(f"{self._proc}/root{path}")
            return status if stat.S_ISREG(status.st_mode) else None
        return None

    def _read(self, path: str, start: int, size: int) -> bytes | None:
        with suppress(OSError):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
            with open(os.open(f"{self._proc}/root{path}", flags), "rb", buffering=0) as file:
                return os.pread(file.fileno(), size, start)
        return None


def _is_fresh(status: os.stat_result, span_s: float) -> bool:
    return time.time() - status.st_mtime <= span_s + 1
