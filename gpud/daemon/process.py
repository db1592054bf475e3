"""The daemon as a process: its lock, log, socket and signals."""

import asyncio
import contextlib
import fcntl
import gc
import logging
import os
import signal
import sys
import tempfile
import time
from collections.abc import Mapping
from logging.handlers import RotatingFileHandler
from typing import IO, NoReturn

from gpud import __version__
from gpud.daemon_process import ALREADY_RUNNING_STATUS, STOPPED_MARK
from gpud.errors import GpudError
from gpud.home import Home
from gpud.machines import sync_process
from gpud.store.reserve import Reserve
from gpud.util.logins import login_variables
from gpud.util.startup import quick_imports
from gpud.vm.common.uptime import uptime

LOG_BYTES = 2_000_000
OLD_LOGS = 3
HOME_CHECK_S = 10

log = logging.getLogger(__name__)


def run(home: Home) -> NoReturn:
    sync_process.users_umask = os.umask(0o077)
    home.create()
    Reserve(home.reserve).leave_room()
    # Python's search for a temporary folder fails on a full disk, and importing asyncssh needs one.
    tempfile.tempdir = str(home.folder)
    lock = _take_lock(home)
    _start_log(home)
    # Logins stay in memory, out of the environment that child processes and SDKs would read.
    logins: list[Mapping[str, str]] = [login_variables(os.environ)]
    for name in logins[0].keys() - {"AWS_EC2_METADATA_DISABLED"}:
        del os.environ[name]
    status = 0
    try:
        _serve_through_damage(home, lock, logins)
        with contextlib.suppress(OSError):  # The disk may be full.
            os.write(lock.fileno(), STOPPED_MARK.encode())
    except GpudError as error:
        print(error, file=sys.stderr, flush=True)
        status = 1
    logging.shutdown()
    # A normal exit would wait for any thread that is stuck in a cloud call. The next start finds
    # out how that call ended.
    os._exit(status)


def _take_lock(home: Home) -> IO[str]:
    lock = home.lock.open("a+")
    for _ in range(10):  # A client that checks for a daemon holds the lock for an instant.
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
        else:
            lock.truncate(0)
            # On a full disk the pid is lost, but the lock holds.
            with contextlib.suppress(OSError):
                os.write(lock.fileno(), str(os.getpid()).encode())
            return lock
    print("A daemon is already running. `gpud daemon stop` ends it.", file=sys.stderr)
    sys.exit(ALREADY_RUNNING_STATUS)


def _start_log(home: Home) -> None:
    to_file = RotatingFileHandler(home.log, "a", LOG_BYTES, OLD_LOGS, encoding="utf-8")
    handlers: list[logging.Handler] = [to_file]
    if sys.stderr.isatty():
        handlers.append(logging.StreamHandler())
    # Libraries stay at WARNING: below that, the SDKs log request headers.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", handlers=handlers)
    logging.getLogger("gpud").setLevel(logging.INFO)


def _serve_through_damage(home: Home, lock: IO[str], logins: list[Mapping[str, str]]) -> None:
    # This slow import follows the lock, so that a second daemon gives up quickly.
    from gpud.store.damage import is_sound, may_be_damage, renew

    while True:
        try:
            if not asyncio.run(_serve(home, lock, logins)):
                return
        except Exception as error:
            if not may_be_damage(error) or is_sound(home.database):
                raise
        gc.collect()  # This closes the database of a Daemon whose constructor failed.
        renew(home.database)


async def _serve(home: Home, lock: IO[str], logins: list[Mapping[str, str]]) -> bool:
    """Serves until told to stop, and returns whether the cause was a damaged database.

    It adds the latest login to `logins`, for the daemon that follows a repair.
    """
    with quick_imports():
        from gpud.daemon.app import Daemon
        from gpud.daemon.damage_watch import DamageWatch
        from gpud.daemon.server import LONGEST_REQUEST_BYTES

    daemon = Daemon(home, uptime=uptime)
    for login in logins:
        daemon.services.accounts.add_login(login)
    watch = DamageWatch(home.database, daemon.is_done.set)

    loop = asyncio.get_running_loop()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, daemon.is_done.set)
    daemon.start()
    daemon.chores.schedule()

    def check_home() -> None:
        # If the lock file was deleted, a second daemon could start, so this one stops.
        if os.fstat(lock.fileno()).st_nlink == 0:
            daemon.is_done.set()
        daemon.reserve.fill()
        daemon.reserve.leave_room()

    check_home()
    daemon.services.timers.every("home check", HOME_CHECK_S, check_home)
    server = await asyncio.start_unix_server(
        daemon.server().serve, home.socket, limit=LONGEST_REQUEST_BYTES
    )
    log.info("gpud %s started as pid %d", __version__, os.getpid())
    await daemon.is_done.wait()
    server.close()
    await daemon.close()
    watch.close()
    logins.append(daemon.services.accounts.latest_login)
    log.info("stopped")
    return watch.has_found_damage
