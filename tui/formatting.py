"""Formats readings, places and times for the screen."""

import math
import time

from gpud.api import MachineView, OfferView
from gpud.util.durations import format_duration
from gpud.util.wording import place_label

MISSING = "–"


def percent(use: float | None) -> str:
    return MISSING if use is None else f"{use:.0f}%"


def countdown(seconds: float | None) -> str:
    return MISSING if seconds is None else format_duration(math.ceil(seconds))


def place(of: MachineView | OfferView) -> str:
    if not of["cloud"]:
        return MISSING
    return f"{of['cloud']} {place_label(of['region'] or '', of['zone'] or '')}"


def time_or_date(at: float, now: float) -> str:
    """Returns the time for a moment today, and otherwise the date."""
    then = time.localtime(at)
    return time.strftime("%H:%M:%S" if then[:3] == time.localtime(now)[:3] else "%b %d", then)
