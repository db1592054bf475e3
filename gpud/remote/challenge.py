"""Learns a VM's host key by having it repeat a random value that only its cloud was given.

The connection is unverified until then, so it carries one fixed command and nothing else. A host
in between could not get the value: it cannot log in to the VM, as a signature by the login key
holds for one session only.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import asyncssh

from gpud.remote.connection import Target, connect
from gpud.remote.shell import own_command

ANSWER_TIMEOUT_S = 10

# This sends a public key to the VM through the cloud's API, and gives False to call the test off.
Send = Callable[[str], Awaitable[bool]]


async def challenge(target: Target, command: str, send: Send, key: asyncssh.SSHKey) -> str | None:
    """Gives the host key as `type base64` if the command prints what was sent, or else None."""
    # The random value is a public key whose private half is thrown away, so it opens nothing.
    sent = asyncssh.generate_private_key("ssh-ed25519").export_public_key().strip()
    with suppress(OSError, EOFError, asyncssh.Error):
        async with await connect(target, key, known_hosts=None) as connection:
            host_key = connection.get_server_host_key()
            if host_key is None or not await send(sent.decode()):
                return None
            async with asyncio.timeout(ANSWER_TIMEOUT_S):
                process = await connection.create_process(
                    own_command(command), encoding=None, stderr=asyncssh.DEVNULL
                )
                await process.stdout.readuntil(sent.split()[1])
            return host_key.export_public_key().decode().strip()
    return None
