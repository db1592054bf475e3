"""Tells the guard that a transfer is work, however slow it is."""

import os
import subprocess
from contextlib import suppress


def hold_machine() -> None:
    """Holds the machine up until this process ends, which closes the pipe that `cat` reads."""
    never_written, _ = os.pipe()
    with suppress(OSError):  # A machine without the guard's command does not stop itself.
        command = ["gpud", "hold", "--", "cat"]
        quiet = subprocess.DEVNULL
        subprocess.Popen(command, stdin=never_written, stdout=quiet, stderr=quiet)
