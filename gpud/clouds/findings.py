"""Turns the result or the error of one of `gpud doctor`'s checks into its finding."""

from collections.abc import Callable
from typing import NamedTuple

from gpud.clouds.errors import CloudError, Invalid, LoginFailed, NotFound
from gpud.clouds.interface import Finding, Topic


class Verdict(NamedTuple):
    is_fine: bool | None
    detail: str
    fix: str | None = None


def run_check(topic: Topic, check: Callable[[], Verdict], refusal_is_fault: bool = True) -> Finding:
    """A refusal shows a fault, and any other error leaves the answer unknown."""
    try:
        return Finding(topic=topic, **check()._asdict())
    except LoginFailed:
        raise
    except CloudError as error:
        is_fine = False if refusal_is_fault and isinstance(error, Invalid | NotFound) else None
        return Finding(topic=topic, is_fine=is_fine, detail=error.cause, fix=error.advice or None)
