"""The times at which this machine's files came from gpud, or were copied home.

A file is judged by its ctime, which every write and rename moves and no program can set.
"""

from __future__ import annotations

import time
from typing import NamedTuple

from gpud.vm.common.host import Host, read_json, write_json
from gpud.vm.jobs.files import CLOCK_TICK_NS

BASELINE = "baseline.json"


class Span(NamedTuple):
    """A time in which a folder's changes are not the user's, as when gpud copies files there."""

    folder: str
    since_ns: int
    until_ns: int | None  # This is None while the copy may still be arriving.


class Baseline(NamedTuple):
    machine: str  # An image carries this file to other machines, which must ignore it.
    until_ns: int  # Whatever last changed before this exists elsewhere.
    spans: list[Span]

    def covers(self, path: str, changed_ns: int) -> bool:
        return changed_ns < self.until_ns or any(
            is_within(path, span.folder)
            and span.since_ns <= changed_ns
            and (span.until_ns is None or changed_ns < span.until_ns)
            for span in self.spans
        )

    def closed(self, now_ns: int) -> Baseline:
        return self._replace(spans=[x._replace(until_ns=x.until_ns or now_ns) for x in self.spans])

    def moved_to(self, until_ns: int) -> Baseline:
        spans = [each for each in self.spans if each.until_ns is None or each.until_ns > until_ns]
        return self._replace(until_ns=max(until_ns, self.until_ns), spans=spans)

    def save(self, host: Host) -> None:
        write_json(host.lasting(BASELINE), self)


def read_baseline(host: Host, machine: str) -> Baseline | None:
    owner, until_ns, spans = read_json(host.lasting(BASELINE)) or (None, 0, [])
    return Baseline(owner, until_ns, [Span(*each) for each in spans]) if owner == machine else None


def now_ns() -> int:
    """Gives the time, and waits until any later write is stamped with a later one."""
    now = time.time_ns()
    time.sleep(CLOCK_TICK_NS / 1e9)
    return now


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")
