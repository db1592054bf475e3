"""The text styles by meaning. A colour always goes with a word or a mark."""

from gpud.api import EventView, JobView

PLAIN = ""
DIM = "dim"
GOOD = "$text-success"
WARNING = "$text-warning"
BAD = "$text-error"
CHANGING = "$text-primary"
COMMAND = "bold $text-primary"
SELECTED = "bold on $primary 25%"

# A busy GPU is healthy; an idle one is money spent on nothing.
ACTIVITY = {"busy": GOOD, "idle": WARNING, "unknown": BAD, None: PLAIN}
MACHINE_STATES = {"running": GOOD, "stopped": DIM, "parked": DIM, "failed": BAD}
_JOBS = {"running": GOOD, "succeeded": PLAIN, "failed": BAD, "cancelled": DIM}


def job_style(job: JobView) -> str:
    return _JOBS.get(job["state"], CHANGING)


def event_style(event: EventView) -> str:
    if event["kind"] in ("refused", "failed", "alert", "preempted", "error"):
        return BAD
    return WARNING if event["kind"] in ("warning", "budget", "hint") else PLAIN
