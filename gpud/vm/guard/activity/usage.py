"""Turns the user's processes' CPU and disk counters into who is working."""

from __future__ import annotations

from typing import Callable

from gpud.vm.guard.activity.thresholds import Thresholds
from gpud.vm.processes.process import Process

# Rates are taken over at least this long, or a few clock ticks would look like work.
SHORTEST_SPAN_S = 1.0
_DEFAULTS = Thresholds()


def heaviest(amounts: dict[Process, float], per_s: float, span_s: float) -> Process | None:
    """Gives the process with the largest amount, if the total is above the rate."""
    if sum(amounts.values()) <= per_s * max(span_s, SHORTEST_SPAN_S):
        return None
    return max(amounts, key=amounts.__getitem__)


class UsageMeter:
    def __init__(self, processes: list[Process], now: float) -> None:
        self._before = processes
        self._read_at = now
        self.cpu_percent = 0.0

    def work(
        self, processes: list[Process], now: float, thresholds: Thresholds = _DEFAULTS
    ) -> str | None:
        """What has been working since the last call, in a few words."""
        before, span_s = self._before, now - self._read_at
        self._before, self._read_at = processes, now
        cpu = _growth(before, processes, lambda process: process.cpu_s)
        self.cpu_percent = 100 * sum(cpu.values()) / max(span_s, SHORTEST_SPAN_S)
        worker = heaviest(cpu, thresholds.cpu_percent / 100, span_s)
        if worker and "cpu" not in thresholds.ignore:
            return f"{worker.label} is using the CPU"
        if "disk" in thresholds.ignore:
            return None
        disk = _growth(before, processes, lambda process: process.disk_bytes)
        if worker := heaviest(disk, thresholds.disk_kib_s * 1024, span_s):
            return f"{worker.label} is using the disk"
        waited = {process.key for process in before if process.state == "D"}
        for process in processes:
            if process.state == "D" and process.key in waited and process.is_work:
                return f"{process.label} is waiting for a disk"
        return None


def _growth(
    before: list[Process], after: list[Process], counter: Callable[[Process], float]
) -> dict[Process, float]:
    growth = {process.key: counter(process) for process in after}
    earlier = {process.pid: process for process in before}
    for process in before:
        # An ended process's whole count passes to its parent, though most of it was seen already.
        heir: Process | None = process
        for _ in before:
            if heir is None or heir.key in growth:
                break
            heir = earlier.get(heir.parent)
        if heir and heir.key in growth:
            growth[heir.key] -= counter(process)
    return {process: max(growth[process.key], 0) for process in after if process.is_work}
