"""Looks into a command that was typed as one quoted line, and so comes as `sh -c LINE`."""

from __future__ import annotations

import os
import re
import shlex

from gpud.vm.processes.process import SHELL

_NEEDS_A_SHELL = re.compile(r"[|&;<>()$`\\*?\[\]{}#~\n]")


def shell_line(command: list[str]) -> str:
    is_shell = SHELL.fullmatch(os.path.basename(command[0]))
    has_only_options = all(word.startswith("-") for word in command[1:-1])
    return command[-1] if is_shell and has_only_options and command[-2:-1] == ["-c"] else ""


def unshelled(command: list[str], programs: str) -> list[str]:
    """Unwraps `sh -c LINE` into words, if the line only runs one of the named programs."""
    line = shell_line(command)
    try:
        words = [] if _NEEDS_A_SHELL.search(line) else shlex.split(line)
    except ValueError:
        return command
    is_plain = words and "=" not in words[0] and re.fullmatch(programs, os.path.basename(words[0]))
    return words if is_plain else command


def runs_in_a_shell(command: list[str], engines: str) -> bool:
    """Whether a shell line starts one of the launchers itself, and so needs none around it."""
    return bool(re.search(rf"(^|[\s;&|(/])({engines})\s", shell_line(command)))
