"""Finds and ends the processes that were started in one VM, and no others."""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from gpud.vm.common.pids import with_descendants

_KILL_TIMEOUT_S = 5  # a process that is stuck in the kernel, or is another user's, is left
_POLL_S = 0.02


def end_processes(root: Path, vm_pid: int | None = None, grace_s: float = 0) -> None:
    """End what carries `root` as its GPUD_ROOT, the VM's own process, and their descendants.

    The caller is spared. `vm_pid` must be known to be the VM's, as a pid may have been reused.
    """
    found: set[psutil.Process] = set()
    if vm_pid is not None:
        with suppress(psutil.NoSuchProcess):
            found.add(psutil.Process(vm_pid))
    if grace_s:
        found = _with_new_members(found, root)
        _signal(found, signal.SIGTERM, signal.SIGHUP, signal.SIGCONT)  # shells ignore TERM
        _wait(found, grace_s)
    deadline = time.monotonic() + _KILL_TIMEOUT_S
    while _others(found := _with_new_members(found, root)) and time.monotonic() < deadline:
        _signal(found, signal.SIGKILL)
        _wait(found, 1)


def _with_new_members(known: set[psutil.Process], root: Path) -> set[psutil.Process]:
    """A psutil.Process includes its start time, so a reused pid is never taken for a known one."""
    processes, parents, members = {}, {}, set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            processes[pid] = process = psutil.Process(pid)
            parents[pid] = process.ppid()
            if process in known or process.environ().get("GPUD_ROOT") == str(root):
                members.add(pid)
    return {processes[pid] for pid in with_descendants(members, parents)}


def _others(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Returns the processes that still run, apart from the caller."""
    running = []
    for process in processes:
        with suppress(psutil.Error):
            is_alive = process.is_running() and process.status() != psutil.STATUS_ZOMBIE
            if is_alive and process.pid != os.getpid():
                running.append(process)
    return running


def _signal(processes: Iterable[psutil.Process], *signals: signal.Signals) -> None:
    for process in _others(processes):
        with suppress(psutil.Error):
            for each in signals:
                process.send_signal(each)


def _wait(processes: Iterable[psutil.Process], timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while _others(processes) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
