"""The service on every VM. It keeps the guard running, and stops a VM that has none.

This module and those that it imports travel in the user data, which has little room.
"""

from __future__ import annotations

import fcntl
import os
import select
import subprocess
import sys
import threading
import time
from contextlib import suppress

from gpud.vm.common.gpus import GpuReader
from gpud.vm.common.holds import Holds
from gpud.vm.common.host import (
    BEGAN,
    FAILSAFE_FIFO,
    GUARD_ARCHIVE,
    Host,
    Launch,
    read_launch,
    read_text,
    write_file,
    write_json,
)
from gpud.vm.common.pids import with_descendants
from gpud.vm.common.power import LAST_STOP, RETRY_S, Power, print_to_console, stop_record_path
from gpud.vm.common.programs import NoAnswer, kill_group
from gpud.vm.common.ps import CPU_TIME, Ps, cpu_seconds
from gpud.vm.common.scratch_files import scratch_in_use
from gpud.vm.common.waits import waits_in_force

TICK_S = 5
BUSY_CORES = 0.05
TYPING_S = 20  # Linux notes input on a terminal only once in 8 seconds.
HUNG_AFTER_S = 60
RESTART_PAUSE_S = 1


class Supervisor:
    """Runs the guard, which writes to its standard output after every sample."""

    def __init__(self, host: Host) -> None:
        self._archive = host.lasting(GUARD_ARCHIVE)
        with suppress(FileExistsError):
            os.mkfifo(host.run(FAILSAFE_FIFO), 0o600)
        self._installs = os.open(host.run(FAILSAFE_FIFO), os.O_RDWR)
        self._guard: subprocess.Popen[bytes] | None = None
        self._start_at = self._hung_at = 0.0

    def tick(self, timeout_s: float) -> bool:
        """Restarts the guard if needed, and waits for a sign of life. True if one came."""
        if self._guard and time.monotonic() > self._hung_at:
            self._end_guard()
        if not self._guard and os.path.exists(self._archive):
            if time.monotonic() >= self._start_at:
                self._start_guard()
            else:
                timeout_s = min(timeout_s, RESTART_PAUSE_S)
        pulse = [self._guard.stdout.fileno()] if self._guard and self._guard.stdout else []
        ready = select.select([self._installs, *pulse], [], [], timeout_s)[0]
        if self._installs in ready:
            os.read(self._installs, 4096)
            self._end_guard()
            self._start_at = 0
        elif ready and os.read(ready[0], 4096):
            self._hung_at = time.monotonic() + HUNG_AFTER_S
            return True
        elif ready:
            self._end_guard()
        return False

    def _start_guard(self) -> None:
        self._start_at = time.monotonic() + RESTART_PAUSE_S
        self._hung_at = time.monotonic() + HUNG_AFTER_S
        with suppress(OSError):  # The system may be out of memory or processes for now.
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", self._archive],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )

    def _end_guard(self) -> None:
        if self._guard and self._guard.stdout:
            kill_group(self._guard)
            self._guard.stdout.close()
        self._guard = None


