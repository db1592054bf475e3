"""Freezes what started a program, such as a script, while the program writes a checkpoint.

A parent that ran on would take the program's exit as the cue for its next step. One that ended
would run its EXIT trap, hang up its terminal, or take its container or its systemd unit with it.
"""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from typing import Callable, Container

from gpud.vm.common.host import read_text
from gpud.vm.common.pids import stat_fields
from gpud.vm.processes.filters import filters_among, is_finishing
from gpud.vm.processes.process import SHELL, Process, ancestors, open_files, still_alive
from gpud.vm.processes.signals import is_launcher, send, waits_for_child

_PTRACE_DETACH, _PTRACE_SEIZE, _PTRACE_INTERRUPT = 17, 0x4206, 0x4207


class HeldParents:
    """The frozen parents. Use it only on the thread that made it, as ptrace requires."""

    def __init__(
        self, processes: dict[int, Process], programs: list[Process], work: Container[int]
    ) -> None:
        """`programs` are about to be signalled. A shell that is not in `work` is a prompt."""
        self._processes = processes
        self._filters = filters_among(processes) if programs else set()
        self._beneath: dict[int, set[int]] = {}
        for program in programs:
            inner = {program.pid}
            for parent in _parents(program, processes):
                is_prompt = parent.pid not in work and _waits_for(parent, program)
                if parent not in programs and (parent.pid in work or is_prompt):
                    self._beneath.setdefault(parent.pid, set()).update(inner)
                    if is_prompt:
                        break
                    inner.add(parent.pid)
        # These parents are going to be ended, unlike a prompt.
        self.pids = [pid for pid in self._beneath if pid in work]
        held = [processes[pid] for pid in self._beneath]
        self._is_traced = {each.pid: _freeze(each) for each in held if _may_freeze(each)}

    @property
    def is_output_in_transit(self) -> bool:
        """Whether a filter, such as `gzip`, is still writing what an ended program gave it."""
        # The second pass catches a filter whose input ended during the first.
        return any(map(is_finishing, [*self._filters] * 2))

    def end_finished(self, terminate: Callable[[Process], object] | None = None) -> None:
        """Sends each parent TERM once all that it waited for has ended, the innermost first."""
        for pid, beneath in list(self._beneath.items()):
            if still_alive(beneath) or self.is_output_in_transit:
                continue
            parent = self._processes[pid]
            if pid not in self.pids:
                # SIGINT makes a prompt drop the rest of its command line.
                send([parent], signal.SIGINT)
            elif terminate:
                terminate(parent)
            else:
                send([parent], signal.SIGTERM)
            self._let_go(pid)

    def release(self) -> None:
        for pid in list(self._beneath):
            self._let_go(pid)

    def _let_go(self, pid: int) -> None:
        del self._beneath[pid]
        if self._is_traced.get(pid):
            _ptrace(_PTRACE_DETACH, pid)
        elif pid in self._is_traced:
            send([self._processes[pid]], signal.SIGCONT)


def innermost(programs: list[Process], processes: dict[int, Process]) -> list[Process]:
    """Drops each program that only waits for another in the list, and might kill it on exit."""
    above = {parent.pid for each in programs for parent in _parents(each, processes)}
    return [each for each in programs if not (each.pid in above and _only_waits(each))]


def _only_waits(parent: Process) -> bool:
    """Whether a parent only waits, unlike a trainer with a helper, which has threads at work."""
    status = read_text(f"/proc/{parent.pid}/status")
    return bool(
        SHELL.fullmatch(parent.name)
        or waits_for_child(parent)
        or ("\nThreads:\t1\n" in status and "\nState:\tS" in status)
    )


def _parents(program: Process, processes: dict[int, Process]) -> list[Process]:
    """Lists ancestors, nearest first. For a container's program, any `docker` command counts."""
    starts = [program]
    if program.in_container:
        starts += [each for each in processes.values() if each.name == "docker"]
    above = {pid: processes[pid] for each in starts for pid in ancestors(each, processes)}
    return [each for each in above.values() if not is_launcher(each)]


def _waits_for(shell: Process, program: Process) -> bool:
    """Whether the program is in the foreground of that shell's terminal."""
    foreground = stat_fields(shell.pid)[5:6]
    with suppress(OSError):
        return bool(SHELL.fullmatch(shell.name)) and foreground == [str(os.getpgid(program.pid))]
    return False


def _may_freeze(parent: Process) -> bool:
    """A frozen parent that reads the program's pipe would block its checkpoint."""
    files = open_files(parent.pid)
    # Descriptors 0 to 2 are ignored, as they do not lead to the program.
    has_channel = any(files[x].startswith(("pipe:", "socket:")) for x in files if x > 2)
    return bool(SHELL.fullmatch(parent.name) or (files and not has_channel))


def _freeze(parent: Process) -> bool:
    """Freezes the parent, and gives True if by ptrace, which its own parent does not notice.

    tmux undoes a STOP at once, and a prompt takes its terminal back.
    """
    if parent.parent != os.getpid() and _ptrace(_PTRACE_SEIZE, parent.pid):
        return _ptrace(_PTRACE_INTERRUPT, parent.pid)
    send([parent], signal.SIGSTOP)
    return False


def _ptrace(request: int, pid: int) -> bool:
    import ctypes

    return sys.platform == "linux" and not ctypes.CDLL(None).ptrace(request, pid, None, None)
