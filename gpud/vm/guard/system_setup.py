"""Keeps systemd from harming the user's work: at their last logout, and at a shutdown."""

from __future__ import annotations

import os
import sys
import time

from gpud.vm.common.host import GUARD_ARCHIVE, Host, write_file
from gpud.vm.common.systemd import ask_systemctl, list_units, run_tool, start_transient_unit
from gpud.vm.guard.tasks import Task
from gpud.vm.processes.signals import SHUTDOWN_TIMEOUT_S

RETRY_S = 30
SHUTDOWN_UNIT = "gpud-shutdown.service"
LINGERING = "lingering"  # This file names the user for whom gpud turned lingering on.
# systemd stops units in the reverse of their order, so all of these outlast SHUTDOWN_UNIT.
_UNITS = (
    "multi-user.target network-online.target remote-fs.target gpud.service ssh.service "
    "cron.service docker.service containerd.service blk-availability.service"
)
# Units of these kinds come and go. Each drop-in folder's name maps to the units' pattern.
_UNIT_KINDS = {
    "mount": "*.mount",
    "session-.scope": "session-*.scope",
    "user@.service": "user@*.service",
    "run-.service": "run-*.service",
    "docker-.scope": "docker-*.scope",
    "libpod-.scope": "libpod-*.scope",
    "gpud-job-.scope": "gpud-job-*.scope",
}


class SystemSetup:
    """Works in the background, and tries again until it has succeeded."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._task: Task | None = None
        self._user: str | None = None
        self._retry_at = 0.0

    def tick(self, user: str) -> None:
        """Starts or retries the set-up. `user` is empty until a daemon has named the login."""
        task, now = self._task, time.monotonic()
        if self._host.contained or (task and not task.is_done):
            return
        if user != self._user or (task and task.error and now >= self._retry_at):
            self._user, self._retry_at = user, now + RETRY_S
            self._task = Task(lambda: self._set_up(user))

    def _set_up(self, user: str) -> None:
        try:
            try:
                arm_for_shutdown(self._host)
            finally:
                if user:
                    enable_lingering(self._host, user)
        except OSError as error:
            print(f"The system is not fully set up: {error}", file=sys.stderr, flush=True)
            raise


def arm_for_shutdown(host: Host) -> None:
    """Adds a unit that stops first, before logind's HUP or Docker's KILL can cut a checkpoint."""
    if ask_systemctl(host, "is-active", SHUTDOWN_UNIT) == ["active"]:
        return
    for kind in _UNIT_KINDS:
        folder = host.path(f"/run/systemd/system/{kind}.d")
        os.makedirs(folder, exist_ok=True)
        text = f"[Unit]\nBefore={SHUTDOWN_UNIT}\n"
        write_file(f"{folder}/gpud.conf", text.encode(), durable=False)
    # The files above reach only the units that start from now on.
    after = _UNITS.split() + list_units(host, "--all", *_UNIT_KINDS.values())
    command = [sys.executable, "-I", "-S", host.lasting(GUARD_ARCHIVE), "shutdown"]
    start_transient_unit(
        host,
        SHUTDOWN_UNIT,
        "ignore-dependencies",  # It must not wait for a unit that is slow to start.
        ["Description", "s", "gpud: gives programs time to checkpoint at a shutdown"],
        ["Type", "s", "oneshot"],
        ["RemainAfterExit", "b", "true"],
        ["TimeoutStopUSec", "t", str((SHUTDOWN_TIMEOUT_S + 20) * 10**6)],
        ["After", "as", str(len(after)), *after],
        ["ExecStop", "a(sasb)", "1", command[0], str(len(command)), *command, "false"],
    )


def enable_lingering(host: Host, user: str) -> None:
    """Turns lingering on, or logind would remove a job's shared memory at the last logout."""
    if not os.path.exists(host.path(f"/var/lib/systemd/linger/{user}")):
        run_tool(host, "/usr/bin/loginctl", "enable-linger", "--", user)
        write_file(host.lasting(LINGERING), user.encode())
