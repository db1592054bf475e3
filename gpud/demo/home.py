"""The demo's throwaway home. Run as a program, it waits for the demo to end and deletes it."""

import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpud.client import Client
from gpud.clouds.sandbox.controls import destroy_all
from gpud.daemon_process import lock_holder
from gpud.errors import DaemonUnavailable
from gpud.home import Home


class _DemoClient(Client):
    is_over = False

    def _connect(self) -> socket.socket:
        if self.is_over:  # A thread that is still running must not start another daemon.
            raise DaemonUnavailable("The demo is over.")
        return super()._connect()


@contextmanager
def demo_client() -> Iterator[Client]:
    home = Home(tempfile.mkdtemp(prefix="gpud-demo-"))
    # A separate process cleans up, so that this happens even if the demo is killed.
    cleaner = [sys.executable, "-P", "-m", "gpud.demo.home", str(home.folder)]
    with subprocess.Popen(cleaner, stdin=subprocess.PIPE, cwd="/", start_new_session=True):
        home.config.write_text('owner = "demo"\n\n[clouds.sandbox]\n')
        client = _DemoClient(home)
        try:
            yield client
        finally:
            client.is_over = True


def clean_up_home(home: Home) -> None:
    while lock_holder(home) is not None:
        with suppress(DaemonUnavailable):
            Client(home).stop_daemon()
        time.sleep(0.01)
    destroy_all(home.cloud_folder("sandbox"))
    shutil.rmtree(home.folder)


if __name__ == "__main__":
    sys.stdin.read()
    clean_up_home(Home(sys.argv[1]))
