"""What an init does in a real VM: starts programs and units, adopts orphans and reaps them all."""

import asyncio
import ctypes
import fcntl
import os
import re
import signal
import subprocess
import sys
import termios
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpud.clouds.sandbox.disk import HOME, INIT_PIPE

_PR_SET_CHILD_SUBREAPER = 36


class Child:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.process = process
        self.ended = asyncio.Event()

    async def wait(self) -> int:
        """Waits for the program, and returns its exit status, or minus the signal that ended it."""
        await self.ended.wait()
        return self.process.returncode

    def signal_group(self, number: int) -> None:
        if not self.ended.is_set():  # until it is reaped, its pid cannot be another's
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)


class Init:
    def __init__(self, root: Path, environment: dict[str, str]) -> None:
        self.environment = environment
        self.power_off_asked = asyncio.Event()
        self.wants_reboot = False
        self._root = root
        self._children: dict[int, Child] = {}
        self._units: dict[str, Child] = {}
        self._unread = b""
        if sys.platform == "linux":
            # An orphan stays a descendant, so it is found even if it has cleared its environment.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGCHLD, self.reap)
        pipe = os.open(root / INIT_PIPE, os.O_RDWR | os.O_NONBLOCK)
        loop.add_reader(pipe, self._read_requests, pipe)

    def spawn(
        self, command: Sequence[str], streams: Sequence[int], variables: Mapping[str, str] = {}
    ) -> Child:
        """Start a session on the three standard `streams`. A terminal becomes its own."""
        home = self._root / HOME
        process = subprocess.Popen(
            command,
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            cwd=home if home.is_dir() else self._root,
            env={**self.environment, **variables},
            start_new_session=True,
            preexec_fn=_take_terminal if os.isatty(streams[0]) else None,
        )
        self._children[process.pid] = Child(process)
        return self._children[process.pid]

    def spawn_service(self, name: str, command: Sequence[str]) -> Child:
        with open(os.devnull) as nothing, (self._root / f"var/log/{name}.log").open("ab") as log:
            return self.spawn(command, (nothing.fileno(), log.fileno(), log.fileno()))

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._children.pop(ended[0], None):
                    child.process.returncode = os.waitstatus_to_exitcode(ended[1])
                    child.ended.set()

    def _read_requests(self, pipe: int) -> None:
        *lines, self._unread = (self._unread + os.read(pipe, 65536)).split(b"\n")
        for line in lines:
            self._systemctl(os.fsdecode(line).split())

    def _systemctl(self, arguments: list[str]) -> None:
        verb, *units = [word for word in arguments if not word.startswith("-")] or [""]
        if verb in ("poweroff", "halt", "reboot"):
            self.wants_reboot = verb == "reboot" and not self.power_off_asked.is_set()
            self.power_off_asked.set()
        for unit in (name if "." in name else f"{name}.service" for name in units):
            if verb in ("stop", "restart") and unit in self._units:
                self._units.pop(unit).signal_group(signal.SIGKILL)
            if verb in ("start", "restart") or (verb == "enable" and "--now" in arguments):
                self._start_unit(unit)

    def _start_unit(self, unit: str) -> None:
        definition = self._root / "etc/systemd/system" / unit
        is_running = unit in self._units and not self._units[unit].ended.is_set()
        if is_running or self.power_off_asked.is_set() or not definition.is_file():
            return
        if line := re.search(r"^ExecStart=(.+)", definition.read_text(), re.MULTILINE):
            self._units[unit] = self.spawn_service(unit, ["/bin/sh", "-c", f"exec {line[1]}"])


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
