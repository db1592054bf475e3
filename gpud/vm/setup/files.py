"""Where the set-up keeps things, and how far it has come."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from gpud.vm.common.host import write_file

ROOT = os.environ.get("GPUD_ROOT", "")  # This prefix of system paths is empty on a real machine.


def system(path: str) -> Path:
    return Path(ROOT + path)


def flush_disk() -> None:
    if not ROOT:  # A sandbox's page cache belongs to its host, and survives a stop.
        os.sync()


LASTING = system("/var/lib/gpud-setup")
THIS_BOOT = system("/run/gpud-setup")
HEARTBEAT = THIS_BOOT / "heartbeat"


class Progress:
    _PATH = LASTING / "progress.json"

    def __init__(self) -> None:
        # This lists the finished stages by each recipe's digest.
        self.finished: dict[str, list[str]] = {}
        # This is "installing" or "installed" until the first boot with the new driver.
        self.driver = ""
        self.begin("", 0)
        if self._PATH.exists():
            vars(self).update(json.loads(self._PATH.read_bytes()))

    def begin(self, run_id: str, log_start: int) -> None:
        self.run_id = run_id
        self.log_start = log_start
        self.state = "running"
        self.phase = "starting"
        # This counts how often each stage has started in this run.
        self.starts: dict[str, int] = {}

    def save(self, **changes: Any) -> None:
        vars(self).update(changes)
        write_file(str(self._PATH), json.dumps(vars(self)).encode())
