"""The guard's own record of the machine, a row to a minute.

The file is a ring that has its whole size from the start, so a full disk does not hold it up.
"""

from __future__ import annotations

import bisect
import math
import os
import struct
from contextlib import suppress
from typing import Any, NamedTuple

from gpud.vm.common.gpus import Gpus
from gpud.vm.common.host import Host, Launch
from gpud.vm.guard.activity.rule import LONGEST_GAP_S, Verdict

ROWS = 30 * 24 * 60
ROW_S = 60
MOST_IN_A_REPLY = 500
WAITS = (None, "finished", "attended", "holding", "unknown")
_PACKED = struct.Struct("<dffHHfff")  # A row is 32 bytes, so none spans two sectors.


class _Row(NamedTuple):
    at: float
    seconds: float = 0
    busy_s: float = 0
    wait: int = 0
    gpus_used: int = 0
    gpu_percent: float = math.nan
    gpu_memory_mib: float = math.nan
    cpu_percent: float = 0

    def for_daemon(self) -> list[Any]:
        gpu, memory, cpu = (None if math.isnan(value) else round(value, 1) for value in self[5:])
        wait = WAITS[self.wait % len(WAITS)]
        return [self.at, self.seconds, self.busy_s, wait, gpu, self.gpus_used, memory, cpu or 0]


class _Ring:
    """A circular file. `ring[i]` is the timestamp of its i-th oldest row, or 0 if unused."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            while (size := os.fstat(self._file).st_size) < ROWS * _PACKED.size:
                os.pwrite(self._file, bytes(min(65536, ROWS * _PACKED.size - size)), size)
            with open(self._file, "rb", closefd=False) as file:
                times = (_PACKED.unpack(file.read(_PACKED.size))[0] for _ in range(ROWS))
                self._oldest = max(zip(times, range(ROWS)))[1] + 1
        except OSError:
            os.close(self._file)
            raise

    def __len__(self) -> int:
        return ROWS

    def __getitem__(self, index: int) -> float:
        return self.row(index).at

    def row(self, index: int) -> _Row:
        return _Row(*_PACKED.unpack(os.pread(self._file, _PACKED.size, self._offset(index))))

    def put(self, row: _Row) -> None:
        """Overwrites the latest row if this is an update of it, or else the oldest."""
        is_new = row.at > self[-1]
        os.pwrite(self._file, _PACKED.pack(*row), self._offset(0 if is_new else -1))
        self._oldest += is_new

    def _offset(self, index: int) -> int:
        return (self._oldest + index) % ROWS * _PACKED.size


class History:
    def __init__(self, host: Host, launch: Launch, now: float) -> None:
        self._path = host.lasting(f"minutes-{launch.instance}.bin")
        self._ring: _Ring | None = None
        self._unwritten: list[_Row] = []  # These finished rows wait for room on the disk.
        self._row: _Row | None = None
        self._noted_at = now
        self._ended_at = 0.0
        self._write()

    def note(
        self, verdict: Verdict, gpus: Gpus, cpu_percent: float, now: float, wall: float
    ) -> None:
        # Quarters of a second add up exactly, so that rows never overlap by a rounding.
        span_s = math.floor((now - self._noted_at) * 4) / 4
        self._noted_at += span_s
        if span_s > LONGEST_GAP_S:
            self._finish()
        elif span_s:
            row = self._row or _Row(max(math.floor((wall - span_s) * 4) / 4, self._ended_at))
            self._row = _extended(row, span_s, verdict, gpus, cpu_percent)
            if self._row.seconds >= ROW_S:
                self._finish()
        self._write()

    def after(self, instant: float) -> list[list[Any]]:
        rows = []
        if self._ring:
            with suppress(OSError):
                first = bisect.bisect_right(self._ring, max(instant, 0))
                rows = [self._ring.row(n) for n in range(first, min(first + MOST_IN_A_REPLY, ROWS))]
        if len(rows) < MOST_IN_A_REPLY:
            rows += self._unwritten
        finished = [row for row in rows if instant < row.at < self._ended_at]
        return [row.for_daemon() for row in finished[:MOST_IN_A_REPLY]]

    def _finish(self) -> None:
        if self._row:
            self._unwritten = [*self._unwritten[1 - ROWS :], self._row]
            self._ended_at, self._row = self._row.at + self._row.seconds, None

    def _write(self) -> None:
        """Writes the finished rows, and the one in progress in case the boot ends."""
        with suppress(OSError):
            if self._ring is None:
                self._ring = _Ring(self._path)
                latest = self._ring.row(-1)
                self._ended_at = max(self._ended_at, latest.at + latest.seconds)
            while self._unwritten:
                self._ring.put(self._unwritten[0])
                del self._unwritten[0]
            if self._row:
                self._ring.put(self._row)


def _extended(row: _Row, span_s: float, verdict: Verdict, gpus: Gpus, cpu_percent: float) -> _Row:
    def mean(so_far: float, value: float | None) -> float:
        if value is None or math.isnan(so_far):
            return so_far if value is None else value
        return so_far + (value - so_far) * span_s / (row.seconds + span_s)

    uses = [gpu.util_percent for gpu in gpus.each if gpu.util_percent is not None]
    memories = [gpu.memory_used_mib for gpu in gpus.each if gpu.memory_used_mib is not None]
    is_busy = verdict.activity == "busy"
    return _Row(
        at=row.at,
        seconds=row.seconds + span_s,
        busy_s=row.busy_s + span_s * is_busy,
        wait=0 if is_busy else WAITS.index(verdict.wait),
        gpus_used=max(row.gpus_used, sum(gpu.is_working for gpu in gpus.each)),
        gpu_percent=mean(row.gpu_percent, max(uses, default=None)),
        gpu_memory_mib=mean(row.gpu_memory_mib, sum(memories) if memories else None),
        cpu_percent=mean(row.cpu_percent, max(cpu_percent, 0)),
    )
