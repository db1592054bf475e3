"""Runs a system program that may hang beyond killing, as nvidia-smi does on a broken driver."""

from __future__ import annotations

import os
import signal
import subprocess
from contextlib import suppress


class NoAnswer(Exception):
    """The program hung or could not start. The text reads on from the program's name."""


def kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


class Program:
    def __init__(self, path: str, timeout_s: float) -> None:
        self.path = path
        self._timeout_s = timeout_s
        self._latest: subprocess.Popen[bytes] | None = None

    def run(self, *arguments: str) -> tuple[int, str]:
        """Gives the exit status and all output. No second copy starts while one is stuck."""
        try:
            if self._latest:
                self._latest.wait(1)
            self._latest = process = subprocess.Popen(
                [self.path, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, "LC_ALL": "C"},
                start_new_session=True,
            )
            output, _ = process.communicate(timeout=self._timeout_s)
        except subprocess.TimeoutExpired:
            assert self._latest and self._latest.stdout
            kill_group(self._latest)
            self._latest.stdout.close()
            raise NoAnswer("does not answer") from None
        except OSError as error:
            raise NoAnswer(f"cannot be run ({error.strerror})") from None
        return process.returncode, output.decode(errors="replace")
