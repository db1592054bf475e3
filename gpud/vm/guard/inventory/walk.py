"""Finds the files on a machine that its baseline does not cover."""

from __future__ import annotations

import glob
import os
import re
import stat
from contextlib import suppress
from typing import Iterator, NamedTuple

from gpud.vm.common.host import Host, read_text
from gpud.vm.common.mount_table import mount_table
from gpud.vm.guard.inventory.baseline import Baseline, is_within
from gpud.vm.guard.inventory.places import is_left_out, is_part_of_venv, is_shared_with_system
from gpud.vm.guard.scratch.backup_dir import earlier_folders, trees_in
from gpud.vm.jobs.files import USERS_FOLDER

DATA = "data"  # in the jobs' folder
FIRST_USER_ID = 1000
# These show what is kept elsewhere, and a walk of one could hang or cost money.
_NOT_ON_THIS_MACHINE = re.compile(
    r"fuse(\..+)?|nfs4?|cifs|smb3|lustre|ceph|9p|virtiofs|autofs|overlay|squashfs|iso9660|udf"
)


class NewFile(NamedTuple):
    path: str
    status: os.stat_result


def tops_of(host: Host) -> list[str]:
    """The whole disk, and the places that a walk from its top passes over."""
    saved = [tree for folder in earlier_folders(host) for tree in trees_in(folder).values()]
    if host.contained:
        return [host.root, *saved]
    containers = glob.glob("/var/lib/docker/image/overlay2/layerdb/mounts/*/mount-id")
    return [
        "",
        *saved,
        *(f"/var/lib/docker/overlay2/{read_text(each)}/diff" for each in containers),
    ]


def new_files(host: Host, home: str, baseline: Baseline, top: str) -> Iterator[NewFile]:
    """Raises OSError for a folder that cannot be read, as it might hold anything."""
    mounts = {path for path, kind in mount_table().items() if _NOT_ON_THIS_MACHINE.fullmatch(kind)}
    root = top if top.endswith("/diff") else host.root  # A container has a system of its own.
    data = f"{home}/{USERS_FOLDER}/{DATA}"
    home = _from_root(home, host.root)
    folders: list[tuple[str, str | None]] = [(top, None)]  # each with the venv that it is in
    while folders:
        (folder, venv), entries = folders.pop(), []
        with suppress(FileNotFoundError, NotADirectoryError):
            entries = list(os.scandir(folder or "/"))
        names = {entry.name for entry in entries}
        venv = folder if "pyvenv.cfg" in names else venv
        for entry in entries:
            shown = _from_root(entry.path, root)
            if entry.path in mounts or is_left_out(shown, home, names):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append((entry.path, venv))
                continue
            with suppress(FileNotFoundError):
                status = entry.stat(follow_symlinks=False)
                if baseline.covers(entry.path, status.st_ctime_ns) or not _is_users(shown, status):
                    continue
                is_data_link = entry.is_symlink() and is_within(os.path.realpath(entry), data)
                if not (is_data_link or (venv and is_part_of_venv(entry.path, venv))):
                    yield NewFile(entry.path, status)


def _is_users(path: str, status: os.stat_result) -> bool:
    is_a_persons = status.st_uid >= FIRST_USER_ID and status.st_uid != os.geteuid()
    has_contents = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    return has_contents and (is_a_persons or not is_shared_with_system(path))


def _from_root(path: str, root: str) -> str:
    return path[len(root) :] if path.startswith(root) else path
