"""Receives the daemon's updates on a thread, and reconnects when the connection is lost."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gpud.api import Update
from gpud.client import Client, Watch
from gpud.daemon_process import has_crashed
from gpud.errors import GpudError
from tui.fleet import Fleet

FIRST_RETRY_S = 2.0
LONGEST_RETRY_S = 30.0


class Feed:
    """Queues the daemon's updates until the UI thread calls `flush`, so the fleet needs no lock.

    Routine readings wait for the next flush. For an event, a removal or a change of connection,
    `wake` is called to ask for one now.
    """

    def __init__(self, client: Client, fleet: Fleet, wake: Callable[[], object]) -> None:
        self._client = client
        self._fleet = fleet
        self._wake = wake
        self._queue: deque[Callable[[], None]] = deque()
        self._watch: Watch[Update] | None = None
        self._retry_now = threading.Event()
        self._is_closed = False
        self._retry_s = FIRST_RETRY_S

    def follow(self) -> None:
        """Receives updates until `close` is called."""
        while not self._is_closed:
            self._watch = None
            try:
                self._listen()
            except (GpudError, OSError) as error:
                self._report(str(error))
                self._retry_now.wait(self._retry_s)
                self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
                if self._watch:
                    self._wait_while_stopped()

    def flush(self) -> None:
        for _ in range(len(self._queue)):
            self._queue.popleft()()

    def reconnect(self) -> None:
        self._retry_now.set()
        if watch := self._watch:
            watch.close()

    def close(self) -> None:
        self._is_closed = True
        self.reconnect()

    def _listen(self) -> None:
        self._retry_now.clear()
        with self._client.watch() as self._watch:
            if self._is_closed:
                return
            self._retry_s = FIRST_RETRY_S
            for count, update in enumerate(self._watch):
                apply = self._fleet.apply if count else self._fleet.connect
                self._queue.append(partial(apply, update, self._fleet.clock()))
                if not count or update["events"] or update["removed"]:
                    self._wake()

    def _wait_while_stopped(self) -> None:
        """Waits after `gpud daemon stop`, because reconnecting would start the daemon again."""
        with suppress(GpudError, OSError):
            while not (self._retry_now.is_set() or self._client.daemon_status()):
                if has_crashed(self._client.home):
                    return
                self._report("The daemon was stopped.", is_stopped=True)
                self._retry_now.wait(FIRST_RETRY_S)

    def _report(self, outage: str, is_stopped: bool = False) -> None:
        fleet = self._fleet
        self._queue.append(partial(fleet.disconnect, outage, fleet.clock(), is_stopped))
        self._wake()
