"""Facts about a process by its pid."""

from __future__ import annotations

import os

from gpud.vm.common.host import read_text


def stat_fields(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on. Empty if there is no such file."""
    return read_text(f"/proc/{pid}/stat").rpartition(") ")[2].split()


def birth(pid: int) -> str | None:
    """The process's start time, which tells it from a later one with its pid. None if ended."""
    try:
        os.getsid(pid)
    except (OSError, OverflowError):
        return None
    fields = stat_fields(pid)
    if not fields:
        return ""
    return None if fields[0] == "Z" else fields[19]


def with_descendants(pids: set[int], parents: dict[int, int]) -> set[int]:
    while more := {pid for pid, parent in parents.items() if parent in pids} - pids:
        pids |= more
    return pids
