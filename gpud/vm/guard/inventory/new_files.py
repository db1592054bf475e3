"""Sums up the new files, and gathers a copy of them where the login user can fetch it."""

from __future__ import annotations

import heapq
import os
import shutil
from collections import Counter
from typing import Any, Iterable

from gpud.vm.common.host import USERS_FOLDER, Host
from gpud.vm.common.text import LONGEST_TEXT
from gpud.vm.guard.inventory.baseline import is_within
from gpud.vm.guard.inventory.walk import NewFile
from gpud.vm.guard.scratch.tree_copy import copy_bytes

OUTGOING = "outgoing"
MOST_GATHERED_BYTES = 10**9
MOST_GATHERED_FILES = 100_000
HOLES_PER_BYTE = 20  # A hole counts as 1/20 of its size, as comparing two copies reads it.
MOST_NAMED = 5
MOST_PLACES = 20


class NewFiles:
    """A summary of the new files, in bounded memory however many there are."""

    def __init__(self, host: Host, home: str, files: Iterable[NewFile]) -> None:
        self._host, self._home = host, home
        self._count = self._bytes = self._effort = 0
        self._paths: list[str] = []
        self._largest: list[tuple[int, str]] = []
        self._places: Counter[str] = Counter()
        for path, status in files:
            self._count += 1
            size = status.st_size
            self._bytes += size
            self._effort += _effort_for(status)
            self._places[self._place_of(path)] += size
            self._largest = heapq.nlargest(MOST_NAMED, [*self._largest, (size, path)])
            if self.is_small:
                self._paths.append(path)

    @property
    def is_small(self) -> bool:
        return self._effort <= MOST_GATHERED_BYTES and self._count <= MOST_GATHERED_FILES

    def summary(self) -> dict[str, Any]:
        return {
            "count": self._count,
            "bytes": self._bytes,
            "largest": [[self._shown(path), size] for size, path in self._largest],
            "places": [self._shown(path) for path, _ in self._places.most_common(MOST_PLACES)],
            "place_count": len(self._places),
        }

    def gather(self, job: str) -> str | None:
        """Copies the files to one folder and gives it, or None if there are none or too many."""
        outgoing = clear_outgoing(self._host)
        if not (self._paths and self.is_small):
            return None
        owner = os.stat(self._home)
        os.mkdir(outgoing, 0o700)
        for path in self._paths:
            name = f"/{self._name_at_home(path, job)}"
            copy = outgoing + name
            if os.path.lexists(copy) or os.path.realpath(copy) != os.path.realpath(outgoing) + name:
                raise OSError(f"two of its files would both come home as {self._shown(name)}")
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            if os.path.islink(path):
                os.symlink(os.readlink(path), copy)
                continue
            status = os.stat(path)
            copy_bytes(path, copy, status, lambda _: None)
            os.chmod(copy, status.st_mode & 0o777 | 0o600)
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        for folder, folders, names in os.walk(outgoing, topdown=False):
            for each in (*(f"{folder}/{name}" for name in folders + names), folder):
                os.lchown(each, owner.st_uid, owner.st_gid)
        return outgoing

    def _name_at_home(self, path: str, job: str) -> str:
        """The file's name on the user's computer. `.git` is renamed, as git would run its hooks."""
        jobs_folder = f"{self._home}/{USERS_FOLDER}/{job}"
        if job and is_within(path, jobs_folder):
            name = os.path.relpath(path, jobs_folder)
        elif is_within(path, self._home):
            name = f"home/{os.path.relpath(path, self._home)}"
        else:
            root = self._host.root
            name = f"disk{path[len(root) :] if is_within(path, root) else path}"
        return "/".join(f"dot-{x[1:]}" if x.lower() == ".git" else x for x in name.split("/"))

    def _place_of(self, path: str) -> str:
        """The folder or the file that a person would fetch to get this one."""
        tops = {f"{self._home}/{USERS_FOLDER}": 2, self._home: 1, self._host.root: 2, "": 2}
        top = next(each for each in tops if is_within(path, each))
        return "/".join([top, *path[len(top) + 1 :].split("/")[: tops[top]]])

    def _shown(self, path: str) -> str:
        shown = os.path.relpath(path, self._home) if is_within(path, self._home) else path
        return os.fsencode(shown).decode(errors="replace")[:LONGEST_TEXT]


def _effort_for(status: os.stat_result) -> int:
    """What the file counts for against MOST_GATHERED_BYTES."""
    return max(min(status.st_size, status.st_blocks * 512), status.st_size // HOLES_PER_BYTE)


def clear_outgoing(host: Host) -> str:
    shutil.rmtree(host.lasting(OUTGOING), ignore_errors=True)
    return host.lasting(OUTGOING)
