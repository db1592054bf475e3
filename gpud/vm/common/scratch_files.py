"""Looks for the user's files on the disks that a stop erases."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import Iterator

from gpud.vm.common.host import Host, read_text
from gpud.vm.common.mount_table import mount_table

MOST_FOLDERS = 10_000
STAGING = ".gpud-staging"
MARKER = ".gpud-restored"
_NOT_THE_USERS = ("lost+found", "DATALOSS_WARNING_README.txt", STAGING, MARKER)


def is_mounted(host: Host, path: str) -> bool:
    """Whether a scratch disk is mounted there. If not, the folder is on the boot disk."""
    top = host.path(path)
    return os.path.isdir(top) and (
        host.contained or os.stat(top).st_dev != os.stat(host.path("/")).st_dev
    )


def walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yields each file that a stop would erase, by relative path, with folders first."""
    device, swaps = os.stat(top).st_dev, read_text("/proc/swaps").split()
    # Root may not even look at a user's FUSE mount, and a dead network mount would hang.
    real_top, mounted = os.path.realpath(top), mount_table()
    folders = [""]
    for folder in folders:
        with suppress(FileNotFoundError), os.scandir(f"{top}/{folder}") as entries:
            for entry in entries:
                name = folder + entry.name
                if f"{real_top}/{name}" in mounted:
                    continue
                with suppress(FileNotFoundError):
                    status = os.lstat(entry.path)
                    if name in _NOT_THE_USERS or entry.path in swaps or status.st_dev != device:
                        continue
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(name + "/")
                    if not stat.S_ISSOCK(status.st_mode):
                        yield name, status


def scratch_in_use(host: Host, scratch_paths: list[str]) -> str | None:
    """The first scratch path that holds files, or that cannot be shown to hold none."""
    for path in scratch_paths:
        try:
            if is_mounted(host, path) and any(
                number >= MOST_FOLDERS or not stat.S_ISDIR(status.st_mode)
                for number, (_, status) in enumerate(walk(host.path(path)))
            ):
                return path
        except OSError:
            return path
    return None
