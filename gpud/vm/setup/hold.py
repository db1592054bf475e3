"""Shows the guard, and the next poll, that the set-up is alive."""

from __future__ import annotations

import subprocess
import time
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from gpud.vm.common.host import write_file
from gpud.vm.setup.files import HEARTBEAT, LASTING, system

_EVERY_S = 2


class Hold:
    """Keeps the machine up by a hold around a small program that ends with this process.

    The work itself is not wrapped, as `gpud hold` refuses until the guard has been installed.
    """

    def __init__(self) -> None:
        self._program = LASTING / "set-up"  # The guard shows this name as the reason for the hold.
        self._holder: subprocess.Popen[bytes] | None = None
        self._renew_at = 0.0
        write_file(str(self._program), b"#!/bin/sh\nread -r _\n", mode=0o755)

    def renew(self) -> None:
        if time.monotonic() < self._renew_at:
            return
        self._renew_at = time.monotonic() + _EVERY_S
        HEARTBEAT.touch()
        if self._holder is None or self._holder.poll() is not None:
            command = [str(system("/usr/local/bin/gpud")), "hold", "--", str(self._program)]
            with suppress(OSError):
                self._holder = subprocess.Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL)
