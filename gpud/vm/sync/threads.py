"""Runs work in several threads."""

from __future__ import annotations

import threading
import time
from contextlib import ExitStack
from typing import Any, Callable, Sequence, TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")

# A file in the kernel's cache takes less time, and one on a disk or a network more.
_QUICK_S = 0.00025


class BatchLock:
    """Works through one batch of files at a time, for as long as they are quick.

    Threads that make quick system calls side by side pass the interpreter's lock around at each,
    which costs more than the calls. Those that wait for a disk or a network must overlap.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_quick = False

    def each(self, action: Callable[[T], R], items: Sequence[T]) -> list[R]:
        results: list[R] = []
        quick = 0
        with ExitStack() as turn:
            turn.enter_context(self._lock)
            if not self._is_quick:
                turn.close()
            for item in items:
                began = time.perf_counter()
                results.append(action(item))
                quick += time.perf_counter() - began < _QUICK_S
            self._is_quick = quick * 4 > len(items)
        return results


def in_parallel(action: Callable[[T], R], items: Sequence[T], workers: int) -> list[R]:
    """Returns the results in order. After an exception no more items start, and it is raised.

    Unlike an executor's, these threads never hold up Ctrl-C.
    """
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    indexes = iter(range(len(items)))

    def work() -> None:
        for index in indexes:
            if errors:
                return
            try:
                results[index] = action(items[index])
            except BaseException as error:
                errors.append(error)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(workers, len(items)))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except BaseException as interruption:
        errors.append(interruption)
        raise
    if errors:
        raise errors[0]
    return results


def started(action: Callable[[], R]) -> Callable[[], R]:
    """Starts the action in a thread, and returns a function that waits for its result."""
    outcome: list[Any] = [None, None]

    def work() -> None:
        try:
            outcome[0] = action()
        except BaseException as error:
            outcome[1] = error

    def result() -> R:
        thread.join()
        if outcome[1]:
            raise outcome[1]
        return cast(R, outcome[0])

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return result


def slices(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
