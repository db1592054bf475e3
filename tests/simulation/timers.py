"""The daemon's timers on the simulated clock, which APScheduler cannot be given."""

import asyncio
import inspect
import logging
import sqlite3

from gpud.runtime.timers import CLOCK_CHECK_S

log = logging.getLogger("gpud")


class FakeTimers:
    def __init__(self, wall):
        self._wall, self._loop = wall, asyncio.get_running_loop()
        self._timers, self._due, self._running = {}, {}, {}
        self._alarm, self._offset_s = None, wall() - self._loop.time()

    def every(self, name, seconds, action, first_s=None):
        self._timers[name] = seconds, action
        self._due[name] = self._wall() + (seconds if first_s is None else first_s)
        self._set_alarm()

    def run_within(self, name, seconds):
        if (due := self._wall() + seconds) < self._due.get(name, 0):
            self._due[name] = due
            self._set_alarm()

    def close(self):
        self._due.clear()
        self._alarm.cancel()
        for task in self._running.values():
            task.cancel()

    def _set_alarm(self):
        if self._alarm:
            self._alarm.cancel()
        wait_s = min(min(self._due.values()) - self._wall(), CLOCK_CHECK_S)
        self._alarm = self._loop.call_later(max(wait_s, 0), self._ring)

    def _ring(self):
        now = self._wall()
        earlier_s, self._offset_s = self._offset_s, now - self._loop.time()
        if (back_s := earlier_s - self._offset_s) > 1:
            self._due = {name: due - back_s for name, due in self._due.items()}
        for name, (seconds, action) in self._timers.items():
            if self._due[name] <= now:
                self._due[name] = now + seconds
                if name not in self._running:
                    self._running[name] = asyncio.create_task(self._run(name, action))
        self._set_alarm()

    async def _run(self, name, action):
        try:
            if inspect.isawaitable(result := action()):
                await result
        except sqlite3.OperationalError:
            pass  # The disk is full, which the real scheduler would only log.
        except Exception:
            log.exception("the timer %s failed", name)
        finally:
            del self._running[name]
