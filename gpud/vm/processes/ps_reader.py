"""Reads processes with `ps`, for a sandbox on a system that has no /proc. It sees no disk use."""

from __future__ import annotations

import re
from typing import Container

from gpud.vm.common.host import Host
from gpud.vm.common.ps import CPU_TIME, Ps, cpu_seconds
from gpud.vm.processes.process import Process

_NO_COMMAND = re.compile(r"[\[(][^ :]+[\])]")


class PsReader:
    def __init__(self, host: Host) -> None:
        self._ps = Ps(host)

    def read(self, users: Container[tuple[int, str]]) -> list[Process]:
        table = self._ps.lines(f"ppid stat tty {CPU_TIME} lstart command")
        marked = self._ps.marked()
        return [parse_line(line, marked) for line in table]


def parse_line(line: str, marked: Container[int]) -> Process:
    pid, parent, state, tty, cpu_time, *rest = line.split()
    return Process(
        pid=int(pid),
        parent=int(parent),
        born=" ".join(rest[:5]),
        words=tuple(rest[5:] or ["?"]),
        state="Z" if _NO_COMMAND.fullmatch(" ".join(rest[5:])) else state[0].replace("U", "D"),
        terminal=f"/dev/{tty}" if "s" in state and "?" not in tty else None,
        cpu_s=cpu_seconds(cpu_time),
        marked=int(pid) in marked,
    )
