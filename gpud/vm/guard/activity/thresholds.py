"""The part of a policy that says what counts as activity."""

from __future__ import annotations

from typing import Any, NamedTuple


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
