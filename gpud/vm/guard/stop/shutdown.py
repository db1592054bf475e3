"""Lets the user's work checkpoint as a shutdown begins, while all that it needs still runs."""

from __future__ import annotations

import os
import re
import signal
import time
from contextlib import suppress

from gpud.vm.common.host import Host, Launch, read_launch, read_text, write_file
from gpud.vm.common.power import SHUTTING_DOWN, stop_record_path
from gpud.vm.common.systemd import ask_systemctl, list_units
from gpud.vm.guard.config import Config
from gpud.vm.guard.providers.notices import HANDLED, Notices
from gpud.vm.guard.scratch.last_save import save_before
from gpud.vm.guard.stop.checkpoint import Checkpoint, find_work
from gpud.vm.guard.tasks import Task
from gpud.vm.jobs.files import JOBS, EndRequest, JobFiles
from gpud.vm.processes.signals import SHUTDOWN_TIMEOUT_S

NOTICE_TIMEOUT_S = 3
SCAN_TIMEOUT_S = 15
FLUSHED_EVERY_S = 0.5
PREEMPTED_SHUTDOWN_S = 25  # GCP cuts the power after 30 seconds.
SAVE_GRACE_S = 10  # The unit is allowed 20 seconds past the deadline.


def run_shutdown(host: Host) -> None:
    """Acts only during a real shutdown, since the unit may also be stopped by hand."""
    launch = read_launch(host)
    if launch and ask_systemctl(host, "is-system-running") == ["stopping"]:
        let_work_end(host, launch, time.monotonic() + SHUTDOWN_TIMEOUT_S)


def let_work_end(host: Host, launch: Launch, deadline: float) -> None:
    power_lasts_until = time.monotonic() + PREEMPTED_SHUTDOWN_S
    with suppress(OSError):
        write_file(host.run(SHUTTING_DOWN), b"", durable=False)
        # An empty record names no reason, but still shows that a copy of this disk is current.
        open(stop_record_path(host, launch), "a").close()
    # A preemption's notice can come together with its shutdown.
    notice = Task(Notices(host, launch).ends_at)
    notice.wait(NOTICE_TIMEOUT_S)
    is_preempted = notice.result is not None
    config = Config(host, launch)
    chosen = config.preempt_signal or signal.SIGTERM

    jobs = []
    with suppress(OSError):
        jobs = [JobFiles(host, key) for key in os.listdir(host.run(JOBS))]
    request = EndRequest("interrupted" if is_preempted else "stopped", chosen, None, is_preempted)
    jobs = [job for job in jobs if job.reach_runner(request)]

    processes, work = find_work(host, None, SCAN_TIMEOUT_S)
    # systemd has sent its own TERM to a unit that it is already stopping.
    stopping = set(list_units(host, "--state=deactivating"))
    work = {pid for pid in work if stopping.isdisjoint(_units_of(pid))}
    numbers = [chosen, signal.SIGTERM] if is_preempted else [signal.SIGTERM]
    checkpoint = Checkpoint(host, processes, work, *numbers)

    def is_over() -> bool:
        return (
            checkpoint.is_over()
            and not any(job.reach_runner() for job in jobs)
            and (not is_preempted or os.path.exists(host.path(HANDLED)))
        )

    # The cloud may cut the power at any moment, while one program has saved and another has not.
    while not is_over() and time.monotonic() < deadline:
        time.sleep(FLUSHED_EVERY_S)
        if not host.contained:
            os.sync()
    checkpoint.wait(deadline=0)  # This lets go of any script that is still frozen.
    if not is_preempted:
        save_before(config, deadline + SAVE_GRACE_S)
    elif time.monotonic() < power_lasts_until:
        # The guard's own save can come before the checkpoint of a program that it did not see.
        save_before(config, power_lasts_until)


def _units_of(pid: int) -> list[str]:
    return re.split(r"[/\n]", read_text(f"/proc/{pid}/cgroup"))
