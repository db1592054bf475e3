"""Chooses which processes get the signal to write a checkpoint, and sends it."""

from __future__ import annotations

import os
import re
import signal
from contextlib import suppress

from gpud.vm.common.host import read_text
from gpud.vm.processes.filters import filters_among
from gpud.vm.processes.process import SHELL, Process, ancestors, open_files

SHUTDOWN_TIMEOUT_S = 90  # This is what systemd gives any unit.
CHECKPOINT_TIMEOUT_S = 30
EXIT_TIMEOUT_S = 3
# These programs have nothing to save, and a checkpoint may be on its way through them.
_CONDUIT = re.compile(r"(auto)?ssh|socat|fusermount3?")
# A launcher would pass the signal on, so that it came twice, or would soon kill its programs.
_LAUNCHER = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|accelerate|deepspeed(\.launcher\.launch)?"
    r"|horovodrun|mpirun|mpiexec|orterun|prterun|uv|poetry|timeout|sudo|docker(-init)?|tini"
)


def send(processes: list[Process], number: int) -> list[int]:
    pids = [process.pid for process in processes]
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
    return pids


def send_and_wake(processes: list[Process], number: int) -> list[int]:
    """Sends the signal and then CONT, as a process suspended by Ctrl-Z could not act on it."""
    send(processes, number)
    return send(processes, signal.SIGCONT)


def leaders(processes: dict[int, Process], number: int) -> list[Process]:
    """Picks the programs to signal: not their workers, nor what holds their terminal or files.

    The end of any of those would abort a checkpoint. Launchers are passed over for the programs
    beneath them, and so is a program that leaves the signal or the work to its workers.
    """
    carriers = {pid for x in processes.values() if x.terminal for pid in ancestors(x, processes)}
    carriers |= filters_among(processes)

    def leads(process: Process) -> bool:
        if process.pid in carriers or is_launcher(process) or _CONDUIT.fullmatch(process.name):
            return False
        worker = process
        for parent in (processes[pid] for pid in ancestors(process, processes)):
            if not (parent.words == worker.words or _is_spawned(worker)):
                break
            saves_itself = handles(parent, number) and not waits_for_child(parent)
            if saves_itself or not handles(process, number) or _loads_data(process):
                return False
            worker = parent
        return "/dev/fuse" not in open_files(process.pid).values()

    return list(filter(leads, processes.values()))


def is_launcher(process: Process) -> bool:
    return process.is_named(_LAUNCHER)


def waits_for_child(process: Process) -> bool:
    return read_text(f"/proc/{process.pid}/wchan") == "do_wait"


def _is_spawned(process: Process) -> bool:
    return any(word.startswith("from multiprocessing.") for word in process.words)


def _loads_data(process: Process) -> bool:
    """Whether this is a PyTorch data loader, which dies of TERM. Old ones show only by handlers."""
    is_named = read_text(f"/proc/{process.pid}/comm").startswith("pt_data_worker")
    return is_named or (handles(process, signal.SIGBUS) and not handles(process, signal.SIGILL))


def handles(process: Process, number: int) -> bool:
    """Whether the process catches or awaits the signal. Any other would only die of it."""
    masks = dict(re.findall(r"Sig(Cgt|Blk):\s+(\w+)", read_text(f"/proc/{process.pid}/status")))
    if not masks:  # The process has ended, or this system has no /proc.
        return not (os.path.exists("/proc/self") or SHELL.fullmatch(process.name))
    caught, blocked = (int(masks[kind], 16) >> (number - 1) & 1 for kind in ("Cgt", "Blk"))
    # A program may block the signal and wait for it, and the kernel unblocks it during that wait.
    awaits = blocked or "sigtimedwait" in read_text(f"/proc/{process.pid}/wchan")
    return bool(caught or (awaits and not SHELL.fullmatch(process.name)))
