"""The times at which this machine's files came from gpud, or were copied home.

A file is judged by its ctime, which every write and rename moves and no program can set. Renaming
its folder does not, so a file counts as copied home only in a folder that the listing went through.
"""

from __future__ import annotations

import time
from typing import Iterable, NamedTuple

from gpud.vm.common.host import Host, read_json, write_json
from gpud.vm.jobs.files import CLOCK_TICK_NS

BASELINE = "baseline.json"
NEXT_BASELINE = "next-baseline.json"  # This applies once the gathered files have come home.


class Span(NamedTuple):
    """A time in which a folder's changes are not the user's, as when gpud copies files there."""

    folder: str
    since_ns: int
    until_ns: int | None  # This is None while the copy may still be arriving.


class Baseline(NamedTuple):
    machine: str  # An image carries this file to other machines, which must ignore it.
    set_up_ns: int  # Whatever last changed before this came from gpud or the image.
    spans: list[Span]
    until_ns: int = 0  # Whatever last changed before this in `listed` has been copied home.
    listed: frozenset[int] = frozenset()  # These are inodes of folders, or of linked files.

    def covers(self, path: str, changed_ns: int, inode: int) -> bool:
        until_ns = self.until_ns if inode in self.listed else self.set_up_ns
        return changed_ns < until_ns or any(
            is_within(path, span.folder)
            and span.since_ns <= changed_ns
            and (span.until_ns is None or changed_ns < span.until_ns)
            for span in self.spans
        )

    def closed(self, now_ns: int) -> Baseline:
        return self._replace(spans=[x._replace(until_ns=x.until_ns or now_ns) for x in self.spans])

    def moved_to(self, until_ns: int, listed: Iterable[int]) -> Baseline:
        spans = [each for each in self.spans if each.until_ns is None or each.until_ns > until_ns]
        return self._replace(spans=spans, until_ns=until_ns, listed=frozenset(listed))

    def save(self, host: Host, name: str = BASELINE) -> None:
        write_json(host.lasting(name), [*self[:-1], list(self.listed)])


def read_baseline(host: Host, machine: str, name: str = BASELINE) -> Baseline | None:
    owner, set_up_ns, spans, until_ns, listed = read_json(host.lasting(name)) or (
        None,
        0,
        [],
        0,
        [],
    )
    if owner != machine:
        return None
    return Baseline(owner, set_up_ns, [Span(*x) for x in spans], until_ns, frozenset(listed))


def now_ns() -> int:
    """Gives the time, and waits until any later write is stamped with a later one."""
    now = time.time_ns()
    time.sleep(CLOCK_TICK_NS / 1e9)
    return now


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")
