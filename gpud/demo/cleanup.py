"""Waits for the demo to end, however it does, then ends its processes and deletes its home."""

import contextlib
import shutil
import sys
import time

from gpud.client import Client
from gpud.clouds.sandbox.controls import destroy_all
from gpud.daemon_process import lock_holder
from gpud.errors import DaemonUnavailable
from gpud.home import Home


def clean_up_home(home: Home) -> None:
    while lock_holder(home) is not None:
        with contextlib.suppress(DaemonUnavailable):
            Client(home).stop_daemon()
        time.sleep(0.01)
    destroy_all(home.cloud_folder("sandbox"))
    shutil.rmtree(home.folder)


if __name__ == "__main__":
    sys.stdin.read()
    clean_up_home(Home(sys.argv[1]))
