"""Follows a job: its log as it comes, and gpud's own lines on standard error."""

import io
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TextIO

from gpud.api import JobUpdate, JobView
from gpud.cli.progress import Display
from gpud.client import Client
from gpud.errors import DaemonUnavailable
from gpud.util.log_text import LogCleaner

RECONNECTIONS = 5
RECONNECT_PAUSE_S = 0.5
STEADY_S = 60  # A connection that lasts this long resets the count of reconnections.


def updates_until_settled(
    client: Client, id: int, offset: int = 0, node: int = 0
) -> Iterator[JobUpdate]:
    """Yields a job's updates, and resumes from the same offset if the daemon restarts."""
    losses = 0
    while True:
        began = time.monotonic()
        try:
            with client.follow_job(id, offset, node) as updates:
                for update in updates:
                    offset = update["offset"]
                    yield update
            return
        except DaemonUnavailable as error:
            losses = 1 if time.monotonic() - began > STEADY_S else losses + 1
            if losses > RECONNECTIONS:
                raise DaemonUnavailable(f"{error} {how_to_return(id)}") from None
        time.sleep(RECONNECT_PAUSE_S * losses)


def how_to_return(id: int) -> str:
    return f"Job {id} carries on. Follow it with `gpud logs {id} -f`, or `gpud cancel {id}`."


class LogWriter:
    def __init__(self, stream: TextIO) -> None:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
        self._stream = stream
        self._is_terminal = stream.isatty()
        self._cleaner = LogCleaner(keeps_styles=self._is_terminal)
        self._is_styled = self._is_mid_line = False

    def write(self, piece: str) -> None:
        if text := self._cleaner.clean(piece):
            self._is_styled |= "\x1b" in text
            self._is_mid_line = not text.endswith("\n")
            self._put(text)

    def end_line(self) -> None:
        """Ends the log's unfinished line and colour, so that a message of gpud's can follow."""
        if self._is_terminal or _goes_with_errors(self._stream):
            self._put("\x1b[0m" * self._is_styled + "\n" * self._is_mid_line)
            self._is_styled = self._is_mid_line = False

    def _put(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()


def _goes_with_errors(stream: TextIO) -> bool:
    """Whether the stream goes to the same file as standard error, as after `2>&1`."""
    try:
        return stream is sys.stderr or os.path.sameopenfile(stream.fileno(), sys.stderr.fileno())
    except OSError:
        return False


def show_updates(updates: Iterable[JobUpdate], log: LogWriter) -> JobView:
    """Prints a job's log and each change of its status, and returns its last view."""
    reason, has_log = None, False
    with Display() as display:
        try:
            for update in updates:
                job = update["job"]
                if update["log"] and not has_log:
                    has_log = True
                    display.phase("")
                # An ended job's reason says how it ended, so it is printed after the log.
                is_news = job["reason"] != reason and job["ended_at"] is None
                if is_news and has_log:
                    log.end_line()
                    display.line(job["reason"])
                elif is_news:
                    display.phase(job["reason"])
                log.write(update["log"])
                if not is_news and job["reason"] != reason and not job["is_settled"]:
                    log.end_line()
                    display.phase("")
                    display.line(job["reason"])
                reason = job["reason"]
        finally:
            log.end_line()
    return job
