"""The steps of a set-up, which runs as root, holds the machine and keeps a log."""

from __future__ import annotations

import os
import pwd
import time
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from gpud.vm.common.host import write_file
from gpud.vm.setup import log
from gpud.vm.setup.files import HEARTBEAT, LASTING, THIS_BOOT, Progress, system
from gpud.vm.setup.request import Limits, Login
from gpud.vm.setup.steps import UNATTENDED, Outcome, Steps

MOST_LOG_BYTES = 50_000_000  # One run logs at most this much, so that no step fills the disk.
# A profile may have changed the folder, `cd` itself, or the PATH to one without the system's.
_IN_THE_HOME = 'echo >>"$1" && builtin cd -- "$0" && shift && PATH=$PATH:/usr/bin:/bin && exec "$@"'
_ACTIVATE = '. "$GPUD_ROOT/opt/gpud/activate" 2>/dev/null; '
_HELD = str(LASTING / "set-up")  # The guard shows this name as the reason for the hold.
_RENEW_EVERY_S = 2


class SetupSteps(Steps):
    def __init__(self, progress: Progress, login: Login, limits: Limits) -> None:
        super().__init__(login, limits, THIS_BOOT / "private")
        self.progress = progress
        self.phase = progress.phase
        self._holder: Popen[bytes] | None = None
        self._renew_at = 0.0
        write_file(_HELD, b"#!/bin/sh\nread -r _\n", mode=0o755)
        self._user = pwd.getpwuid(login.uid) if login.uid != os.geteuid() else None
        self.shell = self._user.pw_shell if self._user else os.environ.get("SHELL", "")
        self.private.mkdir(0o700, exist_ok=True)
        self.give_to_user(self.private)

    def announce(self, phase: str) -> None:
        self.phase = phase
        if phase != self.progress.phase:
            log.append(f"== {phase}")
            self.progress.save(phase=phase)

    def give_to_user(self, path: Path | int) -> None:
        if self._user:
            os.chown(path, self._user.pw_uid, self._user.pw_gid)

    def as_user(self, name: str, *command: str | Path, logged: bool = True) -> Outcome:
        """Runs it in a login shell, for the variables that the image and earlier stages set."""
        variables = {key: text for key, text in os.environ.items() if not key.startswith("SUDO_")}
        variables.update(UNATTENDED, HOME=self.login.home, PATH=self.login.path)
        if self._user:
            user = self._user
            variables.update(USER=user.pw_name, LOGNAME=user.pw_name, SHELL=user.pw_shell)
        started, silence_s = self.private / "started", self.limits.user_silence_s
        started.unlink(missing_ok=True)
        # A profile that starts another shell in its place would run nothing, and succeed.
        for start in (("-lc", _IN_THE_HOME), ("-c", _ACTIVATE + _IN_THE_HOME)):
            shell = ["/bin/bash", *start, self.login.home, str(started), *map(str, command)]
            outcome = self._run(name, shell, variables, silence_s, logged, self._become_user)
            if started.exists():
                break
        return outcome

    def _keep(self, lines: list[str]) -> None:
        if time.monotonic() >= self._renew_at:
            self._renew_hold()
        if lines and log.size() - self.progress.log_start < MOST_LOG_BYTES:
            log.append(*lines)

    def _renew_hold(self) -> None:
        """Shows the next poll that the set-up lives, and holds a program that ends with it.

        The work itself is not wrapped, as `gpud hold` refuses until the guard has been installed.
        """
        self._renew_at = time.monotonic() + _RENEW_EVERY_S
        HEARTBEAT.touch()
        if self._holder is None or self._holder.poll() is not None:
            command = [str(system("/usr/local/bin/gpud")), "hold", "--", _HELD]
            with suppress(OSError):
                self._holder = Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL)

    def _become_user(self) -> None:
        if self._user:
            self.give_to_user(1)  # The user must own the pipe to open /dev/stderr.
            os.initgroups(self._user.pw_name, self._user.pw_gid)
            os.setgid(self._user.pw_gid)
            os.setuid(self._user.pw_uid)
