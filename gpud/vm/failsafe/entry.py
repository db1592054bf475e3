"""The commands of the fail-safe's archive: the service, and the two that the daemon runs.

Each imports what only it needs, so that the service stays small and the others start quickly.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from gpud.vm.common.host import FAILSAFE_FIFO, GUARD_ARCHIVE, GUARD_SOCKET, Host, write_file

if TYPE_CHECKING:
    import socket

NOT_INSTALLED_STATUS = 3
START_TIMEOUT_S = 15
LARGEST_BUNDLE_BYTES = 4 * 1024 * 1024


def version_of(bundle: bytes) -> str:
    import hashlib

    return hashlib.sha256(bundle).hexdigest()[:16]


def connect(host: Host, name: str = GUARD_SOCKET) -> socket.socket:
    import socket

    os.chdir(host.run())
    deadline = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline:
        guard = socket.socket(socket.AF_UNIX)
        if guard.connect_ex(name) == 0:
            return guard
        guard.close()
        time.sleep(0.02)
    sys.exit("The guard is not running. `journalctl -u gpud` on the machine says why.")


def attach(host: Host, version: str) -> None:
    """Hands stdin and stdout to the guard, so that no interpreter has to stay as a relay."""
    import socket
    import struct

    installed = None
    with suppress(FileNotFoundError), open(host.lasting(GUARD_ARCHIVE), "rb") as file:
        installed = version_of(file.read())
    if installed != version:
        sys.exit(NOT_INSTALLED_STATUS)
    guard = connect(host)
    guard.sendmsg([b"a"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("2i", 0, 1))])
    os.dup2(guard.fileno(), 0)
    # The guard sends a line when it is done with the streams. If it dies, `read` fails.
    os.execv("/bin/sh", ["sh", "-c", "read done", "gpud-guard", "attach", version])


def install(host: Host) -> None:
    import io
    import zipfile

    bundle = sys.stdin.buffer.read(LARGEST_BUNDLE_BYTES)
    whole = False
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        whole = "__main__.py" in archive.namelist() and archive.testzip() is None
    if not whole:
        sys.exit("What came on stdin is not a whole guard. Nothing was changed.")
    write_file(host.lasting(GUARD_ARCHIVE), bundle)
    with suppress(FileNotFoundError):
        # With the old socket gone, only the new guard can answer.
        os.unlink(host.run(GUARD_SOCKET))
    with suppress(OSError):  # A service that is not up yet starts the guard later.
        os.write(os.open(host.run(FAILSAFE_FIFO), os.O_WRONLY | os.O_NONBLOCK), b"i")
    connect(host).close()


def main() -> None:
    host, words = Host.from_environment(), sys.argv[1:]
    try:
        if words == ["serve"]:
            from gpud.vm.failsafe.service import serve

            serve(host)
        elif words == ["install"]:
            install(host)
        elif len(words) == 2 and words[0] == "attach":
            attach(host, words[1])
        else:
            print("usage: gpud-guard attach VERSION | install < BUNDLE", file=sys.stderr)
            sys.exit(2)
    except OSError as error:
        sys.exit(f"gpud-guard: {error}")
