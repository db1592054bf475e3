"""The ProxyCommand of the generated SSH config. It hands ssh a connected socket, and leaves.

Every `ssh`, `scp` and `rsync` waits for it, so only a machine that is not running loads more.
"""

import os
import socket
import sys
from contextlib import suppress

from gpud.api import Access
from gpud.client import Client
from gpud.errors import GpudError
from gpud.local.own_ssh_config import OwnSshConfig
from gpud.local.ssh_config import SUFFIX
from gpud.util.wording import printable

CONNECT_TIMEOUT_S = 15


def main(host: str, configured_user: str) -> None:
    to_ssh = socket.socket(fileno=os.dup(sys.stdout.fileno()))
    client, name = Client(), host.lower().removesuffix(SUFFIX)
    if not host.endswith(SUFFIX) and OwnSshConfig(client.home).clashes([name]):
        client.write_ssh_config()
        raise GpudError(f"Your SSH config now has its own host {name}. Connect again to reach it.")
    is_running = client.machine(name)["state"] == "running"
    access = client.access(name) if is_running else _reach_if_attended(client, name)
    if access["user"] != configured_user:
        raise GpudError(f"{name}'s login name is now {access['user']}. Connect again to use it.")
    try:
        connection = _connect(access)
    except OSError as error:
        raise GpudError(f"{name} does not answer ({error}). See `gpud why {name}`.") from None
    socket.send_fds(to_ssh, [b"\0"], [connection.detach()])


def _reach_if_attended(client: Client, name: str) -> Access:
    import click

    from gpud.cli.waking import reach, wait_until_reachable
    from gpud.local.presence import attended_terminal

    if (terminal := attended_terminal()) is not None:
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            os.dup2(terminal, stream.fileno())
        try:
            return reach(client, name)
        except click.Abort:
            raise GpudError("Nothing was changed.") from None
    machine = client.machine(name)
    if machine["state"] == "launching":
        wait_until_reachable(client, machine)
    with suppress(GpudError):  # A mistake in the settings must not hide `access`'s error.
        client.report_refused_connection(name)
    return client.access(name)


def _connect(access: Access) -> socket.socket:
    if access["proxy_command"] is None:
        direct = socket.create_connection((access["address"], access["port"]), CONNECT_TIMEOUT_S)
        direct.setblocking(True)
        return direct
    import subprocess

    # The proxy command outlives this process, and ends when ssh closes its end of the socket.
    ours, theirs = socket.socketpair()
    end = theirs.fileno()
    subprocess.Popen(access["proxy_command"], shell=True, stdin=end, stdout=end)
    return ours


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except GpudError as error:
        sys.exit(f"gpud: {printable(str(error))}")
    except KeyboardInterrupt:
        sys.exit(1)  # ssh got the same Ctrl-C, and reports it.
