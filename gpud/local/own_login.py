"""Reaches a host once as the user does, through OpenSSH with their own settings, keys and agent."""

import base64
import hashlib
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from gpud.errors import GpudError
from gpud.local.ssh_config import DEFAULT_ALGORITHMS
from gpud.remote.route import through_jump_hosts
from gpud.remote.shell import own_command

CONNECT_TIMEOUT_S = 15
_ALIAS = "gpud-adopted"
_FORWARD_NOTHING = ("-oForwardAgent=no", "-oClearAllForwardings=yes", "-oControlPath=none")


class OwnLogin:
    def __init__(
        self, host: str, port: int | None, user: str | None, key: str | None, proxy: str | None
    ) -> None:
        # ssh looks in the home folder of the password file, so $HOME's config is named explicitly.
        config = Path.home() / ".ssh" / "config"
        self._ssh = ["ssh", *(["-F", str(config)] if config.exists() else [])]
        self._options = [*_FORWARD_NOTHING, f"-oConnectTimeout={CONNECT_TIMEOUT_S}"]
        self._options += ["-p", str(port)] if port else []
        self._options += ["-l", user] if user else []
        self._options += ["-i", key, "-oIdentitiesOnly=yes"] if key else []
        self._options += [f"-oProxyCommand={proxy.replace('%', '%%')}"] if proxy else []
        self._host = host
        resolved = self._run(["-G"])
        if resolved.returncode:
            raise GpudError(f"ssh does not take {host[:200]}: {_last_line(resolved.stderr)}")
        self._settings = dict(line.partition(" ")[::2] for line in resolved.stdout.splitlines())
        self.address, self.user = self._settings["hostname"], self._settings["user"]
        self.port = int(self._settings["port"])

    @property
    def proxy_command(self) -> str | None:
        """Turns the user's ProxyJump or ProxyCommand into a shell command for the daemon."""
        if (jump := self._settings.get("proxyjump", "none")) != "none":
            return through_jump_hosts(self._ssh, jump.split(","), self.address, self.port)
        words = {"h": self.address, "n": self._host, "p": str(self.port), "r": self.user, "%": "%"}
        command = self._settings.get("proxycommand", "none")
        command = re.sub("%([hnpr%])", lambda token: shlex.quote(words[token[1]]), command)
        return None if command == "none" else command

    def known_keys(self) -> list[str]:
        """Returns the host's keys from the user's known_hosts files, each as `type base64`."""
        name = self.address if self.port == 22 else f"[{self.address}]:{self.port}"
        name = self._settings.get("hostkeyalias", name)
        files = [str(Path.home() / ".ssh" / "known_hosts")]
        for setting in ("userknownhostsfile", "globalknownhostsfile"):
            files += map(os.path.expanduser, self._settings.get(setting, "").split())
        rows = []
        for file in filter(os.path.isfile, dict.fromkeys(files)):
            found = subprocess.run(["ssh-keygen", "-F", name, "-f", file], capture_output=True)
            rows += [line.split() for line in found.stdout.decode(errors="replace").splitlines()]
        revoked = {" ".join(row[2:4]) for row in rows if row[:1] == ["@revoked"]}
        keys = (" ".join(row[1:3]) for row in rows if row and row[0][0] not in "#@")
        return [key for key in dict.fromkeys(keys) if key not in revoked]

    def presented_key(self) -> str:
        """Returns the unverified host key that the address presents, without logging in."""
        options = ["-oStrictHostKeyChecking=accept-new", "-oPreferredAuthentications=none"]
        ran, known = self._run_knowing([], [*options, "-oBatchMode=yes"], "true")
        if not known:
            raise GpudError(f"{self.address} cannot be reached: {_last_line(ran.stderr)}")
        return " ".join(known.split()[1:3])

    def run(self, host_keys: list[str], command: str) -> None:
        # The user's settings may rule out the only kind of key that the cloud has vouched for.
        kinds = DEFAULT_ALGORITHMS["HostKeyAlgorithms"]
        options = ["-oStrictHostKeyChecking=yes", f"-oHostKeyAlgorithms={kinds}"]
        ran, _ = self._run_knowing(host_keys, options, own_command(command))
        if ran.returncode:
            raise GpudError(f"ssh to {self.user}@{self.address} failed: {_last_line(ran.stderr)}")

    def _run_knowing(
        self, host_keys: list[str], options: list[str], command: str
    ) -> tuple["subprocess.CompletedProcess[str]", str]:
        with tempfile.TemporaryDirectory() as folder:
            known = Path(folder) / "known_hosts"
            known.write_text("".join(f"{_ALIAS} {key}\n" for key in host_keys))
            only_these = {
                "UserKnownHostsFile": f'"{known}"',
                "GlobalKnownHostsFile": os.devnull,
                "HostKeyAlias": _ALIAS,
                "CheckHostIP": "no",
                "UpdateHostKeys": "no",
                "VerifyHostKeyDNS": "no",
                "RemoteCommand": "none",
                "RequestTTY": "no",
                "PermitLocalCommand": "no",
                "LogLevel": "ERROR",
            }
            pinning = [f"-o{key}={value}" for key, value in only_these.items()]
            return self._run([*pinning, *options], command), known.read_text()

    def _run(self, options: list[str], *command: str) -> "subprocess.CompletedProcess[str]":
        try:
            return subprocess.run(
                [*self._ssh, *options, *self._options, "--", self._host, *command],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except FileNotFoundError:
            raise GpudError("This needs OpenSSH's `ssh`. Install openssh-client.") from None


def fingerprint(host_key: str) -> str:
    digest = hashlib.sha256(base64.b64decode(host_key.split()[1])).digest()
    return "SHA256:" + base64.b64encode(digest).decode().rstrip("=")


def _last_line(text: str) -> str:
    return "".join(text.strip().splitlines()[-1:])[:300]