class FailSafe:
    """Decides, from a few coarse signs, whether a VM with no guard has been forgotten.

    It does not use the guard's way of reading processes, which may be what is failing.
    """

    def __init__(self, host: Host, launch: Launch, now: float) -> None:
        self._host = host
        self._launch = launch
        self._power = Power(host, launch)
        self._gpus = GpuReader(host, launch.gpu_count)
        self._ps = Ps(host)
        self._span_s = launch.failsafe_wait_s / 30
        self._retry_at = now
        self.note_report(now)

    def note_report(self, now: float) -> None:
        self._reported_at = self._quiet_since = self._clocks_at = now
        self._clocks: dict[int, float] = {}

    def check(self, now: float) -> None:
        if now - self._reported_at < self._span_s:
            return  # Measuring can be slow, and the guard is probably starting.
        waits, gpus = waits_in_force(self._host, self._launch), self._gpus.read()
        try:
            clocks, typed_at = self._look_at_users()
            unknown = gpus.error and (clocks or any(gpu.clients for gpu in gpus.each))
        except NoAnswer:
            clocks, typed_at, unknown = {}, 0, True
        # ps counts whole seconds, so they are added up over a span.
        spent_s = sum(max(clocks[pid] - self._clocks.get(pid, 0), 0) for pid in clocks)
        if now - self._clocks_at >= self._span_s:
            self._clocks, self._clocks_at = clocks, now
        if (
            spent_s >= BUSY_CORES * self._span_s
            or time.time() - typed_at < TYPING_S
            or Holds(self._host).reason(now)
            or any(gpu.is_working for gpu in gpus.each)
            or scratch_in_use(self._host, self._launch.scratch_paths)
            or not waits.in_use
            or (unknown and waits.unknown_s is None)
        ):
            self._quiet_since = now
        wait_s = max(self._launch.failsafe_wait_s, (waits.unknown_s or 0) if unknown else 0)
        if now - self._quiet_since >= wait_s and now >= self._retry_at:
            self._retry_at = now + min(RETRY_S, self._span_s)
            self._power.prepare("other", "the fail-safe found no guard and nothing working")
            self._power.off()

    def _look_at_users(self) -> tuple[dict[int, float], float]:
        """Gives each user process's CPU seconds, and the time of the last terminal input."""
        rows = [line.split() for line in self._ps.lines(f"ppid {CPU_TIME} tty")]
        parents = {int(row[0]): int(row[1]) for row in rows}
        users = with_descendants(self._ps.marked(), parents)
        users -= {*with_descendants({os.getpid()}, parents), os.getppid(), self._host.init_pid()}
        rows = [row for row in rows if int(row[0]) in users]
        typed_at = 0.0
        for row in rows:
            with suppress(OSError):  # A process with no terminal has question marks there.
                typed_at = max(typed_at, os.stat(f"/dev/{row[3]}").st_atime)
        return {int(row[0]): cpu_seconds(row[2]) for row in rows}, typed_at


def print_host_keys(host: Host) -> None:
    """Prints the SSH host keys to the console, which cloud-init does only on the first boot."""
    folder = host.path("/etc/ssh")
    with suppress(OSError):
        names = [name for name in sorted(os.listdir(folder)) if name.endswith("_key.pub")]
        keys = [" ".join(read_text(f"{folder}/{name}").split()[:2]) for name in names]
        if keys:
            edge = "-----{} SSH HOST KEY KEYS-----"
            print_to_console(host, [edge.format("BEGIN"), *keys, edge.format("END")])


def begin_boot(host: Host, launch: Launch, now: float) -> None:
    if os.path.exists(host.run("boot")):
        return
    record = stop_record_path(host, launch)
    write_file(host.run(LAST_STOP), read_text(record).encode(), durable=False)
    with suppress(OSError):
        os.unlink(record)
    write_json(host.run(BEGAN), now, durable=False)
    write_file(host.run("boot"), os.urandom(8).hex().encode(), durable=False)


def serve(host: Host) -> None:
    os.makedirs(host.run(), exist_ok=True)
    fcntl.flock(os.open(host.run("failsafe.lock"), os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_EX)
    while not (launch := read_launch(host)):
        time.sleep(1)
    begin_boot(host, launch, time.monotonic())
    supervisor = Supervisor(host)
    # On a thread, because a console can stall.
    threading.Thread(target=print_host_keys, args=[host], daemon=True).start()
    failsafe = FailSafe(host, launch, time.monotonic())
    tick_s = min(TICK_S, launch.failsafe_wait_s / 10)
    while True:
        if supervisor.tick(tick_s):
            failsafe.note_report(time.monotonic())
        elif launch.may_power_off:
            failsafe.check(time.monotonic())
