"""Opens an SSH connection that trusts only the pinned host keys."""

from typing import Any

import asyncssh
from msgspec import Struct

from gpud.api import Access

CONNECT_TIMEOUT_S = 10


class Target(Struct, frozen=True, kw_only=True):
    address: str
    port: int
    user: str
    host_keys: tuple[str, ...]
    instance: str  # The guard must report this launch token.
    proxy_command: str | None = None  # This shell command's input and output reach the machine.


async def connect(
    target: Target, key: asyncssh.SSHKey, **options: Any
) -> asyncssh.SSHClientConnection:
    trusted = [asyncssh.import_public_key(line) for line in target.host_keys]
    options.setdefault("known_hosts", (trusted, [], []))
    return await asyncssh.connect(
        target.address,
        target.port,
        username=target.user,
        client_keys=[key],
        preferred_auth="publickey",
        proxy_command=["sh", "-c", target.proxy_command] if target.proxy_command else (),
        # The user's own SSH settings, agent and certificates play no part.
        config=None,
        agent_path=None,
        x509_trusted_certs=None,
        gss_host=None,
        connect_timeout=CONNECT_TIMEOUT_S,
        **options,
    )


async def connect_with(access: Access, **options: Any) -> asyncssh.SSHClientConnection:
    """Connects a client by the same route and keys that the daemon uses."""
    target = Target(
        address=access["address"],
        port=access["port"],
        user=access["user"],
        host_keys=tuple(access["host_keys"]),
        instance=access["host_alias"],
        proxy_command=access["proxy_command"],
    )
    return await connect(target, asyncssh.read_private_key(access["key_file"]), **options)
