"""Runs one program at a time, as root or as the login user, within the deadlines."""

from __future__ import annotations

import os
import re
import select
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpud.vm.common.text import spell
from gpud.vm.setup import log
from gpud.vm.setup.files import ROOT, system
from gpud.vm.setup.request import Limits, Login

_KEPT_LINES = 20_000  # This is enough for a list of the installed packages.
_TICK_S = 0.2
_GRACE_S = 5
UNATTENDED = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}


class Failure(Exception):
    """A stage cannot go on. The message says why."""


class Outcome(NamedTuple):
    name: str
    status: int
    lines: list[str]

    @property
    def tail(self) -> str:
        return " | ".join(line.strip()[:200] for line in self.lines[-3:]) or "it printed nothing"

    def checked(self) -> Outcome:
        if self.status < 0:
            raise Failure(f"{self.name} was killed by signal {-self.status}: {self.tail}")
        if self.status:
            raise Failure(f"{self.name} exited with status {self.status}: {self.tail}")
        return self


class Steps(ABC):
    def __init__(self, login: Login, limits: Limits, private: Path) -> None:
        """`private` is a folder in memory, which the login user can write to."""
        self.login = login
        self.private = private
        self.limits = limits
        self.phase = ""
        self.has_updated_apt = False

    @abstractmethod
    def announce(self, phase: str) -> None: ...

    @abstractmethod
    def as_user(self, name: str, *command: str | Path, logged: bool = True) -> Outcome: ...

    @abstractmethod
    def _keep(self, lines: list[str]) -> None:
        """Logs a program's lines. It is also called with none during any wait, as a heartbeat."""

    def ask(self, *command: str | Path) -> str:
        """Runs a program as the user and gives its whole output, which is not logged."""
        answer = self.private / "answer"
        try:
            words = ("/bin/sh", "-c", 'exec "$@" >"$0"', answer, *command)
            self.as_user(os.path.basename(command[0]), *words, logged=False).checked()
            return os.fsdecode(answer.read_bytes())
        finally:
            answer.unlink(missing_ok=True)

    def pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self._keep([])
            time.sleep(min(seconds, _TICK_S))

    def as_root(
        self, path: str, *arguments: str, logged: bool = True, silence_s: float = 0
    ) -> Outcome:
        """Runs a program as root. `path` is absolute, so that a sandbox reaches only its own."""
        ours = {**UNATTENDED, "LC_ALL": "C"}
        command = [str(system(path)), *arguments]
        if os.geteuid() and not ROOT:
            command = ["sudo", "-n", "env", *map("=".join, ours.items()), *command]
        silence_s = silence_s or self.limits.system_silence_s
        return self._run(os.path.basename(path), command, {**os.environ, **ours}, silence_s, logged)

    def _run(
        self,
        name: str,
        command: Sequence[str],
        variables: dict[str, str],
        silence_s: float,
        logged: bool,
        before: Callable[[], None] | None = None,
    ) -> Outcome:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables,
                start_new_session=True,
                preexec_fn=before,
            )
        except FileNotFoundError:
            return Outcome(name, 127, [f"this image has no {name}"])
        assert process.stdout
        kept: deque[str] = deque(maxlen=_KEPT_LINES)
        try:
            for lines in self._output(process, process.stdout.fileno(), silence_s):
                kept.extend(lines)
                self._keep(lines if logged else [])
        except TimeoutError as overdue:
            tail = Outcome(name, 0, list(kept)).tail
            raise Failure(f"{name} {overdue}, and was stopped: {tail}") from None
        finally:
            _end(process)
            process.stdout.close()
        if not 0 <= process.returncode <= 128:
            # A shutdown ends the step and this process in either order, and is no failure.
            self.pause(self.limits.retry_s)
        return Outcome(name, process.returncode, list(kept))

    def _output(
        self, process: subprocess.Popen[bytes], pipe: int, silence_s: float
    ) -> Iterator[list[str]]:
        """Yields lines until the process ends, since its background jobs may keep the pipe open."""
        began = heard = time.monotonic()
        partial, overdue = b"", ""
        while not overdue:
            self._keep([])
            has_ended = process.poll() is not None
            is_ready = select.select([pipe], [], [], 0 if has_ended else _TICK_S)[0]
            if chunk := os.read(pipe, 1 << 20) if is_ready else b"":
                heard = time.monotonic()
                *whole, partial = re.split(rb"[\r\n]", partial + chunk)
                partial = partial[: 4 * log.LONGEST_LINE]
                yield _printable(whole)
            elif is_ready:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK_S)
            if has_ended:
                break
            if time.monotonic() - heard > silence_s:
                overdue = f"printed nothing for {spell(silence_s)}"
            elif time.monotonic() - began > self.limits.step_s:
                overdue = f"ran for {spell(self.limits.step_s)}"
        yield _printable([partial])
        if overdue:
            raise TimeoutError(overdue)


def _printable(lines: list[bytes]) -> list[str]:
    return list(filter(None, (log.printable(line.decode(errors="replace")) for line in lines)))


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(_GRACE_S)
