"""Runs the daemon's repeating work through APScheduler. A record keeps its own deadlines."""

import asyncio
import inspect
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.interval import IntervalTrigger

CLOCK_CHECK_S = 5


class _Every(IntervalTrigger):  # type: ignore[misc]
    """The usual interval lists each missed turn, and a clock set forward misses millions."""

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + timedelta(seconds=self.interval_length)


class Timers:
    def __init__(self) -> None:
        # After a sleep, each timer runs once, however late and however many turns it missed.
        # A run may ask for the next one before APScheduler has seen it end, so it must allow two.
        defaults = {"coalesce": True, "misfire_grace_time": None, "max_instances": 2}
        self.scheduler = AsyncIOScheduler(timezone=UTC, job_defaults=defaults)
        self.scheduler.start()
        self._clock_offset_s = time.time() - time.monotonic()
        self._follow_clock()

    def every(
        self, name: str, seconds: float, action: Callable[[], object], first_s: float | None = None
    ) -> None:
        running = asyncio.Lock()

        async def run() -> None:  # APScheduler would run a plain function on another thread.
            if not running.locked():
                async with running:
                    if inspect.isawaitable(result := action()):
                        await result

        first = _from_now(seconds if first_s is None else first_s)
        trigger = _Every(seconds=seconds, timezone=UTC)
        self.scheduler.add_job(run, trigger, id=name, name=name, next_run_time=first)

    def run_within(self, name: str, seconds: float) -> None:
        """Brings a timer's next run forward, and never puts it off."""
        job, due = self.scheduler.get_job(name), _from_now(seconds)
        if job and due < job.next_run_time:
            job.modify(next_run_time=due)

    def close(self) -> None:
        self.scheduler.remove_all_jobs()
        self.scheduler.shutdown(wait=False)

    def _follow_clock(self) -> None:
        """APScheduler waits for a time of day, so a clock that is set back would suspend it."""
        if self.scheduler.running:
            earlier_s, self._clock_offset_s = self._clock_offset_s, time.time() - time.monotonic()
            if (back_s := earlier_s - self._clock_offset_s) > 1:
                for job in self.scheduler.get_jobs():
                    job.modify(next_run_time=job.next_run_time - timedelta(seconds=back_s))
            asyncio.get_running_loop().call_later(CLOCK_CHECK_S, self._follow_clock)


def _from_now(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)
