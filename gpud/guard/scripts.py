"""Holds shell scripts still while the programs that they started write a checkpoint.

A script that ran on would take its program's exit as the cue for its next step. One that ended
would run its EXIT trap, hang up its terminal, or take its container or its systemd unit with it.
"""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from typing import Callable

from gpud.guard.holds import birth
from gpud.guard.processes import SHELL, Process, ancestors

_PTRACE_DETACH, _PTRACE_SEIZE, _PTRACE_INTERRUPT = 17, 0x4206, 0x4207


class FrozenScripts:
    """All its methods must be called on the thread that made it."""

    def __init__(
        self,
        processes: dict[int, Process],
        programs: list[Process],
        may_end: Callable[[Process], bool] = lambda _: True,
    ) -> None:
        """Freezes the scripts above `programs`, which are about to be signalled."""
        self._processes = processes
        self._beneath: dict[int, set[int]] = {}
        for program in programs:
            above = scripts_above(program, processes)
            for number, script in enumerate(above):
                inner = [program, *above[:number]]
                self._beneath.setdefault(script.pid, set()).update(each.pid for each in inner)
        self._beneath = {pid: x for pid, x in self._beneath.items() if may_end(processes[pid])}
        self.pids = list(self._beneath)
        self._traced = {pid for pid in self.pids if _freeze(processes[pid])}

    def end_finished(self, terminate: Callable[[Process], object] | None = None) -> None:
        """Each gets TERM once all that it was frozen for has ended, and so from the inside out."""
        for pid, beneath in list(self._beneath.items()):
            if all(birth(each) is None for each in beneath):
                if terminate:
                    terminate(self._processes[pid])
                else:
                    _send(pid, signal.SIGTERM)
                self._thaw(pid)

    def release(self) -> None:
        for pid in list(self._beneath):
            self._thaw(pid)

    def _thaw(self, pid: int) -> None:
        del self._beneath[pid]
        if pid in self._traced:
            _ptrace(_PTRACE_DETACH, pid)
        else:
            _send(pid, signal.SIGCONT)


def scripts_above(program: Process, processes: dict[int, Process]) -> list[Process]:
    """The nearest first. Any `docker` command may be what started a program in a container."""
    starts = [program]
    if program.in_container:
        starts += [each for each in processes.values() if each.name == "docker"]
    above = {pid: processes[pid] for each in starts for pid in ancestors(each, processes)}
    return [each for each in above.values() if SHELL.fullmatch(each.name)]


def _freeze(script: Process) -> bool:
    """True if it is stopped as by a debugger, which its parent does not notice.

    tmux undoes a STOP at once, and a prompt takes its terminal back.
    """
    if script.parent != os.getpid() and _ptrace(_PTRACE_SEIZE, script.pid):
        return _ptrace(_PTRACE_INTERRUPT, script.pid)
    _send(script.pid, signal.SIGSTOP)
    return False


def _ptrace(request: int, pid: int) -> bool:
    import ctypes

    return sys.platform == "linux" and not ctypes.CDLL(None).ptrace(request, pid, None, None)


def _send(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)
