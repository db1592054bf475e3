"""Makes a file's change time reliable evidence that the file has not been written to.

Linux moves a file's times at the first write to a page of a shared mapping, and not again until
that page has been written back. So a program can change a mapped file and leave its times alone.
"""

from __future__ import annotations

import fcntl
import os
import signal
import sys
import time

from gpud.vm.common.mount_table import mount_table

_CLOCK_TICK_S = 0.02  # Two writes within this can leave the same times on a file.
_COARSE_TICK_S = 2  # This applies where times are whole seconds, as on Lustre, HFS+ and FAT.
_WRITTEN_BACK_S = 600  # The kernel writes a changed page back after 30 s, or later under load.
_IN_MEMORY = ("tmpfs", "ramfs", "hugetlbfs")
_types: dict[int, str] = {}  # This caches each device's type of file system.


def settle(descriptor: int, path: str, changed_ns: int) -> None:
    """Call this before reading a file. Any later write then moves its change time."""
    tick_s = _CLOCK_TICK_S if changed_ns % 10**9 else _COARSE_TICK_S
    age_s = time.time() - changed_ns / 1e9
    if abs(age_s) < tick_s:
        time.sleep(tick_s - max(age_s, 0))
    if sys.platform == "linux" and age_s < _WRITTEN_BACK_S and _may_be_mapped(descriptor, path):
        try:
            os.fdatasync(descriptor)  # This write-protects the pages in every mapping.
        except OSError:
            return  # A file system that cannot flush, such as squashfs, has no writers either.


def folders_in_memory(top: str) -> list[str]:
    """The folders, from `top`, where a mapped write moves no time at all. `top` itself is ""."""
    if _type_at(top) in _IN_MEMORY:
        return [""]
    prefix = os.path.join(top, "")
    points = (point for point, kind in mount_table().items() if kind in _IN_MEMORY)
    return [f"{point[len(prefix) :]}/" for point in points if point.startswith(prefix)]


def _may_be_mapped(descriptor: int, path: str) -> bool:
    """A flush is slow, and the kernel grants a read lease only on a file that has no writer."""
    device = os.fstat(descriptor).st_dev
    if device not in _types:
        _types[device] = _type_at(os.path.realpath(path))
    # An overlay maps the file beneath it, so a lease on it shows nothing.
    if sys.platform != "linux" or _types[device] == "overlay":
        return True
    try:
        # A writer that comes during the lease sends a signal, and the usual one would be fatal.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:  # The file has a writer, or belongs to another user.
        return True
    return False


def _type_at(path: str) -> str:
    table = mount_table()
    points = (point for point in table if f"{path}/".startswith(os.path.join(point, "")))
    return table.get(max(points, key=len, default=""), "")
