"""Reads processes with `ps`, on Linux and macOS."""

from __future__ import annotations

import re
import sys

from gpud.vm.common.host import Host
from gpud.vm.common.programs import Program

USER_CGROUP = re.compile(r"/(user|machine)\.slice|docker[-/:]|libpod|kubepods|lxc\.payload")
USER_UIDS = range(1000, 60000)
# S adds the CPU time of ended children. The systems differ in how to ask for the environment.
_ALL, _WITH_ENVIRONMENT = ("-axwwS", "-axwwE") if sys.platform == "darwin" else ("axwwS", "axwwe")
# Linux's ps applies S only to this column.
CPU_TIME = "time" if sys.platform == "darwin" else "bsdtime"


class Ps:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._program = Program("/bin/ps", timeout_s=10)

    def lines(self, columns: str, flags: str = _ALL) -> list[str]:
        """Gives a line for each process, which begins with its pid."""
        _, output = self._program.run(flags, *(f"-o{name}=" for name in ["pid", *columns.split()]))
        return re.findall(r"^ *\d+ .*", output, re.MULTILINE)

    def marked(self) -> set[int]:
        """The pids that are the user's by uid or cgroup, or in a sandbox by their environment."""
        if self._host.contained:
            lines = self.lines("command", _WITH_ENVIRONMENT)
            lines = [line for line in lines if f" GPUD_ROOT={self._host.root} " in line + " "]
        else:
            lines = self.lines("uid cgroup")
            lines = [x for x in lines if int(x.split()[1]) in USER_UIDS or USER_CGROUP.search(x)]
        return {int(line.split()[0]) for line in lines}


def cpu_seconds(text: str) -> float:
    """From `[DD-]HH:MM:SS` or `MM:SS` on Linux, or `MM:SS.cc` on macOS."""
    days, _, clock = text.rpartition("-")
    parts = reversed(clock.split(":"))
    return int(days or 0) * 86400 + sum(float(part) * 60.0**n for n, part in enumerate(parts))
