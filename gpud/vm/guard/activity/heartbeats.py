"""Tells the lines of a heartbeat from those that say something new."""

from __future__ import annotations

import re
import time

# A longer line counts as data, even if it repeats the one before.
LONGEST_HEARTBEAT = 400
MOST_REMEMBERED_LINES = 256

# The first pattern also covers an address with its port, which differs in each health check.
_TIME = re.compile(
    rb"(?:[\d/.-]+[T ]+)?[\d.]*\d:\d[\d:.,+-]*Z?|\d{4}[-/]\d\d[-/]\d\d"
    rb"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|[AP]M|UTC)\b|\b[A-Z][a-z]{2}(?= +\d\d? \d\d:)"
)
_LONG_NUMBER = re.compile(rb"\d{10,}(?:\.\d+)?")
_NUMBER = re.compile(rb"\d+(?:\.\d+)?")
_SIGN_OF_LIFE = re.compile(
    rb"heart.?beat|keep.?alive|\b(?:alive|idle|uptime|ping|health[a-z]*|still (?:here|running))\b"
    rb"|^\W*(?:20\d\d)?\W*$",
    re.IGNORECASE,
)


class Lines:
    """Remembers the recent lines of one program, to recognise those that repeat."""

    def __init__(self) -> None:
        self._seen: dict[int, bool] = {}

    def are_heartbeats(self, path: str, text: bytes, is_servers_log: bool) -> bool:
        """A heartbeat is a short line that its file has had before, but for its numbers.

        A count of finished items is such a line too, so two of three things must also hold: it is
        in a server's log, it changes only in its time, and it calls itself a sign of life.
        """
        lines = [line for line in text.splitlines() if line.strip()]
        news = [line for line in lines if not self._is_heartbeat(path, line, is_servers_log)]
        return not news

    def _is_heartbeat(self, path: str, line: bytes, is_servers_log: bool) -> bool:
        if len(line) > LONGEST_HEARTBEAT or b"\0" in line:
            return False
        timeless = _LONG_NUMBER.sub(_unless_it_is_now, _TIME.sub(b"", line))
        is_same = self._has_come(path, "line", timeless)
        is_alike = self._has_come(path, "form", _NUMBER.sub(b"0", timeless))
        # Dots and ticks with no time beside them are how programs count what they finish.
        is_named = bool(_SIGN_OF_LIFE.search(timeless)) and bool(re.search(rb"\w", line))
        return is_alike and is_servers_log + is_same + is_named >= 2

    def _has_come(self, *parts: object) -> bool:
        key = hash(parts)
        has_come = self._seen.pop(key, False)
        self._seen[key] = True
        if len(self._seen) > MOST_REMEMBERED_LINES:
            del self._seen[next(iter(self._seen))]
        return has_come


def _unless_it_is_now(number: re.Match[bytes]) -> bytes:
    """Blanks a number that is the current epoch time, in seconds or any finer unit."""
    return b"" if abs(int(number[0][:10]) - time.time()) < 86400 else number[0]
