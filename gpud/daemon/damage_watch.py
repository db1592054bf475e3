"""Notices damage to the database that shows only when some page or record is read."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

from gpud.store.damage import is_sound, may_be_damage

CHECKS_APART_S = 60


class DamageWatch(logging.Handler):
    """Checks the database after any logged error that may mean damage.

    It is a log handler because every task logs its unexpected errors.
    """

    def __init__(self, path: Path, on_damage: Callable[[], None]) -> None:
        super().__init__()
        self.has_found_damage = False
        self._path = path
        self._on_damage = on_damage
        self._loop = asyncio.get_running_loop()
        self._has_cause = asyncio.Event()
        self._task = asyncio.create_task(self._watch())
        logging.getLogger().addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if error and may_be_damage(error):
            self._loop.call_soon_threadsafe(self._has_cause.set)

    def close(self) -> None:
        logging.getLogger().removeHandler(self)
        self._task.cancel()
        super().close()

    async def _watch(self) -> None:
        while await self._has_cause.wait():
            self._has_cause.clear()
            with contextlib.suppress(Exception):  # A check that fails is no proof of damage.
                if not await asyncio.to_thread(is_sound, self._path):
                    self.has_found_damage = True
                    self._on_damage()
                    return
            await asyncio.sleep(CHECKS_APART_S)
