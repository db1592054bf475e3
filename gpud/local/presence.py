"""Whether a person is waiting at a terminal for the `ssh` that started this process."""

import getopt
import os
import re
import termios
from collections.abc import Sequence
from contextlib import suppress

import psutil

_SSH_OPTIONS = "1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_BATCH_MODE = re.compile(r"batchmode[\s=]+(yes|true)", re.IGNORECASE)


def attended_terminal() -> int | None:
    """Opens the controlling terminal if a person is waiting at it, and otherwise returns None."""
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        return None
    with suppress(OSError, termios.error, psutil.Error):
        is_in_front = os.tcgetpgrp(terminal) == os.getpgrp()
        # Raw mode means that an editor or a shell's completion, not a person, started this ssh.
        is_line_by_line = termios.tcgetattr(terminal)[3] & termios.ICANON
        ssh = psutil.Process(os.getppid())
        is_redialled = (parent := ssh.parent()) is not None and parent.name() == "autossh"
        if is_in_front and is_line_by_line and not is_redialled and not is_scripted(ssh.cmdline()):
            return terminal
    os.close(terminal)
    return None


def is_scripted(ssh: Sequence[str]) -> bool:
    """Whether ssh's arguments show that a program runs it.

    VS Code has a terminal, but passes -T.
    """
    try:
        before_host, rest = getopt.getopt(list(ssh[1:]), _SSH_OPTIONS)
        after_host = [] if "--" in ssh[: -len(rest)] else getopt.getopt(rest[1:], _SSH_OPTIONS)[0]
    except getopt.GetoptError:
        return False
    return any(
        flag == "-T" or (flag == "-o" and _BATCH_MODE.match(value))
        for flag, value in (*before_host, *after_host)
    )
