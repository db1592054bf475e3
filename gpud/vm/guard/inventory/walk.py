"""Finds the files on a machine that its baseline does not cover."""

from __future__ import annotations

import glob
import os
import re
import stat
from contextlib import suppress
from typing import Iterator, NamedTuple

from gpud.vm.common.host import USERS_FOLDER, Host, read_text
from gpud.vm.common.mount_table import mount_table
from gpud.vm.common.places import NEVER_USERS, SHARED_WITH_SYSTEM, is_left_out, is_part_of_venv
from gpud.vm.guard.inventory.baseline import Baseline, is_within
from gpud.vm.guard.scratch.backup_dir import earlier_folders, trees_in

DATA = "data"  # gpud's copies of `--data` are in this folder of ~/gpud-jobs.
FIRST_USER_ID = 1000
# These file systems show files kept elsewhere, and a walk of one could hang or cost money.
_REMOTE_KINDS = re.compile(
    r"fuse(\..+)?|nfs4?|cifs|smb3|lustre|ceph|9p|virtiofs|autofs|overlay|squashfs|iso9660|udf"
)


class NewFile(NamedTuple):
    path: str
    status: os.stat_result


def tops_of(host: Host) -> list[str]:
    """The folders to walk: the disk, saved scratch files, and each container's changes."""
    saved = [tree for folder in earlier_folders(host) for tree in trees_in(folder).values()]
    if host.contained:
        return [host.root, *saved]
    containers = glob.glob("/var/lib/docker/image/overlay2/layerdb/mounts/*/mount-id")
    changes = [f"/var/lib/docker/overlay2/{read_text(each)}/diff" for each in containers]
    return ["", *saved, *changes]


class Walk:
    """Finds the new files under one folder. An unreadable folder raises OSError."""

    def __init__(self, host: Host, home: str, baseline: Baseline, top: str) -> None:
        self._baseline, self._top, self._home = baseline, top, home
        self._mounts = {x for x, kind in mount_table().items() if _REMOTE_KINDS.fullmatch(kind)}
        self._is_container = top.endswith("/diff")  # A container has a system of its own.
        self._root = top if self._is_container else host.root
        self._shown_home = _from_root(home, host.root)
        self._targets: list[str] = []  # Users' links lead to these paths, which the walk skips.
        self._followed: set[str] = set()
        self.listed: set[int] = set()  # This is for `Baseline.listed`.

    def files(self) -> Iterator[NewFile]:
        return self._files_in(self._top)

    def files_and_link_targets(self) -> Iterator[NewFile]:
        """What a user's link leads to is the user's, even in a cache or an environment."""
        yield from self.files()
        while self._targets:
            target = self._targets.pop()
            if self._followed.isdisjoint(_path_and_parents(target)):
                self._followed.add(target)
                if os.path.isdir(target):
                    yield from self._files_in(target, is_linked=True)
                else:
                    yield from self._file_if_new(target, None, is_linked=True)

    def _files_in(self, top: str, is_linked: bool = False) -> Iterator[NewFile]:
        folders: list[tuple[str, str | None]] = [(top, None)]  # Each is paired with its venv.
        while folders:
            (folder, venv), entries = folders.pop(), []
            with suppress(FileNotFoundError, NotADirectoryError):
                inode = os.stat(folder or "/").st_ino
                entries = list(os.scandir(folder or "/"))
            names = {entry.name for entry in entries}
            venv = folder if "pyvenv.cfg" in names else venv
            for entry in entries:
                shown = _from_root(entry.path, self._root)
                if is_linked:
                    is_skipped = entry.path in self._followed or bool(NEVER_USERS.fullmatch(shown))
                else:
                    is_skipped = is_left_out(shown, self._shown_home, "conda-meta" in names)
                if is_skipped or entry.path in self._mounts:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append((entry.path, venv))
                else:
                    yield from self._file_if_new(entry.path, inode, is_linked, venv)

    def _file_if_new(
        self, path: str, folder_inode: int | None, is_linked: bool, venv: str | None = None
    ) -> list[NewFile]:
        with suppress(FileNotFoundError):
            status = os.lstat(path)
            is_link = stat.S_ISLNK(status.st_mode)
            inode = folder_inode or status.st_ino
            is_new = not self._baseline.covers(path, status.st_ctime_ns, inode)
            if status.st_ctime_ns >= self._baseline.set_up_ns:
                self.listed.add(inode)
            is_persons = status.st_uid >= FIRST_USER_ID and status.st_uid != os.geteuid()
            # An old link may lead to new files. The image's own links, like /var/run, do not count.
            is_users_link = is_link and (
                is_new or is_linked or is_persons or is_within(path, self._home)
            )
            if not (is_users_link or (is_new and stat.S_ISREG(status.st_mode))):
                return []
            is_shared = SHARED_WITH_SYSTEM.fullmatch(_from_root(path, self._root))
            is_systems = is_shared and not (is_persons or is_linked)
            if is_systems or (venv and is_part_of_venv(path, venv)):
                return []
            if is_link:
                target = self._target_of(path)
                if is_within(target, f"{self._home}/{USERS_FOLDER}/{DATA}"):
                    return []
                if self._is_skipped(target):
                    self._targets.append(target)
            return [NewFile(path, status)] * is_new
        return []

    def _target_of(self, link: str) -> str:
        text = os.readlink(link)
        is_rebased = self._is_container and os.path.isabs(text)
        return os.path.realpath(self._root + text if is_rebased else link)

    def _is_skipped(self, path: str) -> bool:
        """Whether the path is on this machine, in a place that the walk otherwise leaves out."""
        paths = [x for x in _path_and_parents(path) if is_within(x, self._root)]
        shown = {x: _from_root(x, self._root) for x in paths}
        if any(x in self._mounts or NEVER_USERS.fullmatch(shown[x]) for x in paths):
            return False
        return any(
            is_left_out(
                shown[x], self._shown_home, os.path.isdir(f"{os.path.dirname(x)}/conda-meta")
            )
            for x in paths
        )


def _path_and_parents(path: str) -> list[str]:
    names = path.split("/")
    return ["/".join(names[:count]) for count in range(2, len(names) + 1)]


def _from_root(path: str, root: str) -> str:
    return path[len(root) :] if path.startswith(root) else path
