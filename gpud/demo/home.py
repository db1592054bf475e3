"""The demo's throwaway home."""

import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from gpud.client import Client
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
    cleaner = [sys.executable, "-P", "-m", "gpud.demo.cleanup", str(home.folder)]
    with subprocess.Popen(cleaner, stdin=subprocess.PIPE, cwd="/", start_new_session=True):
        home.config.write_text('owner = "demo"\n\n[clouds.sandbox]\n')
        client = _DemoClient(home)
        try:
            yield client
        finally:
            client.is_over = True
