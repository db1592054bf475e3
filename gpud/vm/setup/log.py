"""The set-up's log: short, printable lines, read a page at a time."""

from __future__ import annotations

import json
import re

from gpud.vm.setup.files import system

LOG_NAME = "/var/log/gpud-setup.log"
LOG = system(LOG_NAME)
LONGEST_LINE = 500
PAGE_LINES = 90
PAGE_BYTES = 20_000  # A page is measured as JSON.
# A reader that is further behind skips ahead, or a chatty step would delay the result for minutes.
_BACKLOG_LINES = 4 * PAGE_LINES
_BACKLOG_BYTES = 3 * PAGE_BYTES
_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def printable(text: str) -> str:
    plain = _ESCAPE.sub("", text).expandtabs()[:LONGEST_LINE]
    return "".join(filter(str.isprintable, plain)).rstrip()


def size() -> int:
    return LOG.stat().st_size


def append(*lines: str) -> None:
    with open(LOG, "a", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def page(offset: int) -> tuple[list[str], int, bool]:
    """Gives whole lines from `offset`, the offset after them, and whether more are waiting."""
    start = min(size(), max(offset, size() - _BACKLOG_BYTES))
    with open(LOG, "rb") as file:
        file.seek(start)
        waiting = file.read(_BACKLOG_BYTES).split(b"\n")[:-1]
    skipped = waiting[: max(len(waiting) - _BACKLOG_LINES, int(start > offset))]
    lines = [f"[some lines are left out here; see {LOG_NAME}]"] if skipped else []
    end, room = start + sum(len(raw) + 1 for raw in skipped), PAGE_BYTES
    for raw in waiting[len(skipped) :]:
        line = printable(raw.decode(errors="replace"))
        room -= len(json.dumps(line))
        if room < 0 or len(lines) == PAGE_LINES:
            return lines, end, True
        lines.append(line)
        end += len(raw) + 1
    return lines, end, False
