"""The policy's thresholds, and who is working by the user's processes' CPU and disk counters."""

from __future__ import annotations

from itertools import chain
from typing import Any, Callable, NamedTuple

from gpud.vm.processes.process import Process, ancestors

# Rates are taken over at least this long, or a few clock ticks would look like work.
SHORTEST_SPAN_S = 1.0


class Thresholds(NamedTuple):
    """Use above these levels is activity, unless `ignore` names that signal."""

    gpu_percent: float = 0
    cpu_percent: float = 5  # This is a share of one core.
    disk_kib_s: float = 32
    network_kib_s: float = 10
    ignore: tuple[str, ...] = ()


def parse_thresholds(policy: dict[str, Any]) -> Thresholds:
    """A value that is missing or makes no sense keeps its default."""
    rates = {
        name: policy[name]
        for name in Thresholds._fields[:-1]
        if type(policy.get(name)) in (int, float) and 0 <= policy[name] < 1e12
    }
    ignore = policy.get("ignore")
    return Thresholds(**rates, ignore=tuple(ignore) if isinstance(ignore, (list, tuple)) else ())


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

    def work(self, processes: list[Process], now: float, thresholds: Thresholds) -> str | None:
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
        for pid in chain([process.pid], ancestors(process, earlier)):
            if earlier[pid].key in growth:
                growth[earlier[pid].key] -= counter(process)
                break
    return {process: max(growth[process.key], 0) for process in after if process.is_work}
