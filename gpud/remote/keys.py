"""gpud's login key, and the file of pinned host keys that OpenSSH reads."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import asyncssh

from gpud.util.files import write_atomically

KEY_ADDED = "gpud: key added"
ANY_GPUD_KEY = "ssh-ed25519 [^ ]* gpud"  # This also matches the keys of earlier computers.


def load_login_key(path: Path) -> asyncssh.SSHKey:
    """Reads the key in `path`, and makes a new one if it is missing or damaged."""
    try:
        return asyncssh.read_private_key(path)
    except ValueError:
        path.replace(path.with_suffix(".damaged"))
    except FileNotFoundError:
        pass
    keep_login_key(path, key := asyncssh.generate_private_key("ssh-ed25519", comment="gpud"))
    return key


def keep_login_key(path: Path, key: asyncssh.SSHKey) -> None:
    if not (path.exists() and path.stat().st_size):
        write_atomically(path, key.export_private_key())


def remove_keys_command(pattern: str) -> str:
    """Removes matching keys from authorized_keys, in place so that the file keeps its mode."""
    script = (
        'keys="$HOME/.ssh/authorized_keys"; [ -f "$keys" ] || exit 0; '
        'others=$(grep -vx "$1" "$keys"); [ $? -le 1 ] || exit 1; '
        """if [ -n "$others" ]; then printf '%s\\n' "$others" >"$keys"; else rm "$keys"; fi"""
    )
    return shlex.join(["sh", "-c", script, "sh", pattern])


def add_key_command(public_key: str) -> str:
    """Adds the key to authorized_keys for good. The command prints `KEY_ADDED`."""
    script = (
        'umask 077; keys="$HOME/.ssh/authorized_keys"; '
        'mkdir -p "$HOME/.ssh" && touch "$keys" && { grep -qxF "$1" "$keys" || '
        '{ [ -z "$(tail -c 1 "$keys")" ] || echo; echo "$1"; } >>"$keys"; } && '
        f"echo {KEY_ADDED}"
    )
    return shlex.join(["sh", "-c", script, "sh", public_key])


def usable_host_keys(lines: Sequence[str]) -> tuple[str, ...]:
    """Keeps the lines that are public keys, as `type base64`, since a VM's text is untrusted."""
    keys = []
    for line in lines:
        try:
            key = asyncssh.import_public_key(line)
        except ValueError:
            continue
        key.set_comment(None)
        keys.append(key.export_public_key().decode().strip())
    return tuple(keys)


def write_known_hosts(path: Path, keys_by_alias: Mapping[str, Sequence[str]]) -> None:
    """Writes the file only if these aliases' keys differ, so a full disk rarely matters."""
    lines = [f"{alias} {key}\n" for alias, keys in keys_by_alias.items() for key in keys]
    written = path.read_text(errors="replace").splitlines(keepends=True) if path.exists() else []
    if [line for line in written if keys_by_alias.get(line.partition(" ")[0])] != lines:
        write_atomically(path, "".join(lines).encode())
