"""Stands in for the guard's job runner on a `FakeCloud`'s VMs, and for `gpud sync`.

A job's command is ("work", SECONDS) or ("work", SECONDS, STATUS). It checkpoints all the time.
"""

import asyncio
from dataclasses import dataclass

from gpud.remote.job_messages import LOG_PAGE_BYTES, JobOrder, JobReport
from gpud.sync.model import Report
from tests.simulation.files import OUTGOING, FakeFiles

TICK_S = 5


@dataclass
class Run:
    order: JobOrder
    vm: object
    boot: int
    state: str = "running"
    attempts: int = 1
    ran_s: float = 0
    log: bytes = b""
    is_left_down: bool = False


class FakeRunner:
    def __init__(self, cloud, loop):
        self.runs = {}  # by the marker that is on the run's disk
        self.finished = []  # job numbers, once for each time that one ran to its end
        self.pulled = set()  # keys
        self.failing = {}  # by "push" or "pull": the problem
        self.logins = {}  # by the source of a sync
        self.sync_s = 5
        self.output_files = 1
        self.other_bytes = lambda: 0  # what each run writes beyond its output
        self.files = FakeFiles(cloud)
        self._cloud = cloud
        self._loop = loop
        self._is_ticking = False

    def on(self, vm):
        files = self._cloud.contents[vm.disk]
        return {marker: run for marker, run in self.runs.items() if marker in files}

    def running_on(self, vm):
        """The keys of its running jobs."""
        runs = self.runs.items()
        return tuple(
            x.partition("/")[0] for x, run in runs if run.vm is vm and run.state == "running"
        )

    def tend(self, vm, key, action, offset, order):
        found = (run for marker, run in self.on(vm).items() if marker.startswith(f"{key}/"))
        run = next(found, None)
        if run and run.state == "running" and (run.vm.id, run.boot) != (vm.id, vm.boots):
            self._after_boot(run, vm)
        if action == "run" and not (
            run and (run.state == "running" or order.attempt <= run.attempts)
        ):
            run = run or self._create(vm, key, order)
            run.order = order
            self._start(run, vm, order.attempt)
        elif run and action == "interrupt" and run.state == "running":
            run.is_left_down = True
            self._end(run, "interrupted")
        elif run and action == "cancel" and run.state in ("running", "interrupted", "stopped"):
            self._end(run, "cancelled")
        elif run and action == "erase":
            self.files.erase(vm, key)
            self._cloud.contents[vm.disk] -= {m for m, each in self.runs.items() if each is run}
        if run is None:
            return JobReport(id=1, state="unknown")
        status = {"succeeded": 0, "failed": int(run.order.command[-1])}.get(run.state)
        return JobReport(
            id=1,
            state=run.state,
            exit_code=status,
            attempts=run.attempts,
            ran_s=run.ran_s,
            log=run.log[offset : offset + LOG_PAGE_BYTES],
            log_size=len(run.log),
        )

    def note_stop(self, vm):
        for run in self.on(vm).values():
            if run.state == "running":
                self._end(run, "stopped")

    async def sync(self, source, destination, options):
        ends = [each for each in (source, destination) if ":gpud-jobs/" in each or OUTGOING in each]
        if not ends:
            return Report()
        await asyncio.sleep(self.sync_s)
        name, _, path = ends[0].partition(":")
        direction = "pull" if ends[0] == source else "push"
        up = {vm.spec.tags.machine_name: vm for vm in self._cloud.live if vm.state == "running"}
        if problem := self.failing.get(direction) or (name not in up and f"{name} is stopped"):
            return Report(error=problem)
        if path == OUTGOING:
            return self.files.fetch(name)
        if direction == "pull" and options.checksum:
            self.pulled.add(key := path.split("/")[1])
            self.files.pull(up[name], key)
            return Report(unchanged=self.output_files)
        return Report(copied={f"result{n}": 1 for n in range(self.output_files)})

    def _create(self, vm, key, order):
        marker = f"{key}/{len(self.runs)}"
        self._cloud.contents[vm.disk].add(marker)
        self.runs[marker] = Run(order, vm, vm.boots)
        if size := self.other_bytes():
            self.files.write(vm, size, key)
        if order.output and self.output_files:
            self.files.write(vm, 1, key, is_output=True)
        return self.runs[marker]

    def _start(self, run, vm, attempt):
        run.vm, run.boot, run.state, run.attempts = vm, vm.boots, "running", attempt
        run.is_left_down = False
        run.log += f"attempt {attempt}\n".encode()
        self._cloud.work(vm)
        if not self._is_ticking:
            self._is_ticking = True
            self._loop.call_later(TICK_S, self._tick)

    def _after_boot(self, run, vm):
        run.state = "interrupted"
        if run.vm is vm and not (run.is_left_down or run.order.group):
            self._start(run, vm, run.attempts + 1)

    def _end(self, run, state):
        run.state = state
        if (run.vm.state, run.vm.boots) == ("running", run.boot):
            self._cloud.work(run.vm, False)

    def _tick(self):
        self._cloud.advance()
        open_runs = [run for run in self.runs.values() if run.state == "running"]
        for run in open_runs:
            if run.vm.state == "running" and run.vm.boots != run.boot:
                self._after_boot(run, run.vm)
        working = [run for run in open_runs if (run.state, run.vm.state) == ("running", "running")]
        for run in working:
            peers = [each for each in working if each.order.number == run.order.number]
            if run.order.group and len(peers) < len(run.order.group.addresses):
                continue  # it waits for the others
            run.ran_s += TICK_S
            _, seconds, *status = run.order.command
            if run.ran_s >= float(seconds):
                run.log += b"done\n"
                self.finished.append(run.order.number)
                self._end(run, "failed" if status else "succeeded")
        self._is_ticking = any(run.vm.state != "gone" for run in open_runs)
        if self._is_ticking:
            self._loop.call_later(TICK_S, self._tick)
