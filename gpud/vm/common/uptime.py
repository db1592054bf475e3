"""A clock that nobody can set, and that goes on while the computer sleeps."""

import time

# On macOS, which has no CLOCK_BOOTTIME, it is CLOCK_MONOTONIC that counts sleep.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime() -> float:
    return time.clock_gettime(_CLOCK)
