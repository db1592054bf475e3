"""Notices logins and SSH commands that began and ended between two samples."""

from __future__ import annotations

from typing import NamedTuple

from gpud.vm.common.host import Host
from gpud.vm.processes.proc_reader import modified

# Each login to a terminal writes to one of these files.
LOGIN_RECORDS = ("/var/log/wtmp", "/var/log/wtmp.db")
# This folder changes with each connection that authenticates, and not with failed attempts.
SESSIONS = "/run/systemd/sessions"


class SshProcess(NamedTuple):
    reaped: int  # This grows whenever one of its children ends.
    children: frozenset[int]
    is_listener: bool  # A listener's children are connections, and any other's are commands.


class VisitMeter:
    def __init__(self, host: Host, ssh_processes: dict[int, SshProcess]) -> None:
        self._host = host
        self._ssh_processes = ssh_processes
        self._records, self._sessions = self._stamps()

    def was_visited(self, ssh_processes: dict[int, SshProcess]) -> bool:
        before, records, sessions = self._ssh_processes, self._records, self._sessions
        self._ssh_processes = ssh_processes
        self._records, self._sessions = self._stamps()
        # A child that a sample has seen, such as the daemon's connection, was judged then.
        return records != self._records or any(
            pid in before
            and server.reaped > before[pid].reaped
            and server.children == before[pid].children
            and (not server.is_listener or sessions != self._sessions)
            for pid, server in ssh_processes.items()
        )

    def _stamps(self) -> tuple[list[float], float]:
        records = [modified(self._host.path(path)) for path in LOGIN_RECORDS]
        return records, modified(self._host.path(SESSIONS))
