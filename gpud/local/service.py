"""Has the system keep the daemon running: a systemd user unit, or a launchd agent."""

import hashlib
import os
import plistlib
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from gpud.client import Client
from gpud.daemon_process import ALREADY_RUNNING_STATUS
from gpud.errors import GpudError
from gpud.home import Home
from gpud.util.files import write_atomically
from gpud.util.logins import without_secrets

_DAEMON = (sys.executable, "-P", "-m", "gpud", "daemon", "run")

Command = tuple[str, ...]


class Service(NamedTuple):
    file: Path
    content: bytes
    probe: Command  # This command fails if the user has no service manager.
    start: list[Command]
    stop: Command


def install(client: Client) -> Path:
    service = _service(client.home)
    _run(service.probe)
    client.home.create()
    if service.file.exists():
        _run(service.stop, may_fail=True)
    write_atomically(service.file, service.content)
    client.stop_daemon()
    for command in service.start:
        _run(command)
    return service.file


def uninstall(client: Client) -> Path | None:
    """Stops the service and removes its file. Returns that file, or None if there was none."""
    service = _service(client.home)
    if not service.file.exists():
        return None
    _run(service.stop, may_fail=True)  # The service may never have been loaded.
    service.file.unlink()
    return service.file


def _service(home: Home) -> Service:
    digest = hashlib.sha256(os.fsencode(home.folder)).hexdigest()[:8]
    name = f"gpud-{digest}" if home.is_explicit else "gpud"
    # The service needs the shell's PATH and login pointers to use the clouds. It gets no secret.
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    variables = {"PATH": path, **without_secrets(os.environ), **home.variables}
    return (_launchd if sys.platform == "darwin" else _systemd)(name, variables)


def _systemd(name: str, variables: dict[str, str]) -> Service:
    lines = [
        "[Unit]",
        "Description=gpud, which looks after GPU machines",
        "[Service]",
        f"ExecStart={' '.join(map(_quoted, _DAEMON))}",
        *(f"Environment={_quoted(f'{key}={value}')}" for key, value in variables.items()),
        "Restart=on-failure",
        "RestartSec=5",
        f"SuccessExitStatus={ALREADY_RUNNING_STATUS}",
        "KillMode=process",  # Sandbox machines must outlive the daemon.
        "[Install]",
        "WantedBy=default.target\n",
    ]
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"
    unit, systemctl = f"{name}.service", ("systemctl", "--user")
    reload = (*systemctl, "daemon-reload")
    return Service(
        folder / unit,
        os.fsencode("\n".join(lines)),
        probe=reload,
        start=[reload, (*systemctl, "enable", "--now", unit)],
        stop=(*systemctl, "disable", "--now", unit),
    )


def _quoted(word: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n"}
    return f'"{word.translate(str.maketrans(escapes))}"'


def _launchd(name: str, variables: dict[str, str]) -> Service:
    label, domain = f"local.{name}", f"gui/{os.getuid()}"
    agent = {
        "Label": label,
        "ProgramArguments": _DAEMON,
        "EnvironmentVariables": variables,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
    }
    file = Path.home() / "Library/LaunchAgents" / f"{label}.plist"
    return Service(
        file,
        plistlib.dumps(agent),
        probe=("launchctl", "print", domain),
        start=[("launchctl", "bootstrap", domain, str(file))],
        stop=("launchctl", "bootout", f"{domain}/{label}"),
    )


def _run(command: Command, may_fail: bool = False) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        failure = done.returncode and (done.stderr.strip() or f"status {done.returncode}")
    except OSError as error:
        failure = error.strerror or str(error)
    if failure and not may_fail:
        raise GpudError(
            f"`{' '.join(command)}` failed: {failure.rstrip('.')}. "
            "Without a service, any gpud command still starts the daemon."
        )
