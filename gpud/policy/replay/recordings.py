"""Turns a GPU log or a machine's history into the samples that a guard would have taken."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from gpud.policy.model import Policy
from gpud.policy.replay.log import Row
from gpud.vm.common.gpus import Gpu
from gpud.vm.guard.activity.rule import LONGEST_GAP_S, Sample
from gpud.vm.guard.activity.sensor import DRIVER_OWN_MIB

_WORK = "the GPU is in use"
_PROGRAM = "a program"
_UNREADABLE = "it does not report its use"
_BY_WAIT = {
    "finished": Sample(),
    "attended": Sample(logged_in=True),
    "holding": Sample(programs=(_PROGRAM,)),
    "unknown": Sample(doubt=_UNREADABLE),
}


class Recording(NamedTuple):
    samples: list[tuple[float, Sample]]  # Each has its seconds since the recording began.
    longest_gap_s: float = LONGEST_GAP_S  # A longer gap is a hole, in which anything may have run.


def from_log(rows: Iterable[Row], policy: Policy) -> Recording:
    """The rows of each second make one sample, so no row needs to say which GPU it is from."""
    seconds: dict[int, tuple[float, bool, bool, bool]] = {}
    began = float("inf")
    for row in rows:
        began = min(began, row.at)
        gpu = Gpu(0, "", row.use_percent, row.memory_mib)
        observed = (
            row.at,
            gpu.is_working and (row.use_percent or 0) > policy.gpu_percent,
            row.memory_mib is not None and gpu.is_occupied,
            row.use_percent is None and (row.memory_mib is None or row.memory_mib > DRIVER_OWN_MIB),
        )
        at, works, holds, is_unread = map(max, observed, seconds.get(int(row.at), observed))
        seconds[int(row.at)] = at, bool(works), bool(holds), bool(is_unread)

    counts_gpu = "gpu" not in policy.ignore
    samples = [
        (
            at - began,
            Sample(
                work=_WORK if works and counts_gpu else None,
                programs=(_PROGRAM,) if holds else (),
                gpu_holder=_PROGRAM if holds else None,
                doubt=_UNREADABLE if is_unread and counts_gpu else None,
            ),
        )
        for at, works, holds, is_unread in sorted(seconds.values())
    ]
    gaps = [later - at for (at, _), (later, _) in pairwise(samples)]
    return Recording(samples, max(LONGEST_GAP_S, 2 * statistics.median_low(gaps or [0])))


def from_history(minutes: Sequence[Mapping[str, Any]]) -> Recording:
    """A minute with any activity counts as busy to its end."""
    began = minutes[0]["at"]
    samples = [(0.0, Sample())]
    for minute in minutes:
        sample = _BY_WAIT.get(minute["wait"], Sample())
        if minute["busy_s"] or minute["wait"] is None:
            sample = sample._replace(work="the machine is busy")
        samples.append((minute["at"] + minute["seconds"] - began, sample))
    return Recording(samples)
