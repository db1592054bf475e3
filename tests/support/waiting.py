import time


def eventually(check, timeout_s=30, every_s=0.05):
    """Polls `check` until it returns a true value, and returns that value."""
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout_s} s"
        time.sleep(every_s)
    return value
