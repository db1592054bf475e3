"""Takes samples on a thread of its own, so that a slow nvidia-smi never delays an answer."""

from __future__ import annotations

import os
import queue
import sys
import threading
import time
from typing import Callable

from gpud.vm.guard.activity.sensor import Reading


class Sampler:
    """Samples on request. `select` finds this object readable when `take` has a reading."""

    def __init__(self, read: Callable[[], Reading]) -> None:
        self._read = read
        self._wanted = threading.Event()
        self._readings: queue.SimpleQueue[tuple[float, Reading]] = queue.SimpleQueue()
        self._ready, self._signal = os.pipe()
        threading.Thread(target=self._work, daemon=True).start()

    def fileno(self) -> int:
        return self._ready

    def request(self) -> None:
        """A sample will begin after this moment."""
        self._wanted.set()

    def take(self) -> tuple[float, Reading]:
        """Gives the time at which the sample began, and its reading."""
        if not os.read(self._ready, 1):
            sys.exit("The guard could not take a sample, and will be started again.")
        return self._readings.get()

    def _work(self) -> None:
        try:
            while self._wanted.wait():
                self._wanted.clear()
                self._readings.put((time.monotonic(), self._read()))
                os.write(self._signal, b".")
        except Exception:
            sys.excepthook(*sys.exc_info())
            os.close(self._signal)
