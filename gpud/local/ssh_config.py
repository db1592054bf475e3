"""The SSH config that gpud generates, and the options that every `ssh` to a machine gets."""

import os
import shlex
import sys
from collections.abc import Collection, Mapping

from gpud.home import Home

SUFFIX = ".gpud"

# These keep the user's config from restricting the algorithms. ssh takes the first value it finds,
# and "+" with a default algorithm means just the defaults. Unlike a full list, that still lets ssh
# prefer the type of host key that is pinned.
DEFAULT_ALGORITHMS = {
    "HostKeyAlgorithms": "+ssh-ed25519",
    "PubkeyAcceptedKeyTypes": "+ssh-ed25519",
    "KexAlgorithms": "+curve25519-sha256",
    "Ciphers": "+aes128-ctr",
    "MACs": "+hmac-sha2-256",
}

_HEADER = """\
# gpud writes this file, and overwrites any change. `gpud ssh-config --help` says more.
# Each connection asks the daemon for the machine's address, route and host key.
"""


def long_name(name: str) -> str:
    """Returns NAME.gpud, which cannot clash with the user's hosts and is the host key's alias."""
    return name + SUFFIX


def login_options(user: str, key_file: str, known_hosts_file: str, alias: str) -> dict[str, str]:
    """Returns ssh options that pin the host key and forward no agent, whatever the user set."""
    return {
        "User": user,
        "IdentityFile": _quoted(key_file),
        "IdentitiesOnly": "yes",
        "IdentityAgent": "none",
        "PreferredAuthentications": "publickey",
        "PubkeyAuthentication": "yes",
        "HostKeyAlias": alias,
        "UserKnownHostsFile": _quoted(known_hosts_file),
        "GlobalKnownHostsFile": os.devnull,
        "StrictHostKeyChecking": "yes",
        "CheckHostIP": "no",
        "VerifyHostKeyDNS": "no",
        "UpdateHostKeys": "no",
        "ForwardAgent": "no",
        "ConnectTimeout": "15",
        "ServerAliveInterval": "15",
        **DEFAULT_ALGORITHMS,
    }


def generate(home: Home, users: Mapping[str, str], taken: Collection[str]) -> str:
    """Builds a Host entry for each machine in `users`. A name in `taken` gets only NAME.gpud."""
    variables = [f"{name}={value}" for name, value in home.variables.items()]
    # The command is self-contained, as an editor does not have the shell's PATH and variables.
    proxy = shlex.join(["/usr/bin/env", *variables, sys.executable, "-P", "-m", "gpud.cli.proxy"])
    lines = [_HEADER]
    for name, user in sorted(users.items()):
        host = long_name(name)
        options = {
            "HostName": host,
            "CanonicalizeHostname": "no",
            "ProxyCommand": f"{proxy.replace('%', '%%')} %n {shlex.quote(user)}",
            "ProxyUseFdpass": "yes",
            **login_options(user, str(home.login_key), str(home.known_hosts), host),
        }
        lines.append(f"Host {host}" if name in taken else f"Host {name} {host}")
        lines += [*(f"    {key} {value}" for key, value in options.items()), ""]
    return "\n".join(lines)


def _quoted(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
