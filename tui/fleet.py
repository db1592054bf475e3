"""The TUI's model of the machines, built from the daemon's updates."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable

from gpud.api import EventView, MachineView, Update

READINGS_KEPT = 8
EVENTS_KEPT = 12
LOG_LINES_KEPT = 6

# `Fleet.event_counts` counts these beside the daemon's own kinds: any event at all, the end of a
# request that the TUI sent, and a refresh by the user.
ANY_EVENT, REQUEST_DONE, REFRESHED = "any event", "request done", "refreshed"


class Machine:
    """One machine. A later machine with the same name gets a new object."""

    def __init__(self, view: MachineView, updated_at: float) -> None:
        self.name = view["name"]
        self.readings: deque[float | None] = deque(maxlen=READINGS_KEPT)
        self.events: list[EventView] = []
        self.log: deque[str] = deque(maxlen=LOG_LINES_KEPT)  # These are its latest set-up lines.
        self.is_removed = False
        self.update(view, updated_at)

    def update(self, view: MachineView, updated_at: float) -> None:
        self.view = view
        self.updated_at = updated_at
        if view["state"] == "running":
            self.readings.append(_mean_use(view))
        else:
            self.readings.clear()
        if not (self.is_starting or view["failure"]):
            self.log.clear()

    def add_events(self, events: Iterable[EventView]) -> None:
        by_id = {event["id"]: event for event in (*self.events, *events)}
        self.events = [by_id[key] for key in sorted(by_id)[-EVENTS_KEPT:]]

    @property
    def is_starting(self) -> bool:
        return self.view["state"] in ("launching", "waiting", "moving")

    @property
    def can_be_held(self) -> bool:
        return not (self.view["is_being_preempted"] or self.view["stop_kind"] == "budget")

    @property
    def can_start(self) -> bool:
        return self.view["state"] in ("stopped", "parked", "failed")

    @property
    def keeps_unchecked_disk(self) -> bool:
        """Whether a move kept the old disk. During a launch the check of the copy is still due."""
        return bool(self.view["old_disks"]) and (self.view["state"] == "running" or self.can_start)

    @property
    def can_stop(self) -> bool:
        return self.view["state"] in ("running", "launching", "waiting")


class Fleet:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.machines: dict[str, Machine] = {}
        self.connections = 0
        self.outage: str | None = None  # This says why the daemon is unreachable.
        self.is_daemon_stopped = False  # It is true after a deliberate stop, and not after a crash.
        self.updated_at = clock()
        self.event_counts: Counter[str] = Counter()

    @property
    def is_live(self) -> bool:
        return self.connections > 0 and self.outage is None

    @property
    def spend_per_hour(self) -> float:
        return sum(machine.view["billing_per_hour"] for machine in self.machines.values())

    @property
    def warned(self) -> list[Machine]:
        """The machines that are about to stop, the soonest first."""
        found = [each for each in self.machines.values() if self.is_live and each.view["warning"]]
        return sorted(found, key=lambda each: self.stops_in_s(each) or 0)

    def stops_in_s(self, machine: Machine) -> float | None:
        return self._left(machine, machine.view["stops_in_s"])

    def hold_s(self, machine: Machine) -> float | None:
        return self._left(machine, machine.view["hold_s"]) or None

    def connect(self, first: Update, updated_at: float) -> None:
        self.connections += 1
        self.outage = None
        gone = self.machines.keys() - {view["name"] for view in first["machines"]}
        self.apply({**first, "removed": list(gone)}, updated_at)

    def apply(self, update: Update, updated_at: float) -> None:
        self.updated_at = updated_at
        for name in update["removed"]:
            self._forget(name)
        for view in update["machines"]:
            known = self.machines.get(view["name"])
            if known and known.view["id"] == view["id"]:
                known.update(view, updated_at)
            else:
                self._forget(view["name"])
                self.machines[view["name"]] = Machine(view, updated_at)
        for event in update["events"]:
            machine = self.machines.get(event["machine"] or "")
            if event["kind"] != "log":
                self.event_counts.update([event["kind"], ANY_EVENT])
                if machine:
                    machine.add_events([event])
            elif machine:
                machine.log.append(event["message"])

    def disconnect(self, outage: str, at: float, is_stopped: bool = False) -> None:
        if self.is_live:
            self.updated_at = at
        self.outage, self.is_daemon_stopped = outage, is_stopped

    def _forget(self, name: str) -> None:
        if removed := self.machines.pop(name, None):
            removed.is_removed = True

    def _left(self, machine: Machine, reported_s: float | None) -> float | None:
        """Brings a reported countdown up to now. While disconnected it is unknown, so None."""
        if reported_s is None or not self.is_live:
            return None
        return max(0, reported_s - max(0, self.clock() - machine.updated_at))


def _mean_use(view: MachineView) -> float | None:
    """Returns the GPUs' mean use, or None if one has no reading, since that one may be busy."""
    read = [gpu["util_percent"] for gpu in view["gpus"] if gpu["util_percent"] is not None]
    return sum(read) / len(read) if read and len(read) == len(view["gpus"]) else None
