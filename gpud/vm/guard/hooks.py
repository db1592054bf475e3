"""Runs one of the user's commands as the login user, for a bounded time. Runs in a child."""

from __future__ import annotations

import os
import subprocess
import threading
import time

from gpud.vm.common.host import Host
from gpud.vm.common.programs import kill_group
from gpud.vm.processes.user import become

KEPT_OUTPUT_BYTES = 200
_START_MARK = "gpud-hook-starts"


def run_hook(
    host: Host,
    command: str,
    user: str,
    timeout_s: float,
    variables: dict[str, str],
    is_own: bool = False,
) -> None:
    """Runs the command and kills what it leaves in its group. Raises OSError if it fails.

    A command of gpud's own is POSIX sh, and is kept from the user's shell and profile.
    """
    environment = dict(os.environ) if host.contained else become(user)
    shell = environment.get("SHELL", "/bin/sh")
    environment.update(variables)
    if is_own or host.contained:
        _run(["/bin/sh", "-c", command], environment, timeout_s)
    else:
        run_at_login(shell, command, environment, timeout_s)


def run_at_login(shell: str, command: str, environment: dict[str, str], timeout_s: float) -> None:
    """Runs the command with `-lc`, or with `-c` if that never starts it, as under tcsh."""
    began, started = time.monotonic(), threading.Event()
    try:
        _run([shell, "-lc", f"echo {_START_MARK}; {command}"], environment, timeout_s, started)
    except OSError:
        if started.is_set() or time.monotonic() - began >= timeout_s:
            raise
    if not started.is_set():
        _run([shell, "-c", command], environment, timeout_s - (time.monotonic() - began))


def _run(
    words: list[str],
    environment: dict[str, str],
    timeout_s: float,
    started: threading.Event | None = None,
) -> None:
    home = environment.get("HOME") or os.path.expanduser("~")
    hook = subprocess.Popen(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=home if os.path.isdir(home) else "/",
        env=environment,
        start_new_session=True,
    )
    output = b""

    def keep_the_end() -> None:
        nonlocal output
        while hook.stdout and (more := os.read(hook.stdout.fileno(), 65536)):
            output += more
            if started and f"{_START_MARK}\n".encode() in output:
                started.set()
                output = output.partition(f"{_START_MARK}\n".encode())[2]
            output = output[-KEPT_OUTPUT_BYTES:]

    reader = threading.Thread(target=keep_the_end, daemon=True)
    reader.start()
    try:
        status = hook.wait(timeout_s)
    except subprocess.TimeoutExpired:
        raise OSError(f"it was ended after {timeout_s:.3g} seconds") from None
    finally:
        kill_group(hook)
    if status or started:
        reader.join(1)
    if status:
        last_lines = output.decode(errors="replace").strip().splitlines()[-1:]
        raise OSError(": ".join([f"status {status}", *last_lines]))
