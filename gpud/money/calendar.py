"""Divides time into days and months in the user's time zone."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Literal

Period = Literal["day", "month"]
PERIODS: tuple[Period, Period] = "day", "month"


def day_of(instant: float, zone: tzinfo) -> date:
    return datetime.fromtimestamp(instant, zone).date()


def first_day(period: Period, instant: float, zone: tzinfo) -> date:
    day = day_of(instant, zone)
    return day if period == "day" else day.replace(day=1)


def end_of(period: Period, instant: float, zone: tzinfo) -> float:
    later = first_day(period, instant, zone) + timedelta(days=1 if period == "day" else 31)
    following = later if period == "day" else later.replace(day=1)
    return datetime.combine(following, time(), zone).timestamp()


def split_by_day(began_at: float, ended_at: float, zone: tzinfo) -> Iterator[tuple[str, float]]:
    """Yields each day that the span touches, with the seconds that fall in that day."""
    while began_at < ended_at:
        until = min(end_of("day", began_at, zone), ended_at)
        yield day_of(began_at, zone).isoformat(), until - began_at
        began_at = until
