"""Text that is fit for a terminal and within the daemon's bounds."""

from __future__ import annotations

LONGEST_TEXT = 500
LONGEST_NAME = 80


def clip(text: str, limit: int = LONGEST_TEXT) -> str:
    """Cuts the text to one short line, and blanks control characters."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:limit])


def spell(seconds: float) -> str:
    """Writes a duration in words, such as `10 minutes`."""
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size, 1 if size > 60 else None):g} {unit}"
    whole = max(round(seconds), 1)
    return "1 second" if whole == 1 else f"{whole} seconds"
