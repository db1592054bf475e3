"""A sync's progress and result, in words and as JSON."""

import os
import re
import shlex
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpud.sync.model import Report, shown_name
from gpud.sync.places import BucketPlace, MachinePlace, parse_place
from gpud.util.durations import format_duration
from gpud.util.wording import counted, some_names

_RATE_WINDOW_S = 10
_TICK_S = 0.2
_BAR_WIDTH = 20
_NAMES_SHOWN = 20
_VERSIONS_SHOWN = 5


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1023.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


class Display:
    """Shows a progress line in a terminal, and prints each note only once."""

    def __init__(self, confirm: Callable[[str, str], None]) -> None:
        self._confirm = confirm
        self._lock = threading.Lock()
        self._is_live = sys.stderr.isatty()
        self._notes: set[str] = set()
        self._totals: tuple[int, int] | None = None
        self._files = self._size = self._moved = 0
        self._samples: deque[tuple[float, int]] = deque(maxlen=int(_RATE_WINDOW_S / _TICK_S))
        if self._is_live:
            threading.Thread(target=self._tick, daemon=True).start()

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self.clear()
            print(shown_name(text), file=sys.stderr, flush=True)

    def confirm(self, question: str, action: str) -> None:
        self.clear()
        self._confirm(shown_name(question), action)

    def begin(self, files: int, size: int) -> None:
        with self._lock:
            self._totals = (files, size)
            self._files = self._size = self._moved = 0
            self._samples.clear()
            self._samples.append((time.monotonic(), 0))

    def advance(self, files: int, size: int, is_resumed: bool = False) -> None:
        if self._is_live:
            with self._lock:
                self._files += files
                self._size += size
                self._moved += 0 if is_resumed else size

    def clear(self) -> None:
        with self._lock:
            if self._is_live and self._totals:
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._totals = None

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK_S)
            with self._lock:
                if self._totals:
                    line = self._line(*self._totals)[: shutil.get_terminal_size().columns - 1]
                    print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    def _line(self, files: int, size: int) -> str:
        (then, moved_then), now = self._samples[0], time.monotonic()
        self._samples.append((now, self._moved))
        rate = (self._moved - moved_then) / (now - then)
        share = min(1, self._size / size if size > 0 else self._files / max(files, 1))
        left = format_duration(max(0, size - self._size) / rate) if rate > 0 else "-"
        bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
        return (
            f"{bar} {share:4.0%} of {format_size(size)}  {format_size(rate)}/s  {left} left  "
            f"{self._files:,}/{files:,} files"
        )


def report_as_json(report: Report) -> dict[str, Any]:
    def reasons(listed: Mapping[str, str]) -> list[dict[str, str]]:
        return [{"path": report.path(name), "reason": why} for name, why in sorted(listed.items())]

    return {
        "complete": report.is_complete,
        "dry_run": report.is_dry_run,
        "copied": sorted(map(report.path, report.copied)),
        "bytes": sum(report.copied.values()),
        "resumed_bytes": report.resumed_bytes,
        "deleted": sorted(report.deleted),
        "unchanged": report.unchanged,
        "ignored": sorted(report.ignored),
        "outside_links": dict(sorted(report.outside_links.items())),
        "skipped": reasons(report.skipped),
        "conflicts": reasons(report.conflicts),
        "kept": [{"path": report.path(n), "kept_as": at} for n, at in sorted(report.kept.items())],
        "failed": reasons(report.failed),
        "error": report.error,
        "problem": report.problem,
        "route": report.route,
        "detached": report.is_detached,
        "cost": report.cost,
        "seconds": round(report.seconds, 3),
    }


def _kept_versions(report: Report) -> Iterator[str]:
    kept = "would be kept" if report.is_dry_run else "is kept"
    if len(report.kept) <= _VERSIONS_SHOWN:
        for name, where in sorted(report.kept.items()):
            yield f"The destination's version of {report.path(name)} {kept} as {where}"
        return
    names, pattern = some_names(report.kept, _VERSIONS_SHOWN), f"*{report.kept_suffix}"
    place, advice = parse_place(report.destination), ""
    if not (isinstance(place, BucketPlace) or report.is_dry_run):
        # A machine's paths start at its home, and the last slash takes find through a link.
        folder = os.path.join(".", re.sub("^~(/|$)", "", place.path), "")
        command = shlex.join(["find", folder, "-name", pattern, "-delete"])
        where = f" on {place.machine}" if isinstance(place, MachinePlace) else ""
        advice = f" To drop them, run `{command}`{where}."
    yield f"The destination's version of each of {names} {kept} beside it, as {pattern}.{advice}"


def report_as_lines(report: Report) -> Iterator[str]:
    if dry_run := report.is_dry_run:
        yield from (f"copy    {report.path(name)}" for name in sorted(report.copied))
        yield from (f"delete  {name}" for name in sorted(report.deleted))
    kinds = {"Skipped": report.skipped, "Kept": report.conflicts, "Failed": report.failed}
    for word, listed in kinds.items():
        for name in sorted(listed):
            yield f"{word} {report.path(name)}: {listed[name]}."
    yield from _kept_versions(report)
    if report.ignored:
        names = some_names(report.ignored, _NAMES_SHOWN)
        yield f"Left out, as this is a project: {names}. --no-ignore-files copies them."
    if links := [f"{name} -> {target}" for name, target in report.outside_links.items()]:
        names = some_names(links, _NAMES_SHOWN)
        yield f"Copied only as links, which lead out of the folder: {names}."
    if report.is_detached:
        yield "The machine carries on by itself. Run this again, without --detach, to follow it."
        return
    files = f"{counted(len(report.copied), 'file')} ({format_size(sum(report.copied.values()))})"
    counts = {
        "to delete" if dry_run else "deleted": len(report.deleted),
        "unchanged": report.unchanged,
        "skipped": len(report.skipped),
        "kept as changed": len(report.conflicts),
        "failed": len(report.failed),
    }
    head = f"Would copy {files}" if dry_run else f"Copied {files} in {report.seconds:.1f} s"
    yield "; ".join([head, *(f"{n:,} {word}" for word, n in counts.items() if n)]) + "."
