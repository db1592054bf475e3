"""Starts the daemon's process from a client, and waits for it to end."""

import fcntl
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from gpud.errors import DaemonUnavailable
from gpud.home import Home

START_TIMEOUT_S = 30
STOP_TIMEOUT_S = 60
ALREADY_RUNNING_STATUS = 3
# A daemon that ends in good order adds this line to its lock file, after its pid.
STOPPED_MARK = "\nstopped"
_POLL_S = 0.01


def start_daemon(home: Home, connect: Callable[[], socket.socket]) -> socket.socket:
    """Connect to a new daemon, or to the one that another client started first."""
    home.create()
    deadline = time.monotonic() + START_TIMEOUT_S
    process = None
    while time.monotonic() < deadline:
        try:
            return connect()
        except OSError:
            status = process.returncode if process else ALREADY_RUNNING_STATUS
        if status == ALREADY_RUNNING_STATUS:
            if lock_holder(home) is None:
                process = _spawn(home)
        elif status is not None:
            last_words = home.startup_log.read_text(errors="replace").strip().splitlines()[-1:]
            raise DaemonUnavailable(f"The daemon could not start: {''.join(last_words)}")
        time.sleep(_POLL_S)
    raise DaemonUnavailable(f"The daemon did not answer in {START_TIMEOUT_S} s. See {home.log}.")


def wait_until_gone(home: Home, pid: int) -> None:
    deadline = time.monotonic() + STOP_TIMEOUT_S
    # The lock is empty if the daemon could not write its pid, as on a full disk.
    while lock_holder(home) in (str(pid), ""):
        if time.monotonic() > deadline:
            raise DaemonUnavailable(f"The daemon (pid {pid}) did not stop. See {home.log}.")
        time.sleep(_POLL_S)


def lock_holder(home: Home) -> str | None:
    """The pid that the running daemon wrote into its lock, or None if none runs."""
    with open(home.lock, "a+", opener=_privately) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            return lock.read().removesuffix(STOPPED_MARK)
    return None


def has_crashed(home: Home) -> bool:
    """Whether the last daemon is gone without having been stopped."""
    return lock_holder(home) is None and not home.lock.read_text().endswith(STOPPED_MARK)


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _spawn(home: Home) -> "subprocess.Popen[bytes]":
    # One malloc arena saves memory, as glibc would keep a grown heap for each thread.
    environment = {"MALLOC_ARENA_MAX": "1", **os.environ}
    if home.is_explicit:
        environment["GPUD_HOME"] = str(home.folder)
    with open(home.startup_log, "wb", opener=_privately) as log:
        process = subprocess.Popen(
            # -P and the working folder keep a user's own pricing/ or tui/ off the import path.
            [sys.executable, "-P", "-m", "gpud.daemon"],
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    # This reaps the daemon, which would be a zombie under a long-lived client.
    threading.Thread(target=process.wait, daemon=True).start()
    return process
