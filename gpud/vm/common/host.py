"""The VM that the guard runs on: where things are, and what it was launched as."""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple

GUARD_ARCHIVE = "gpud-guard.pyz"
FAILSAFE_ARCHIVE = "gpud-failsafe.pyz"
# These four are in /run/gpud. Sockets are opened by bare name, as their paths must be short.
GUARD_SOCKET = "guard.sock"
USERS_SOCKET = "users.sock"
FAILSAFE_FIFO = "failsafe.fifo"
USERS_FOLDER = "gpud-jobs"  # This folder is in the login's home.
PRIVATE = 0o600
BEGAN = "began"  # This file holds the monotonic time at which the boot began.
STOP_LINE_PREFIX = "gpud-farewell "
STOP_ATTRIBUTE = "gpud/farewell"
SCRATCH_SAVED = "gpud: scratch saved"
METADATA_URL = "http://169.254.169.254"  # It is the same on all three clouds.


class Host(NamedTuple):
    root: str  # Every system path gets this prefix. It is empty on a real VM.
    contained: bool  # The VM is a sandbox: only a folder and some processes on a computer.

    @classmethod
    def from_environment(cls) -> Host:
        root = os.environ.get("GPUD_ROOT", "")
        return cls(root, contained=bool(root))

    def path(self, system_path: str) -> str:
        return self.root + system_path

    def run(self, name: str = "") -> str:
        """The path of a file that lasts only for this boot."""
        return self.path(f"/run/gpud/{name}")

    def lasting(self, name: str) -> str:
        return self.path(f"/var/lib/gpud/{name}")

    def init_pid(self) -> int | None:
        """The process that booted a sandbox VM, which must not be counted as the user's."""
        return read_json(self.run("init")) if self.contained else None


class Launch(NamedTuple):
    """The settings that the boot script carries."""

    instance: str
    policy: dict[str, Any]
    gpu_count: int
    scratch_paths: list[str]
    failsafe_wait_s: float
    cloud: str = ""  # This chooses how preemption notices are read and how the VM stops.
    vm_url: str = ""  # On Azure, this is the VM's address in the management API.
    client_id: str = ""  # On Azure, this identity may deallocate the VM.
    is_adopted: bool = False
    may_power_off: bool = True
    metadata_url: str = METADATA_URL


def read_launch(host: Host) -> Launch | None:
    """Gives None if the disk has moved to an instance whose boot script has not run yet."""
    settings = read_json(host.run("launch.json"))
    hardware = read_text(host.path("/sys/class/dmi/id/product_uuid"))
    if settings is None and hardware and hardware == read_text(host.lasting("hardware")):
        settings = read_json(host.lasting("launch.json"))
    if not settings:
        return None
    # The VM may have been resized since.
    told = read_json(host.lasting(f"policy-{settings['instance']}.json"))
    if isinstance(told, dict) and type(told.get("gpu_count")) is int:
        settings["gpu_count"] = told["gpu_count"]
    return Launch(**settings)


def read_text(path: str) -> str:
    """Gives "" for a file that cannot be read, as when its process has just ended."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def read_json(path: str) -> Any:
    try:
        return json.loads(read_text(path))
    except ValueError:
        return None


def write_file(path: str, data: bytes, durable: bool = True, mode: int = 0o644) -> None:
    """Replaces the file atomically. With `durable`, the data reaches the disk first."""
    draft = f"{path}.{os.getpid()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        try:
            os.fchmod(file.fileno(), mode)  # The umask must not change the mode.
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        except OSError:
            os.unlink(draft)
            raise
    os.replace(draft, path)


def write_json(path: str, value: object, durable: bool = True, mode: int = 0o644) -> None:
    write_file(path, json.dumps(value).encode(), durable, mode)
