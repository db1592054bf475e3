"""`kill -9` on the real daemon inside `up`, `stop`, `move` and `rm`, on the sandbox.

    python -m tests.robustness.kills --count 200

Each operation is first run undisturbed, to learn when its record or the cloud changes. Half of the
kills then come at a random time after a random change, so that a step of a millisecond is hit as
often as a boot. The others come just as the cloud changes, before the daemon can record that.
No command is repeated: the next daemon must finish it. The seed fixes the choices, not the timing.
"""

import argparse
import itertools
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from gpud.clouds.sandbox.state import State, VmRecord, erase
from gpud.daemon_process import lock_holder
from gpud.remote.command import run_command
from tests.robustness import audit
from tests.support.homes import throwaway_gpud
from tests.support.loopback import stay_on_loopback
from tests.support.waiting import eventually

PATIENCE_S = 180
SLICE_S = 0.0005  # how long the daemon runs between two looks
TOO_LATE = "too late"

ENDS_AS = {"up": "running", "resume": "running", "move": "running", "stop": "stopped", "rm": None}
LIVES = (
    ("up", "stop", "resume", "move", "rm"),
    ("up", "move", "stop", "rm"),
    ("up", "stop", "move", "rm"),
)
PLACES = [(gpu, region) for gpu in ("L4", "T4") for region in ("sim-east", "sim-west")]


class Trial:
    def __init__(self, gpud, seed):
        self.gpud = gpud
        self.seed = seed
        self.chance = random.Random(seed)
        self.kills = Counter()  # by operation and phase
        self.marker = None
        self._place = None
        self._gaps = {}  # by operation: the seconds between its changes
        self._cloud_changes = {}  # by operation: how many of them are in the cloud

    @property
    def hits(self):
        return sum(count for (_, phase), count in self.kills.items() if phase != TOO_LATE)

    def run(self, count, on_kill=lambda: None):
        """Until this many kills have fallen inside an operation."""
        for operation in LIVES[0]:
            self.perform(operation)
        while self.hits < count:
            for operation in self.chance.choice(LIVES):
                if self.hits < count:
                    self.perform(operation, kill=True)
                    on_kill()

    def perform(self, operation, kill=False):
        gpud, phase = self.gpud, "undisturbed"
        pid = gpud.client.start_daemon()["pid"]
        if operation == "rm":
            self.marker = None
        if kill:
            self._kill_during(operation, pid)
            eventually(lambda: lock_holder(gpud.home) is None, every_s=0.002)
            machine = audit.recorded(gpud.home)
            phase = phase_of(operation, machine, audit.in_the_cloud(gpud))
            self.kills[operation, phase] += 1
            faults = audit.faults_at_any_moment(gpud, machine, self.marker)
            assert not faults, self._account(operation, phase, faults)
        else:
            changes = [(time.monotonic(), each) for each in self._changes_in(operation, pid)]
            self._gaps[operation] = [b[0] - a[0] for a, b in itertools.pairwise(changes)] or [0]
            self._cloud_changes[operation] = sum(is_the_clouds for _, is_the_clouds in changes)
        self._settle(operation, phase)

    def _kill_during(self, operation, pid):
        gaps = self._gaps[operation]
        coin, which, share = (self.chance.random() for _ in range(3))
        with closing(self._changes_in(operation, pid)) as changes:
            if coin < 0.5:
                step = int(which * self._cloud_changes[operation])
                next(itertools.islice(filter(None, changes), step, None), None)
            else:
                step = int(which * len(gaps))
                next(itertools.islice(changes, step, None), None)
                os.kill(pid, signal.SIGCONT)
                time.sleep(share * gaps[step])
            os.kill(pid, signal.SIGKILL)

    def _changes_in(self, operation, pid):
        """Runs the command, and at each change, from request to end, says if it is the cloud's."""
        gpud, deadline, has_begun = self.gpud, time.monotonic() + PATIENCE_S, False
        with ExitStack() as stack:
            records = stack.enter_context(audit.open_records(gpud.home))
            last = audit.read_record(records), audit.in_the_cloud(gpud)
            command = stack.enter_context(gpud.spawn(*self._arguments(operation), "--yes"))
            stack.callback(command.kill)  # or it might start the next daemon before the audit
            while time.monotonic() < deadline:
                machine = audit.read_record(records)
                if self._is_done(operation, machine):
                    yield False
                    return
                has_begun = has_begun or is_under_way(machine)
                with _paused(pid):
                    now = machine, audit.in_the_cloud(gpud)
                    if has_begun and now != last:
                        yield now[1] != last[1]
                last = now
                time.sleep(SLICE_S)
        raise AssertionError(self._account(operation, "undisturbed", ["it never ended"]))

    def _arguments(self, operation):
        if operation in ("stop", "rm"):
            return operation, "lab"
        if operation == "resume":
            return "up", "lab"
        self._place = self.chance.choice([each for each in PLACES if each != self._place])
        return operation, "lab", "--gpu", self._place[0], "--region", self._place[1]

    def _settle(self, operation, phase):
        gpud, state = self.gpud, ENDS_AS[operation]
        gpud.client.start_daemon()
        try:
            eventually(lambda: self._is_done(operation, audit.recorded(gpud.home)), PATIENCE_S)
            faults = audit.faults_at_rest(gpud, state, self.marker)
        except AssertionError:
            faults = ["it was never finished"]
        assert not faults, self._account(operation, phase, faults)
        _clear_tombstones(gpud.sandbox)
        if state == "running":
            # A new one each time, so that a stale copy of the disk does not pass.
            last, self.marker = self.marker, f"{self.chance.getrandbits(64):x}"
            swap = f"touch {audit.MARKER}; cat {audit.MARKER}; echo {self.marker} > {audit.MARKER}"
            assert run_command(gpud.client.access("lab"), swap) == (last or "")

    def _is_done(self, operation, machine):
        if machine is None or operation == "rm":
            return machine is None and operation == "rm"
        if is_under_way(machine) or machine.instance is None:
            return False
        is_there = (machine.offer.gpu, machine.offer.region) == self._place
        return is_there and machine.instance.state == ENDS_AS[operation]

    def _account(self, operation, phase, faults):
        log = self.gpud.home.log.read_text().splitlines()[-30:]
        title = f"Seed {self.seed}, kill {self.kills.total()}, in {operation} ({phase}):"
        return "\n".join([title, *faults, "", *log])


