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
        if self.is_over:  # or a thread that is still at work would start another daemon
            raise DaemonUnavailable("The demo is over.")
        return super()._connect()


@contextmanager
def demo_client() -> Iterator[Client]:
    home = Home(tempfile.mkdtemp(prefix="gpud-demo-"))
    # Clearing up is left to a process of its own, so that it happens even if this one is killed.
    cleaner = [sys.executable, "-P", "-m", "gpud.demo.cleanup", str(home.folder)]
    with subprocess.Popen(cleaner, stdin=subprocess.PIPE, cwd="/", start_new_session=True):
        home.config.write_text('owner = "demo"\n\n[clouds.sandbox]\n')
        client = _DemoClient(home)
        try:
            yield client
        finally:
            client.is_over = True
