"""Tells the guard that a transfer is work, however slow it is."""

import os
import subprocess
from contextlib import suppress


def hold_machine() -> None:
    """`cat` ends, and the hold with it, when this process does."""
    never_written, _ = os.pipe()
    with suppress(OSError):  # a machine with no guard does not stop itself
        command = ["gpud", "hold", "--", "cat"]
        quiet = subprocess.DEVNULL
        subprocess.Popen(command, stdin=never_written, stdout=quiet, stderr=quiet)
