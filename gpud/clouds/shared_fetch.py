"""A cached answer that many threads or regions want at about the same time."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

Value = TypeVar("Value")


class SharedFetch(Generic[Value]):
    """Threads that ask during a fetch share its result or its failure. No failure is cached."""

    def __init__(self, fetch: Callable[[], Value], lasts_s: float) -> None:
        self._fetch = fetch
        self._lasts_s = lasts_s
        self._latest: Future[Value] | None = None
        self._began_at = 0.0
        self._lock = threading.Lock()

    def get(self, afresh: bool = False, oldest_s: float | None = None) -> Value:
        with self._lock:
            latest = None if afresh else self._latest
            is_old = time.time() - self._began_at > (oldest_s or self._lasts_s)
            is_ours = latest is None or (latest.done() and (is_old or bool(latest.exception())))
            if latest is None or is_ours:
                latest = self._latest = Future()
                self._began_at = time.time()
        if is_ours:
            try:
                latest.set_result(self._fetch())
            except BaseException as error:
                latest.set_exception(error)
        return latest.result()

    def forget(self) -> None:
        with self._lock:
            self._latest = None
