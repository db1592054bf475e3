"""Keeps this process within the rate of Azure's retail feed: about 10 requests a second."""

import math
import threading
import time
from functools import cache

from pricing.errors import PricingError

_GAP_S = 1 / 6
_AHEAD = 2  # Requests may come this many gaps early, so that no second holds more than 9.


class Pace:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._due_at = self._closed_until = -math.inf

    def await_turn(self, patience_s: float) -> None:
        """Waits until a request may go. Raises if the feed asks for a pause beyond `patience_s`."""
        deadline = time.monotonic() + patience_s
        while True:
            with self._lock:
                now = time.monotonic()
                if self._closed_until > max(deadline, now):
                    wait_s = math.ceil(self._closed_until - now)
                    raise PricingError(f"Azure's price feed has asked for a pause of {wait_s} s.")
                turn_at = max(now, self._closed_until, self._due_at - _AHEAD * _GAP_S)
                self._due_at = max(self._due_at, turn_at) + _GAP_S
            time.sleep(turn_at - now)
            if self._closed_until <= turn_at:
                return

    def close_for(self, seconds: float) -> None:
        with self._lock:
            self._closed_until = max(self._closed_until, time.monotonic() + seconds)


@cache
def pace_of(host: str) -> Pace:
    """All regions and logins share one `Pace`, as the feed counts requests by caller."""
    return Pace()
