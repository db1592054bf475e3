"""Caches the result of a daemon call, and refreshes it in the background while it is shown."""

import asyncio
import math
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

from gpud.client import Client
from gpud.errors import DaemonUnavailable, GpudError
from gpud.util.durations import format_duration
from tui import styles
from tui.actions import key_of
from tui.background import in_background
from tui.fleet import REFRESHED
from tui.paragraph import Paragraph
from tui.session import Session

DEBOUNCE_S = 0.25  # The delay avoids a call for each row passed over or character typed.

P = ParamSpec("P")
T = TypeVar("T")


def require_daemon(client: Client) -> None:
    """Raises if no daemon runs, because any other client call would start one."""
    if client.daemon_status() is None:
        raise DaemonUnavailable("The daemon is not running.")


class Fetch(Generic[P, T]):
    """A daemon call that never blocks: it returns the latest result for its arguments, or None.

    The call is repeated every `every_s`, and after an event whose kind is in `after`.
    """

    def __init__(
        self,
        session: Session,
        call: Callable[P, T],
        every_s: float = math.inf,
        after: Collection[str] = (),
        debounce: bool = False,
    ) -> None:
        self.every_s = every_s
        self.value: T | None = None
        self.error: str | None = None
        self._session = session
        self._call = call
        self._after = (REFRESHED, *after)
        self._debounces = debounce
        self._arguments: object = None
        self._version: object = None
        self._wanted_at = session.fleet.clock()
        self._answered_at = -math.inf
        self._task: asyncio.Task[Any] | None = None

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> T | None:
        fleet = self._session.fleet
        if (arguments, keywords) != self._arguments:
            if self._task:
                self._task.cancel()
            self._arguments, self._wanted_at = (arguments, keywords), fleet.clock()
            self.value = self.error = self._version = self._task = None
        version = fleet.connections, [fleet.event_counts[kind] for kind in self._after]
        is_due = version != self._version or time.monotonic() - self._answered_at > self.every_s
        if is_due and fleet.is_live and self._task is None:
            self._version = version
            self._task = asyncio.create_task(self._ask(partial(self._call, *arguments, **keywords)))
        return self.value

    def status_lines(self, what: str) -> list[Paragraph]:
        """Returns a line about the error or the wait, or nothing if the result is good."""
        if self.error:
            retry = f"({key_of('view.refresh')} tries again)"
            return [Paragraph(f"Could not read the {what}: {self.error} {retry}", styles.BAD)]
        if self.value is None and self._session.fleet.is_live:
            return [self.waiting(f"Reading the {what}")]
        return []

    def waiting(self, phase: str) -> Paragraph:
        waited = format_duration(self._session.fleet.clock() - self._wanted_at)
        return Paragraph(f"{phase}… {waited}", styles.CHANGING)

    async def _ask(self, call: Callable[[], T]) -> None:
        def ask() -> T:
            require_daemon(self._session.client)
            return call()

        await asyncio.sleep(DEBOUNCE_S * self._debounces)
        try:
            self.value, self.error = await in_background(ask), None
        except (GpudError, OSError) as error:
            self.error = str(error)
        self._task, self._answered_at = None, time.monotonic()
        self._session.redraw()
