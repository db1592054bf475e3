"""The work that a `ChildTask` does in its own process. Each kind imports only what it needs."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from typing import Any

from gpud.vm.common.host import Host, Launch
from gpud.vm.processes.user import reset_oom_score

# A shutdown sends TERM, and must not cancel a save, so cancelling uses another signal.
CANCEL = signal.SIGUSR1


def _say(**line: Any) -> None:
    try:
        os.write(sys.stdout.fileno(), json.dumps(line).encode() + b"\n")
    except BrokenPipeError:
        os._exit(1)  # The guard has gone, and the next one starts the task again if needed.


def _do(name: str, host: Host, launch: Launch, details: dict[str, Any]) -> Any:
    if name == "hook":
        from gpud.vm.guard.hooks import run_hook

        run_hook(host, **details)
    elif name == "webhook":
        from gpud.vm.guard.webhook import post

        post(**details)
    elif name == "inventory":
        from gpud.vm.guard.inventory.commands import answer

        return answer(host, **details)
    elif name == "permission":
        from gpud.vm.guard.providers.azure_permission import confirm_permission

        confirm_permission(host, launch)
    else:
        from gpud.vm.guard.scratch.backup import bytes_short, restore, save

        if name == "measure":
            return bytes_short(host, launch), time.process_time()
        step = save if name == "save" else restore
        step(host, launch, lambda text: _say(progress=text), **details)
    return None


def run_child_task(name: str) -> None:
    signal.signal(CANCEL, lambda *_: sys.exit(1))
    host_fields, launch_fields, details = json.load(sys.stdin)
    host = Host(*host_fields)
    reset_oom_score(host)
    try:
        _say(result=_do(name, host, Launch(*launch_fields), details))
    except OSError as error:
        _say(error=str(error))
