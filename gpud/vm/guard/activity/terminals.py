"""Notices typing in the user's terminals, and writes to them."""

from __future__ import annotations

import fcntl
import os
import termios
import time
from contextlib import suppress
from typing import NamedTuple

from gpud.vm.processes.process import Process

# Linux notes input on a terminal only once in each period of this length.
STAMP_PERIOD_S = 8


class _Input(NamedTuple):
    read_at: float
    unread: bytes  # This counts the typed bytes that no program has read yet.


class TypingMeter:
    def __init__(self, processes: list[Process]) -> None:
        self._inputs = _inputs(processes)

    def is_typing(self, processes: list[Process]) -> bool:
        before, self._inputs = self._inputs, _inputs(processes)
        period = time.time() // STAMP_PERIOD_S
        return any(
            seen != before.get(terminal) or seen.read_at // STAMP_PERIOD_S == period
            for terminal, seen in self._inputs.items()
        )


def broadcast(processes: list[Process], text: str) -> None:
    """Writes a line to each process's terminal, and skips any that is full or paused."""
    for process in processes:
        if process.terminal:
            with suppress(OSError), open(_open(process), "wb", buffering=0) as device:
                device.write(f"\r\n\agpud: {text}\r\n".encode())


def _inputs(processes: list[Process]) -> dict[str, _Input]:
    inputs = {}
    for process in processes:
        if process.terminal:
            with suppress(OSError), open(_open(process), "wb", buffering=0) as device:
                unread = fcntl.ioctl(device, termios.FIONREAD, bytes(4))
                inputs[process.terminal] = _Input(os.fstat(device.fileno()).st_atime, unread)
    return inputs


def _open(leader: Process) -> int:
    # This raises if the leader has ended, as the terminal may have a new owner.
    os.getsid(leader.pid)
    return os.open(str(leader.terminal), os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