def _clear_tombstones(sandbox):
    """The sandbox remembers each deleted VM, and hundreds would slow every look."""
    state = State(sandbox)
    for vm in state.all(VmRecord):
        if vm.gone:
            erase(state.path(vm.id))


@contextmanager
def _paused(pid):
    """So that a kill can fall between a change in the cloud and the record of it."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def is_under_way(machine):
    if machine is None:
        return False
    waits_for = (
        machine.request,
        machine.stop,
        machine.attempt,
        machine.old_disks,
        machine.cleanup.places,
    )
    return any(waits_for) or machine.removing or bool(machine.disk and machine.disk.copies)


def phase_of(operation, machine, resources):
    """Where the killed daemon had got to, by its record and by the cloud."""
    if not is_under_way(machine):
        return TOO_LATE
    kinds = {each.kind for each in resources}
    vm = next((each for each in resources if each.kind == "instance"), None)
    if machine.removing:
        return f"deleting the {'VM' if vm else 'disk'}" if kinds else "all deleted, not forgotten"
    if machine.stop:
        if vm.boot is None:
            return "stopped, not recorded"
        return "stop sent, powering off" if vm.cause else "stop asked, not sent"
    if machine.attempt:
        return "launched, not recorded" if vm else "launch recorded, no VM yet"
    if machine.request is None:
        return "deleting the old disk and its copies"
    if machine.request.accepted:
        return "booting" if vm.boot and not vm.boot.ready else "booted, not ready"
    if operation == "move":
        return "deleting the old VM" if vm else "copying the disk"
    return "started, not recorded" if vm and vm.boot else "asked, nothing sent"


def summary(trial):
    rows = [f"{count:5}  {op:7} {phase}" for (op, phase), count in sorted(trial.kills.items())]
    verdict = (
        f"{trial.hits} of {trial.kills.total()} kills fell inside an operation. "
        "No VM or disk was duplicated, lost or untracked."
    )
    return "\n".join([*rows, verdict])


def main():
    parser = argparse.ArgumentParser(description="Stops at the first kill that does harm.")
    parser.add_argument("--count", type=int, default=200, help="kills inside an operation")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    stay_on_loopback()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its VMs are ended too
    with tempfile.TemporaryDirectory() as folder, throwaway_gpud(Path(folder, "home")) as gpud:
        trial = Trial(gpud, options.seed)
        try:
            trial.run(options.count, lambda: print(trial.hits, end=" ", flush=True))
        except AssertionError as failure:
            sys.exit(f"\n{failure}")
        print(f"\n{summary(trial)}")


if __name__ == "__main__":
    main()
