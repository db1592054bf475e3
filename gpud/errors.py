"""Errors that reach the user as one message."""

from collections.abc import Iterator
from contextlib import contextmanager


class GpudError(Exception):
    """Something failed. The message names the cause and, where there is one, the fix."""

    exit_status = 1

    def __init__(self, cause: str = "", advice: str = "") -> None:
        super().__init__(f"{cause} {advice}" if advice else cause)
        self.cause, self.advice = cause, advice


class UsageError(GpudError):
    """The command or the settings are wrong, and nothing was changed."""

    exit_status = 2


class DaemonUnavailable(GpudError):
    """The daemon could not be reached, or went away in the middle of an answer."""


@contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """Puts `prefix`, which says where the mistake is, before the message of a `UsageError`."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{prefix}{error}") from None


def suggestion(word: str, known: "list[str]", cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    import difflib  # It is imported late, as every command loads this module.

    nearest = difflib.get_close_matches(word.lower(), known, n=1, cutoff=cutoff)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""
