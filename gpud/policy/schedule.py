"""Parses times of the week, such as "mon-fri 08:30", and finds the instants when they fall."""

import re
from collections.abc import Iterable
from datetime import datetime, time, timedelta, tzinfo

from gpud.errors import UsageError

_DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_SHORTHANDS = {"": "mon-sun", "daily": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun"}


def parse_time_of_week(text: str) -> tuple[set[int], time]:
    """Returns the weekdays, with Monday as 0, and the time of day."""
    match = re.fullmatch(r"([a-z, -]*?) ?([01]?[0-9]|2[0-3]):([0-5][0-9])", text.strip().lower())
    if match is None:
        raise _not_a_time(text)
    weekdays: set[int] = set()
    for span in _SHORTHANDS.get(match[1], match[1]).replace(" ", "").split(","):
        first, _, last = span.partition("-")
        start, end = (_weekday(name, text) for name in (first, last or first))
        weekdays.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return weekdays, time(int(match[2]), int(match[3]))


def instants(times: Iterable[str], zone: tzinfo, after: float, until: float) -> list[float]:
    """A time that daylight saving skips falls an hour later, and a repeated one falls once."""
    first_day = datetime.fromtimestamp(after, zone).date()
    days = [first_day + timedelta(offset) for offset in range(int((until - after) // 86400) + 3)]
    found = {
        datetime.combine(day, time_of_day, zone).timestamp()
        for weekdays, time_of_day in map(parse_time_of_week, times)
        for day in days
        if day.weekday() in weekdays
    }
    return sorted(instant for instant in found if after < instant <= until)


def _weekday(name: str, text: str) -> int:
    for number, day in enumerate(_DAYS):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise _not_a_time(text)


def _not_a_time(text: str) -> UsageError:
    return UsageError(f'"{text[:40]}" is not a time. Write it like "19:00" or "mon-fri 08:30".')
