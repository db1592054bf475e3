"""Runs slow work off the guard's loop: on a thread, or in a child that frees its memory."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, Callable

from gpud.vm.common.host import GUARD_ARCHIVE, Host
from gpud.vm.guard.child_tasks import CANCEL
from gpud.vm.guard.config import Config


class Task:
    def __init__(self, work: Callable[[], Any]) -> None:
        self.result: Any = None
        self.error: str | None = None
        self.progress = ""
        self._thread = threading.Thread(target=self._do, args=[work], daemon=True)
        self._thread.start()

    @property
    def is_done(self) -> bool:
        return not self._thread.is_alive()

    def wait(self, timeout_s: float | None = None) -> None:
        self._thread.join(timeout_s)

    def cancel(self) -> None:
        """Does nothing, as only a `ChildTask` can be interrupted."""

    def _do(self, work: Callable[[], Any]) -> None:
        try:
            self.result = work()
        except Exception as error:
            self.error = str(error) or type(error).__name__


class ChildTask(Task):
    """Runs one of `child_tasks`. Its details go through a pipe, as a command line is public."""

    def __init__(self, config: Config, name: str, **details: Any) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._is_cancelled = False
        order = json.dumps([config.host, config.launch, details]).encode()
        super().__init__(lambda: self._run(config.host, name, order))

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._child:
            self._child.send_signal(CANCEL)

    def _run(self, host: Host, name: str, order: bytes) -> Any:
        last: dict[str, Any] = {}
        with subprocess.Popen(
            [sys.executable, "-I", "-S", host.lasting(GUARD_ARCHIVE), "errand", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "GPUD_ROOT": host.root},
            # The child outlives a replaced guard, so that a hook keeps its time limit.
            start_new_session=True,
        ) as child:
            self._child = child
            assert child.stdin and child.stdout
            with suppress(BrokenPipeError), child.stdin:
                child.stdin.write(order)
            if self._is_cancelled:
                child.send_signal(CANCEL)
            for line in child.stdout:
                last = json.loads(line)
                self.progress = last.get("progress", self.progress)
        if "result" not in last:
            raise OSError(last.get("error", f"it ended with status {child.returncode}"))
        return last["result"]
