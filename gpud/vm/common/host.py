"""The VM that the guard runs on: where things are, and what it was launched as."""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple

GUARD_ARCHIVE = "gpud-guard.pyz"
FAILSAFE_ARCHIVE = "gpud-failsafe.pyz"
# In the run folder. Sockets are opened by their bare names, as socket paths must be short.
GUARD_SOCKET = "guard.sock"
USERS_SOCKET = "users.sock"
FAILSAFE_FIFO = "failsafe.fifo"
USERS_FOLDER = "gpud-jobs"  # in the home
PRIVATE = 0o600
BEGAN = "began"  # holds the monotonic time at which this boot began
FAREWELL_MARK = "gpud-farewell "
FAREWELL_ATTRIBUTE = "gpud/farewell"
SCRATCH_SAVED = "gpud: scratch saved"
METADATA_URL = "http://169.254.169.254"  # It is the same on all three clouds.


class Host(NamedTuple):
    root: str  # the prefix of every system path
    contained: bool  # whether the VM is only a folder and some processes of a larger machine

    @classmethod
    def from_environment(cls) -> Host:
        root = os.environ.get("GPUD_ROOT", "")
        return cls(root, contained=bool(root))

    def path(self, system_path: str) -> str:
        return self.root + system_path

    def run(self, name: str = "") -> str:
        """A file that lasts for this boot."""
        return self.path(f"/run/gpud/{name}")

    def lasting(self, name: str) -> str:
        return self.path(f"/var/lib/gpud/{name}")

    def init_pid(self) -> int | None:
        """What ran a contained VM's boot script. It is the machine itself, not the user."""
        return read_json(self.run("init")) if self.contained else None


class Launch(NamedTuple):
    """The settings that the boot script carries."""

    instance: str
    policy: dict[str, Any]
    gpu_count: int
    scratch_paths: list[str]
    failsafe_wait_s: float
    cloud: str = ""  # whose notices and way of stopping to use
    vm_url: str = ""  # on Azure, the VM in the management API
    client_id: str = ""  # on Azure, the identity that may deallocate it
    is_adopted: bool = False
    may_power_off: bool = True
    metadata_url: str = METADATA_URL


def read_launch(host: Host) -> Launch | None:
    """None on a disk that has been moved to an instance whose boot script has not run."""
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
    """Empty if it cannot be read, as with the files of a process that has just ended."""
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
    """All or nothing."""
    draft = f"{path}.{os.getpid()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        try:
            os.fchmod(file.fileno(), mode)  # whatever the umask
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
