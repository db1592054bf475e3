"""A node's part of the job: what its launcher starts there, and how that is ended."""

from __future__ import annotations

import signal
import time
from typing import Collection

from gpud.vm.jobs.log import log
from gpud.vm.jobs.nodes.layout import HOSTFILE, Layout
from gpud.vm.jobs.nodes.local_processes import LocalProcesses, Wrap
from gpud.vm.jobs.nodes.mpirun import (
    MPI_WORKER,
    Unsupported,
    hide_exits,
    mpirun_command,
    mpirun_variables,
)
from gpud.vm.jobs.nodes.shell_lines import shell_line
from gpud.vm.jobs.nodes.torchrun import TORCH_WORKER, torchrun_command

AFTER_SIGNAL_S = 120  # This is the longest notice that a cloud gives.
AFTER_FAULT_S = 30
# mpirun's daemons fail when any rank does, and it is mpirun that knows the rank's status.
DAEMON_FAILURE_COUNTS_AFTER_S = 10

_GET_TORCH = "Add torch to the job's environment, or choose another launcher."
_GET_MPI = "Add Open MPI to the job's environment or image, or choose another launcher."


class Workload:
    def __init__(self, layout: Layout, command: list[str], wrap: Wrap) -> None:
        self._layout = layout
        self._command = command
        self._serves_mpirun = layout.launcher == "mpirun" and layout.rank > 0
        layout.write_hosts(HOSTFILE, layout.addresses)
        variables = layout.variables()
        if layout.launcher == "mpirun":
            variables.update(mpirun_variables(layout, command))
        mark = {"torchrun": TORCH_WORKER, "mpirun": MPI_WORKER}.get(layout.launcher)
        self._processes = LocalProcesses(variables, mark, wrap)
        self._passed_on: set[int] = set()
        self._deadline: float | None = None  # This is set once the programs have been told to end.
        self._failed_at: float | None = None

    def start(self, daemon_command: str = "") -> None:
        """Starts the programs once. Under mpirun, a worker node waits for `daemon_command`."""
        if self._processes.is_started or self._deadline is not None:
            return
        if self._serves_mpirun:
            if daemon_command:
                self._processes.start(["sh", "-c", daemon_command], blocks_signals=True)
        elif self._layout.launcher == "mpirun":
            try:
                command = mpirun_command(self._layout, self._command)
            except Unsupported as error:
                self._processes.refuse(str(error), 2)
            else:
                # A shell's other steps would inherit the blocked signals.
                self._processes.start(command, _GET_MPI, blocks_signals=not shell_line(command))
        elif self._layout.launcher == "torchrun":
            self._processes.start(torchrun_command(self._command), _GET_TORCH)
        else:
            self._processes.start(self._command)

    def pass_on(self, own: Collection[int], groups: Collection[int] = ()) -> None:
        """Passes on each of this node's signals once, but only the first of the group's.

        A machine that shuts down gets more, which would cut short a checkpoint on one that stays.
        """
        signals = set(own)
        if groups and not (own or self._passed_on):
            signals = {signal.SIGTERM if signal.SIGTERM in groups else max(groups)}
        for number in sorted(signals - self._passed_on, reverse=True):
            log(f"passing {signal.Signals(number).name} on to this node's programs")
            self._signal(number, AFTER_SIGNAL_S)

    def end(self) -> None:
        """Sends TERM, unless the programs have had a signal and may be writing checkpoints."""
        if self._deadline is None:
            self._signal(signal.SIGTERM, AFTER_FAULT_S)

    def _signal(self, number: int, timeout_s: float) -> None:
        self._passed_on.add(number)
        self._deadline = time.monotonic() + timeout_s
        hide_exits()
        self._processes.signal(number)

    def failure(self) -> int:
        """The failed exit status, or 0 while there is no failure."""
        status = self._processes.status() or 0
        if status and self._serves_mpirun and status not in (126, 127):
            self._failed_at = self._failed_at or time.monotonic()
            if time.monotonic() - self._failed_at <= DAEMON_FAILURE_COUNTS_AFTER_S:
                return 0
        return status

    def is_over(self) -> bool:
        """Whether the work has ended. After a signal only workers count, as a launcher may hang."""
        if self._deadline is not None:
            return time.monotonic() > self._deadline or not self._processes.has_workers()
        has_nothing_to_run = self._serves_mpirun and not self._processes.is_started
        return self._processes.status() is not None or has_nothing_to_run

    def clear(self) -> None:
        self._processes.clear()
