"""Runs one command on a machine, where OpenSSH need not be installed."""

import asyncio
import contextlib

import asyncssh

from gpud.api import Access
from gpud.errors import GpudError
from gpud.remote.connection import Target, connect, connect_with
from gpud.remote.stream import BrokenStream, CommandSession

COMMAND_TIMEOUT_S = 120
SCRIPT_TIMEOUT_S = 40


class LockedOut(GpudError):
    """The host key is right, but the machine refuses gpud's login key."""


def run_command(access: Access, command: str) -> str:
    """Runs POSIX sh in the home folder, and gives its output, which must be short."""

    async def run() -> str:
        session = CommandSession()
        async with asyncio.timeout(COMMAND_TIMEOUT_S), await connect_with(access) as connection:
            await session.start(connection, command)
            if (status := await session.ended()) is None:
                raise GpudError(f"`{command}` was cut off by a signal or a lost connection.")
            if status:
                raise GpudError(f"`{command}` ended with status {status}: {session.error_text}")
        return "\n".join(session.lines)

    try:
        return asyncio.run(run())
    except (OSError, asyncssh.Error, BrokenStream) as error:
        why = str(error) or "no answer in time"
        raise GpudError(f"`{command}` could not be run: {why}") from None


async def run_on(target: Target, command: str, script: str, *, key: asyncssh.SSHKey) -> str:
    """Runs a command with `script` as its input, where the daemon has no link to a guard."""
    session, where = CommandSession(), f"{target.user}@{target.address}"
    try:
        async with asyncio.timeout(SCRIPT_TIMEOUT_S), await connect(target, key) as connection:
            channel = await session.start(connection, command)
            # A command that reads no input is judged by its status.
            with contextlib.suppress(BrokenPipeError):
                channel.write(script.encode())
                channel.write_eof()
            status = await session.ended()
    except asyncssh.PermissionDenied:
        raise LockedOut(f"{where} does not take gpud's key.") from None
    except (OSError, asyncssh.Error, BrokenStream) as error:
        why = str(error) or "no answer in time"
        raise GpudError(f"{where} cannot be reached over SSH: {why}.") from None
    if status != 0:
        raise GpudError(f"On {where}: {session.error_text.rstrip('.') or f'status {status}'}.")
    return "\n".join(session.lines)
