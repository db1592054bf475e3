"""Durations as people type and read them."""

import re

from gpud.errors import UsageError

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([dhms])"
LONGEST_S = 365 * 86400


def parse_duration(text: str) -> float:
    """Seconds in a text such as `90s` or `1h30m`."""
    cleaned = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART} ?){{1,4}}", cleaned):
        raise UsageError(f'"{text[:40]}" is not a duration. Write it like 90s, 30m, 1h30m or 7d.')
    parts = re.findall(_PART, cleaned)
    seconds = sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts)
    if seconds > LONGEST_S:
        raise UsageError(f'"{text}" is too long. The longest duration is 365d.')
    return seconds


def parse_wait(text: str) -> float | None:
    """An idle wait in seconds, or None for `off`."""
    cleaned = text.strip().lower()
    if cleaned == "off":
        return None
    seconds = 0 if cleaned == "0" else parse_duration(text)
    if seconds < 1:
        raise UsageError(
            f'An idle wait of "{text}" would stop the machine at once. '
            'Give 1s or more, or "off" to never stop it.'
        )
    return seconds


def format_duration(seconds: float) -> str:
    """The two largest units, such as `1h30m`."""
    left = max(0, round(seconds))
    parts: list[str] = []
    for unit, size in _UNIT_SECONDS.items():
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"
