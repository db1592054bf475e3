"""How long to wait before trying again, or asking again."""

LONGEST_POLL_S = 60


def backoff_s(tries: int, first_s: float, longest_s: float = 3600) -> float:
    """The wait is `first_s` after one try, and doubles with each further one."""
    return min(first_s * 2.0 ** min(tries - 1, 20), longest_s)


def poll_pause_s(poll_s: float, wanted_s: float) -> float:
    """Keeps a pause that grows with the time waited between the cloud's interval and a minute."""
    return min(max(poll_s, wanted_s), LONGEST_POLL_S)
