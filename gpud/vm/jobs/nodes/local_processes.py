"""The processes that a job has on this node."""

from __future__ import annotations

import os
import secrets
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial
from typing import Callable, Dict, List, Optional

from gpud.vm.common.host import read_text
from gpud.vm.common.pids import stat_fields, with_descendants
from gpud.vm.jobs.log import log
from gpud.vm.processes.parents import HeldParents, innermost
from gpud.vm.processes.process import Process
from gpud.vm.processes.signals import handles, leaders, send, send_and_wake

Wrap = Optional[Callable[[List[str], Dict[str, str]], List[str]]]

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
EXIT_GRACE_S = 2
_MARK = "GPUD_NODE_RUN"
_HAS_PROC = os.path.exists("/proc/self/environ")


class LocalProcesses:
    """Workers run the user's program; the engine, if any, is what started them.

    Signals go to the workers themselves. mpirun would kill them a second after a SIGTERM, and
    torchrun dies of a SIGUSR1. Both put them in groups of their own, so they are known by their
    environment. Where that cannot be read, as in some containers, the engine stands for them.
    """

    def __init__(self, variables: dict[str, str], worker_mark: str | None, wrap: Wrap) -> None:
        self._variables = {**variables, _MARK: secrets.token_hex(8)}
        self._worker_mark = worker_mark or _MARK
        self._wrap = wrap
        self._sees_workers = _HAS_PROC and not wrap
        self._process: subprocess.Popen[bytes] | None = None
        self._refusal: int | None = None
        self._parents = HeldParents({}, [], ())
        self.is_started = False

    def start(self, command: list[str], if_missing: str = "", blocks_signals: bool = False) -> None:
        """With `blocks_signals`, the engine never sees a signal, and must unblock its workers'."""
        self.is_started = True
        words = self._wrap(command, self._variables) if self._wrap else command
        block_signals = partial(signal.pthread_sigmask, signal.SIG_BLOCK, SIGNALS)
        try:
            self._process = subprocess.Popen(
                words,
                env={**os.environ, **self._variables},
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                preexec_fn=block_signals if blocks_signals and self._sees_workers else None,
            )
        except FileNotFoundError:
            advice = "" if self._wrap else if_missing
            self.refuse(f"{words[0]} was not found. {advice}".strip(), 127)
        except OSError as error:
            self.refuse(f"{words[0]} cannot be run: {error.strerror}.", 126)

    def refuse(self, reason: str, status: int) -> None:
        log(reason)
        self.is_started, self._refusal = True, status

    def status(self) -> int | None:
        """The exit status as a shell would give it, or None while it runs."""
        self._parents.end_finished()
        code = self._process.poll() if self._process else self._refusal
        return 128 - code if code and code < 0 else code

    def has_workers(self) -> bool:
        self._parents.end_finished()
        return bool(self._find(self._worker_mark)) if self._sees_workers else self._is_running()

    def signal(self, number: int) -> None:
        workers = self._find(self._worker_mark)
        # With no engine, a container's client would pass for a worker, and repeat the signal.
        self._sees_workers |= bool(workers) and self._worker_mark != _MARK
        if self._sees_workers:
            programs = leaders(workers, number)
            self._parents.release()
            handlers = innermost([each for each in programs if handles(each, number)], workers)
            self._parents = HeldParents(workers, handlers, workers)
            send_and_wake([each for each in programs if each.pid not in self._parents.pids], number)
        else:
            self._signal_group(number)

    def clear(self) -> None:
        """Ends all that is left, after a moment for the engine to pass on its workers' output."""
        self._signal_all(signal.SIGTERM)
        deadline = time.monotonic() + EXIT_GRACE_S
        while (self._is_running() or self._find(_MARK)) and time.monotonic() < deadline:
            time.sleep(0.02)
        deadline += EXIT_GRACE_S  # A process that is stuck in a driver outlives even SIGKILL.
        while (self._is_running() or self._find(_MARK)) and time.monotonic() < deadline:
            self._signal_all(signal.SIGKILL)
            time.sleep(0.02)

    def _is_running(self) -> bool:
        return bool(self._process and self._process.poll() is None)

    def _signal_all(self, number: int) -> None:
        self._signal_group(number)
        send(list(self._find(_MARK).values()), number)
        self._parents.release()

    def _signal_group(self, number: int) -> None:
        if self._process and self._is_running():
            with suppress(OSError):
                os.killpg(self._process.pid, number)

    def _find(self, variable: str) -> dict[int, Process]:
        """Finds this run's processes that have the variable, or have wiped their environment."""
        mark = f"\0{_MARK}={self._variables[_MARK]}\0"
        table = _living()
        environments = {pid: "\0" + read_text(f"/proc/{pid}/environ") for pid in table}
        ours = {pid for pid in table if mark in environments[pid]}
        if self._process and self._is_running():
            ours |= table.keys() & {self._process.pid}
        ours = with_descendants(ours, {pid: each.parent for pid, each in table.items()})
        return {
            pid: table[pid]._replace(words=tuple(read_text(f"/proc/{pid}/cmdline").split("\0")))
            for pid in ours
            if f"\0{variable}=" in environments[pid] or mark not in environments[pid]
        }


def _living() -> dict[int, Process]:
    table = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc") if _HAS_PROC else ())):
        fields = stat_fields(pid)
        if fields and fields[0] != "Z":
            table[pid] = Process(pid, int(fields[1]), born=fields[19], words=("",))
    return table
