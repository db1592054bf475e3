"""Records whether anyone used the machine while a job ran, so that `--rm` spares their files."""

from __future__ import annotations

import math

from gpud.vm.common.host import Host
from gpud.vm.guard.activity.sensor import Reading
from gpud.vm.jobs.files import JobFiles
from gpud.vm.processes.process import SYNC


class JobVisits:
    """gpud's own copies before and after a run look like visits, so each end gets a sample."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._started_at: dict[str, float] = {}
        self._ended_at: dict[str, float] = {}  # A job stays here until the next sample.
        self._sampled_at = -math.inf

    @property
    def has_unsampled_end(self) -> bool:
        return bool(self._ended_at)

    @property
    def wants_sample(self) -> bool:
        has_unsampled_start = any(x > self._sampled_at for x in self._started_at.values())
        return has_unsampled_start or self.has_unsampled_end

    def note_running(self, keys: set[str], now: float) -> None:
        self._started_at = {**dict.fromkeys(keys, now), **self._started_at}
        self._ended_at = {x: self._ended_at.get(x, now) for x in self._started_at if x not in keys}

    def note_sample(self, reading: Reading, begun_at: float) -> None:
        has_come = reading.sample.visited or any(x.part_of == SYNC for x in reading.processes)
        for key, started_at in list(self._started_at.items()):
            if reading.is_in_use or (has_come and started_at <= self._sampled_at):
                JobFiles(self._host, key).note_visit()
            if self._ended_at.get(key, math.inf) <= begun_at:
                del self._started_at[key], self._ended_at[key]
        self._sampled_at = begun_at
