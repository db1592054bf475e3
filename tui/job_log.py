"""Follows the end of one job's log on a thread while the log is on screen."""

import asyncio
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from rich.cells import chop_cells
from rich.text import Text
from textual.content import Content

from gpud.api import JobUpdate
from gpud.client import Watch
from gpud.errors import GpudError
from gpud.util.log_text import STYLE, LogCleaner
from tui import fetch
from tui.background import in_background
from tui.session import Session

LINES_KEPT = 1000
LONGEST_LINE = 2000
FIRST_BYTES = 100_000
_COLOURS_ALONE = re.compile(r"(?:\x1b\[[0-9;:]*m)*")


class Row(NamedTuple):
    """One screen row of a log line. Its colours are parsed only when it is drawn."""

    line: str
    start: int
    end: int

    def content(self) -> Content:
        return _coloured(self.line)[self.start : self.end]


class JobLog:
    def __init__(self, session: Session, id: int, node: int) -> None:
        self.error: str | None = None
        self.is_read = False
        self._session = session
        self._cleaner = LogCleaner(keeps_styles=True)
        # The last line is unfinished. The thread replaces the whole list, so readers need no lock.
        self._lines = [""]
        self._laid_out: tuple[list[str], int, list[Row]] = [], 0, []
        self._watch: Watch[JobUpdate] | None = None
        self._is_closed = False
        self._task = asyncio.create_task(self._follow(id, node))

    @property
    def is_empty(self) -> bool:
        return self._lines == [""]

    def close(self) -> None:
        self._is_closed = True
        self._task.cancel()
        if self._watch:
            self._watch.close()

    def rows(self, width: int) -> Sequence[Row]:
        lines = self._lines
        if lines is not self._laid_out[0] or width != self._laid_out[1]:
            shown = [*lines[:-1], *filter(None, [_visible_text(lines[-1])])]
            self._laid_out = lines, width, [row for line in shown for row in _rows(line, width)]
        return self._laid_out[2]

    async def _follow(self, id: int, node: int) -> None:
        await asyncio.sleep(fetch.DEBOUNCE_S)
        try:
            await in_background(lambda: self._listen(id, node))
        except (GpudError, OSError) as error:
            self.error = str(error)
        self._session.redraw()

    def _listen(self, id: int, node: int) -> None:
        """Reads the log. Only its first piece forces a redraw, so a noisy job costs little."""
        client = self._session.client
        fetch.require_daemon(client)
        with client.follow_job(id, -FIRST_BYTES, node) as self._watch:
            for update in () if self._is_closed else self._watch:
                self._add(update["log"])
                if not self.is_read:
                    self.is_read = True
                    self._session.redraw()

    def _add(self, piece: str) -> None:
        if text := self._cleaner.clean(piece):
            *ended, last = (self._lines[-1] + text).rsplit("\n", LINES_KEPT + 1)[-LINES_KEPT:]
            is_returned = "\r" in last and _COLOURS_ALONE.fullmatch(last.rpartition("\r")[2])
            last = _visible_text(last) + "\r" * bool(is_returned)
            self._lines = [*self._lines[:-1], *map(_visible_text, ended), last][-LINES_KEPT:]


def _visible_text(line: str) -> str:
    """Returns the text after the last carriage return, as a terminal shows a progress bar."""
    if "\r" in line:
        drawn = (each for each in reversed(line.split("\r")) if not _COLOURS_ALONE.fullmatch(each))
        line = next(drawn, "")
    return line if len(line) <= LONGEST_LINE else f"…{line[1 - LONGEST_LINE :]}"


@lru_cache(maxsize=2 * LINES_KEPT)
def _rows(line: str, width: int) -> list[Row]:
    line = line.expandtabs().replace("\u2028", " ").replace("\u2029", " ")
    rows, start = [], 0
    for part in chop_cells(STYLE.sub("", line), width) or [""]:
        rows.append(Row(line, start, start := start + len(part)))
    return rows


@lru_cache(maxsize=256)
def _coloured(line: str) -> Content:
    return Content.from_rich_text(Text.from_ansi(line)) if "\x1b" in line else Content(line)
