"""Passes each file's outcome to the report, the ledger and the progress display."""

import zlib

from gpud.sync.display import Display
from gpud.sync.ledger import Ledger
from gpud.sync.model import Report
from gpud.vm.sync.entries import FILE, Conflict, Entry, Outcome, Problem


class Recorder:
    def __init__(
        self, report: Report, ledger: Ledger, display: Display, keeps_changed: bool
    ) -> None:
        self._keeps_changed = keeps_changed
        self.report = report
        self.ledger = ledger
        self.display = display
        self._crcs: dict[str, int] = {}  # These are the checksums of the files now being written.

    def on_content(self, entry: Entry, content: bytes) -> None:
        if entry.kind == FILE:
            self._crcs[entry.name] = zlib.crc32(content)

    def on_file(self, entry: Entry, outcome: Outcome[str]) -> None:
        crc = self._crcs.pop(entry.name, None)
        if isinstance(outcome, Problem):
            self.on_problem(entry, outcome)
        else:
            self.ledger.record_copy(entry.name, entry.stamp, outcome, crc)
            self.report.copied[entry.name] = entry.size
        self.display.advance(1, 0)

    def on_problem(self, entry: Entry, problem: Problem) -> None:
        is_wanted = self._keeps_changed and isinstance(problem, Conflict)
        listed = self.report.conflicts if is_wanted else self.report.failed
        listed[entry.name] = str(problem)

    def on_bytes(self, size: int, is_resumed: bool) -> None:
        if is_resumed:
            self.report.resumed_bytes += size
        self.display.advance(0, size, is_resumed)
