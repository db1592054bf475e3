"""Brings a machine's ports to this computer's loopback, again after each restart."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

import asyncssh

from gpud.client import Client
from gpud.errors import DaemonUnavailable, GpudError, UsageError
from gpud.remote.connection import connect_with

LOOPBACK = "127.0.0.1"
RETRY_S = 1
KEEPALIVE_S = 10

Connection = asyncssh.SSHClientConnection


async def stay_connected(
    client: Client,
    name: str,
    set_up: Callable[[Connection], Awaitable[None]],
    say: Callable[[str], None],
) -> None:
    """Connects and calls `set_up` each time the machine runs. It never starts the machine."""
    said = ""
    while True:
        try:
            state = (await asyncio.to_thread(client.machine, name))["state"]
            news = f"{name} is {state}. The tunnel opens when it runs."
            if state == "running":
                await _hold_connection(client, name, set_up)
                said, news = "", f"The connection to {name} has ended."
        except (OSError, asyncssh.Error, DaemonUnavailable) as error:
            news = f"{name} cannot be reached. Trying again. {error}"
        if news != said:
            say(said := news)
        await asyncio.sleep(RETRY_S)


async def _hold_connection(
    client: Client, name: str, set_up: Callable[[Connection], Awaitable[None]]
) -> None:
    try:
        access = await asyncio.to_thread(client.access, name)
    except GpudError as error:  # The machine may have just begun to stop.
        raise ConnectionError(error) from None
    async with await connect_with(access, keepalive_interval=KEEPALIVE_S) as connection:
        await set_up(connection)
        await connection.wait_closed()


async def forward(connection: Connection, here: int, there: int, or_any: bool = False) -> int:
    """Forwards a local port and returns it. With `or_any`, a free one replaces a taken `here`."""
    try:
        listener = await connection.forward_local_port(LOOPBACK, here, "localhost", there)
    except OSError:
        if or_any:
            return await forward(connection, 0, there)
        raise _taken(here) from None
    return listener.get_port()


def require_free(port: int) -> int:
    """Returns the local port if it is free, and otherwise raises. For 0 it picks a free one."""
    try:
        with socket.create_server((LOOPBACK, port)) as listener:
            return int(listener.getsockname()[1])
    except OSError:
        raise _taken(port) from None


def _taken(port: int) -> UsageError:
    return UsageError(f"Port {port} of this computer is in use or reserved. Choose another.")
