"""The loop that takes a machine, a job or an image through its steps, in a task of its own."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

AFTER_FAULT_S = 30

log = logging.getLogger(__name__)


async def run_steps(
    title: str,
    step: Callable[[], Awaitable[float]],
    is_done: Callable[[], bool],
    wake_up: asyncio.Event,
    roll_back: Callable[[], None],
    fault_pause_s: float = AFTER_FAULT_S,
) -> None:
    """`step` gives the seconds until the next one, and `wake_up` cuts that wait short."""
    while not is_done():
        wake_up.clear()
        try:
            wait_s = await step()
        except Exception:
            # One bad record must not leave itself, or any other, unwatched.
            log.exception("a step of %s failed", title)
            roll_back()
            await asyncio.sleep(fault_pause_s)  # Every report of a guard would set `wake_up`.
            wait_s = AFTER_FAULT_S - fault_pause_s
        if wait_s > 0 and not is_done():
            await wait_for(wake_up, wait_s)
        else:
            await asyncio.sleep(0)


async def wait_for(event: asyncio.Event, timeout_s: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None if timeout_s == math.inf else timeout_s):
            await event.wait()


async def poll(is_over: Callable[[], object], timeout_s: float, every_s: float = 0.01) -> bool:
    """Gives False if the time ran out first."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            while not is_over():
                await asyncio.sleep(every_s)
            return True
    return False


class Tasks:
    """Holds running tasks. Cancelling them is safe at any point, because a crash is."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
