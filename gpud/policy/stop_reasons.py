"""Why a machine stops: a kind for the code to act on, and a sentence for people."""

from typing import Literal

from msgspec import Struct

StopReasonKind = Literal[
    "asked",  # A person asked gpud for the stop.
    "idle",
    "schedule",
    "longest_run",
    "budget",
    "preempted",
    "no_capacity",  # The cloud found no room to start the instance.
    "powered_off",  # The machine was powered off from inside, and left no stop record.
    "outside",  # Someone used the cloud's console or its own tools.
    "move",
    "failover",  # The machine's job is about to try another offer.
    "unneeded",  # The job, the pool or the image build has finished with the machine.
    "not_ready",  # The boot or the set-up failed.
    "other",
]


class StopReason(Struct, frozen=True):
    kind: StopReasonKind
    text: str

    def __str__(self) -> str:
        return self.text


ASKED = StopReason("asked", "you asked for it")
MOVE = StopReason("move", "it is being moved")
FAILOVER = StopReason("failover", "its job is going elsewhere")
POWERED_OFF = StopReason("powered_off", "it was powered off from inside, by its guard or by a user")
OUTSIDE = StopReason("outside", "it was stopped outside gpud")
PREEMPTED = StopReason("preempted", "the cloud preempted it")
NO_CAPACITY = StopReason("no_capacity", "the cloud found no room for it")

# These are the words of format 1, so they must not follow a change to the sentences above.
_FORMAT_1_WORDS: dict[str, StopReasonKind] = {
    "its set-up failed": "not_ready",
    "its GPU does not answer": "not_ready",
    "it gave no host key": "not_ready",
    "you asked for it": "asked",
    "idle for": "idle",
    "idle:": "idle",
    "scheduled stop": "schedule",
    "its longest run": "longest_run",
    " is spent": "budget",
    "the cloud preempted it": "preempted",
    "the cloud found no room": "no_capacity",
    "it was powered off from inside": "powered_off",
    "it was stopped outside gpud": "outside",
    "it is being moved": "move",
    "its job is going elsewhere": "failover",
}


def from_format_1(text: str) -> StopReason:
    """Reads a reason that gpud 0.2.0 stored, in a database or on a VM, as a sentence alone."""
    kinds = (kind for words, kind in _FORMAT_1_WORDS.items() if words in text)
    return StopReason(next(kinds, "other"), text)
