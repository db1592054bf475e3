"""The processes of one job: how they are found, and which of them a signal is for."""

from __future__ import annotations

import os
import signal
import sys

from gpud.vm.common.host import Host, read_text
from gpud.vm.common.pids import with_descendants
from gpud.vm.processes.filters import filters_among
from gpud.vm.processes.parents import HeldParents, innermost
from gpud.vm.processes.proc_reader import reader_for
from gpud.vm.processes.process import JOB_MARK, Process, still_alive
from gpud.vm.processes.signals import handles, leaders, send, send_and_wake

_PR_SET_CHILD_SUBREAPER = 36


class ProcessTree:
    def __init__(self, host: Host, key: str) -> None:
        self._host = host
        self.mark = f"{read_text(host.run('boot'))}-{key}"
        self._known: set[tuple[int, str]] = set()
        self.parents = HeldParents({}, [], ())
        if sys.platform == "linux":
            import ctypes

            # Orphans become this process's children, so they can still be found.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def members(self) -> dict[int, Process]:
        """Finds this process's descendants, and those with the job's mark, as in a container."""
        table = reader_for(self._host).read(())
        found = {os.getpid()} | {
            each.pid for each in table if each.key in self._known or self._has_mark(each.pid)
        }
        found = with_descendants(found, {each.pid: each.parent for each in table})
        found = set(still_alive(found - {os.getpid()}))
        self._known = {each.key for each in table if each.pid in found}
        return {each.pid: each for each in table if each.pid in found}

    def signal_all(self, number: int) -> list[int]:
        members = list(self.members().values())
        send(members, number)
        self.parents.release()
        return send(members, signal.SIGCONT)

    def signal_command(self, number: int) -> list[int]:
        """Signals the programs that handle it, but not their workers. Gives the pids to await."""
        members = self.members()
        handlers = innermost([x for x in leaders(members, number) if handles(x, number)], members)
        self.parents.release()
        if not handlers:
            filters = filters_among(members)
            send_and_wake([x for x in members.values() if x.pid not in filters], number)
            return list(members)
        self.parents = HeldParents(members, handlers, members)
        return send_and_wake(handlers, number) + self.parents.pids

    def _has_mark(self, pid: int) -> bool:
        return f"{JOB_MARK}={self.mark}" in read_text(f"/proc/{pid}/environ").split("\0")
