"""Answers one call: starts the set-up if it has to, and prints how it stands."""

from __future__ import annotations

import fcntl
import json
import os
import select
import time
import traceback

from gpud.vm.setup import log
from gpud.vm.setup.files import HEARTBEAT, LASTING, THIS_BOOT, Progress
from gpud.vm.setup.request import STATE_MARK, Limits, Login, Request

SHUTDOWN_S = 180  # A silent set-up gets this long, as a reboot may be under way.
_QUICK_S = 0.5  # A run that only checks the GPU usually ends within this wait.


def main(request_json: bytes, uid: str, home: str, path: str) -> None:
    fields = json.loads(request_json)
    request = Request(**{**fields, "limits": Limits(*fields["limits"])})
    try:
        answer = _answer(request, Login(int(uid), home, path))
    except OSError as error:
        phase = f"set-up failed: {error}"
        answer = {"state": "failed", "phase": phase, "log": [], "offset": request.offset}
    print(f"\n{STATE_MARK}{json.dumps(answer)}")


def _answer(request: Request, login: Login) -> dict[str, object]:
    LASTING.mkdir(parents=True, exist_ok=True)
    log.LOG.touch(0o600)
    lock = os.open(THIS_BOOT / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pass
    else:
        _start_if_needed(request, login)
    os.close(lock)
    progress = Progress()
    lines, offset, has_more = log.page(max(request.offset, progress.log_start))
    is_final = progress.state != "running" and progress.run_id == request.run_id and not has_more
    state = progress.state if is_final else "running"
    phase = progress.phase if state == progress.state else "finishing"
    return {"state": state, "phase": phase[:1000], "log": lines, "offset": offset}


def _start_if_needed(request: Request, login: Login) -> None:
    """Starts the set-up. The caller holds the lock, which the set-up inherits for its life."""
    progress = Progress()
    if progress.run_id != request.run_id:
        progress.begin(request.run_id, log.size())
        progress.save()
    elif progress.state != "running":
        return
    elif HEARTBEAT.exists():
        if time.time() - HEARTBEAT.stat().st_mtime > SHUTDOWN_S:
            cause = "it was killed, or the disk is full"
            progress.save(state="failed", phase=f"set-up failed while {progress.phase}: {cause}")
        return
    HEARTBEAT.touch()
    ended, alive = os.pipe()
    if os.fork() == 0:
        _work_detached(request, login, progress)
    os.close(alive)
    select.select([ended], [], [], _QUICK_S)


def _work_detached(request: Request, login: Login, progress: Progress) -> None:
    try:
        os.setsid()
        os.chdir("/")
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nothing, stream)
        # Most calls only read the state, and need not import this.
        from gpud.vm.setup.stages import set_up

        set_up(request, login, progress)
    except Exception as error:
        log.append(*traceback.format_exc().splitlines())
        progress.save(state="failed", phase=f"set-up failed while {progress.phase}: {error!r}")
    finally:
        os._exit(0)
