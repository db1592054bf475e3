"""The guest behind an emulated instance, on any cloud.

A `Guest` has a disk, host keys, an address and a console, but runs nothing. A `Vm` also runs its
user data and a real OpenSSH server. It does so in Linux user, mount and process namespaces, as an
account with no privilege on this machine (`nobody`, if the tests run as root), with its disk as
`$GPUD_ROOT` and the sandbox's stand-ins for `nvidia-smi`, `systemctl`, `sudo` and `poweroff`.
The namespaces give it an `ubuntu` user, hide this machine's processes and its /run, and end all
that the VM started when it halts or the tests die.
"""

import errno
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import asyncssh
import pytest
import yaml

from gpud.clouds.sandbox.disk import CONSOLE, DRIVER_VERSION, GPU_USE, HOME, INIT_PIPE, copy_disk
from gpud.clouds.sandbox.stand_ins import DRIVER, install_stand_ins
from gpud.util.files import write_atomically
from tests.support.needs import program

SYSTEM_PYTHON = "/usr/bin/python3"  # the one that runs the tests may be closed to other users
GUEST_METADATA_URL = "http://127.0.0.1:8169"  # The tests give this to every launch.
_NOBODY = 65534
_INIT = Path(__file__).with_name("vm_init.py")
_FOLDERS = ("etc/systemd/system", "usr/bin", "usr/sbin", "usr/local/bin", "var/log", "tmp")
_HOST_KEY = "etc/ssh/ssh_host_ed25519_key"
_KEYS = f"{HOME}/.ssh/authorized_keys"
_LENT_KEYS = "run/lent_keys"
_UNSHARE = ("unshare", "--map-root-user", "--mount", "--pid", "--kill-child", "--mount-proc")
_MOUNTS = "mount -t tmpfs run /run && mount -t devpts -o newinstance,ptmxmode=666 pts /dev/pts"
_ENTER = f"""
{_MOUNTS} &&
mount --bind "$GPUD_ROOT/etc/passwd" /etc/passwd &&
mount --bind "$GPUD_ROOT/etc/group" /etc/group &&
exec unshare --map-user=1000 --map-group=1000 "$@"
"""


@dataclass(frozen=True)
class Hardware:
    gpu_name: str = ""
    gpu_count: int = 0
    gpu_mib: int = 0
    scratch_path: str | None = None  # where a disk that a stop erases is mounted


class Disks:
    """The contents of volumes, snapshots and images, by id."""

    def __init__(self):
        self._base = Path(tempfile.mkdtemp(prefix="gpud-disks-"))
        self._base.chmod(0o711)  # pytest's own folders are closed to the user that VMs run as

    def folder(self, disk_id):
        (self._base / disk_id / HOME).mkdir(parents=True, exist_ok=True)
        return self._base / disk_id

    def copy(self, source_id, target_id):
        copy_disk(self.folder(source_id), self._base / target_id)

    def delete(self, disk_id):
        shutil.rmtree(self.folder(disk_id))

    def close(self):
        shutil.rmtree(self._base)


class Guest:
    has_agent = False  # whether `run` gives the cloud a way in

    def __init__(self, root, hardware, user_data, user="ubuntu"):
        # The emulator sets these three, and keeps the disk's size current.
        self.instance = None  # its own record of the instance
        self.metadata_url = ""  # where it serves this guest's metadata
        self.disk_gb = None
        self.user = user
        self.root = root
        self.home = root / HOME
        self._hardware = hardware
        self._user_data = user_data
        self._host_key = asyncssh.generate_private_key("ssh-ed25519")
        self.host_key = self._host_key.export_public_key().decode().strip()
        self._console = b""

    def boot(self, address=None, lets_ssh_in=True):
        """Gives its address, which is a new one unless `address` is set."""
        self._console = self._key_block().encode()
        return address or loopback_address()

    def lend_key(self, public_key, for_s):
        """Make it open the login for a while, as an agent of the cloud's does."""

    def has_shut_down(self, patience_s):
        """Presses the power button. True once it is off, or has had that long since the press."""
        return True

    def halt(self):
        """Cuts the power."""

    def has_powered_off(self):
        return False

    def console(self):
        return self._console

    def _key_block(self):
        edge = "-----{} SSH HOST KEY KEYS-----"
        return f"{edge.format('BEGIN')}\r\n{self.host_key}\r\n{edge.format('END')}"


class Vm(Guest):
    def __init__(self, root, hardware, user_data, user="ubuntu", port=22):
        super().__init__(root, hardware, user_data, user)
        self.address = None
        self.ssh_delay_s = 0  # from a boot until its port opens
        self._port = port
        self._init = None

    def boot(self, address=None, lets_ssh_in=True):
        user_data = self._user_data or "#cloud-config\n{}"
        # These VMs share one network, so each finds its own metadata at another address.
        user_data = user_data.replace(GUEST_METADATA_URL, self.metadata_url)
        assert user_data.startswith("#cloud-config\n"), "cloud-init would ignore it"
        config = yaml.safe_load(user_data)
        assert config.keys() <= {"ssh_authorized_keys", "bootcmd"}, "only these are emulated"
        self._prepare_disk(config.get("ssh_authorized_keys", []))
        with (
            _listen(address, self._port) as listener,
            self._path("var/log/init.log").open("a") as log,
        ):
            if self.ssh_delay_s:
                listener.shutdown(socket.SHUT_RD)
            self.address = listener.getsockname()[0]
            plan = {
                "ssh_delay_s": self.ssh_delay_s,
                "boot_commands": config.get("bootcmd", []),
                "listener": listener.fileno() if lets_ssh_in else None,
                "sshd": [program("sshd"), "-i", "-e", "-f", str(self._path("etc/ssh/sshd_config"))],
            }
            init = [SYSTEM_PYTHON, "-I", "-S", "-c", _INIT.read_text(), json.dumps(plan)]
            self._init = subprocess.Popen(
                [*_UNSHARE, "sh", "-c", _ENTER, "sh", *init],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()] if lets_ssh_in else [],
                cwd=self.root,
                env=self._environment(),
                start_new_session=True,
                **_unprivileged(),
            )
            return self.address

    def halt(self):
        if self._init:
            self._init.communicate(timeout=60)  # closing its input cuts the power
            self._init = None
            if self._hardware.scratch_path:
                shutil.rmtree(self._path(self._hardware.scratch_path), ignore_errors=True)

    def has_powered_off(self):
        status = self._init.poll()
        assert not status, f"the VM crashed:\n{self._path('var/log/init.log').read_text()}"
        return status == 0

    def console(self):
        return self._path(CONSOLE).read_bytes() if self._path(CONSOLE).exists() else b""

    def lend_key(self, public_key, for_s):
        until = time.strftime("%Y%m%d%H%M%S", time.localtime(time.time() + for_s + 1))
        with self._path(_LENT_KEYS).open("a") as keys:
            keys.write(f'expiry-time="{until}" {public_key.strip()}\n')
        self._hand_over([self._path(_LENT_KEYS)])

    def set_gpu(self, percent):
        """Make every GPU show this use until the next boot."""
        write_atomically(self._path(GPU_USE), b"%d\n" % percent)
        self._hand_over([self._path(GPU_USE)])

    def _prepare_disk(self, authorized_keys):
        """What the image and cloud-init's other modules supply."""
        shutil.rmtree(self._path("run"), ignore_errors=True)
        for folder in (*_FOLDERS, self._hardware.scratch_path or ""):
            self._path(folder).mkdir(parents=True, exist_ok=True)
        self._write(DRIVER, DRIVER_VERSION)  # whatever image it boots
        gpus = {key: value for key, value in vars(self._hardware).items() if key.startswith("gpu_")}
        install_stand_ins(self.root, uuid_end="0" * 12, **gpus)
        variables = self._environment()
        self._write("usr/bin/python3", f'#!/bin/sh\nexec {SYSTEM_PYTHON} "$@"\n', 0o755)
        self._write("etc/passwd", f"ubuntu:x:1000:1000::{self.home}:{shutil.which('bash')}\n")
        self._write("etc/group", "ubuntu:x:1000:\n")
        self._write(f"{HOME}/.profile", f"PATH={variables['PATH']}\n")  # /etc/profile resets it
        kept = self._path(_KEYS).read_text().splitlines() if self._path(_KEYS).exists() else []
        self._write(_KEYS, "".join(f"{key}\n" for key in dict.fromkeys([*kept, *authorized_keys])))
        self._write(_HOST_KEY, self._host_key.export_private_key().decode(), 0o600)
        self._write(f"{_HOST_KEY}.pub", f"{self.host_key} root@vm\n")
        self._write(
            "etc/ssh/sshd_config",
            f"HostKey {self._path(_HOST_KEY)}\n"
            f"AuthorizedKeysFile .ssh/authorized_keys {self._path(_LENT_KEYS)}\n"
            "AuthenticationMethods publickey\nStrictModes no\nSubsystem sftp internal-sftp\n"
            f"SetEnv {' '.join(f'{name}={value}' for name, value in variables.items())}\n",
        )
        # cloud-init prints the keys at the first boot. gpud's user data does so at every boot.
        self._write(CONSOLE, "" if self._user_data or self.address else self._key_block())
        self._write(GPU_USE, "0\n")
        os.mkfifo(self._path(INIT_PIPE))
        self._hand_over([self.root, *self.root.rglob("*")])

    def _environment(self):
        own = [str(self._path(folder)) for folder in ("usr/local/bin", "usr/bin", "usr/sbin")]
        return {
            "GPUD_ROOT": str(self.root),
            "PATH": os.pathsep.join([*own, "/usr/bin", "/bin"]),
            "TMPDIR": str(self._path("tmp")),
        }

    def _path(self, system_path):
        return self.root / system_path.lstrip("/")

    def _write(self, system_path, text, mode=0o644):
        path = self._path(system_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)

    @staticmethod
    def _hand_over(paths):
        for path in paths if _unprivileged() else ():
            os.lchown(path, _NOBODY, _NOBODY)


def require_vms(port=22):
    """Skips the test unless a `Vm` can run here and listen on this port. In CI it fails instead."""
    program("sshd")
    program("unshare")
    if obstacle := _obstacle(port):
        (pytest.fail if os.environ.get("GPUD_TESTS_REQUIRE_PROGRAMS") else pytest.skip)(obstacle)


@cache
def _obstacle(port):
    if sys.platform != "linux" or not os.path.exists(SYSTEM_PYTHON):
        return f"emulated VMs need Linux and {SYSTEM_PYTHON}"
    trial = subprocess.run(
        [*_UNSHARE, "sh", "-c", _MOUNTS], capture_output=True, text=True, cwd="/", **_unprivileged()
    )
    if trial.returncode:
        return f"emulated VMs need user namespaces: {trial.stderr.strip()}"
    try:
        _listen(None, port).close()
    except OSError as error:
        return (
            f"emulated VMs listen on port {port} of a loopback address ({error.strerror}), which "
            "takes root or net.ipv4.ip_unprivileged_port_start=22, and no sshd on every address"
        )
    return None


def _unprivileged():
    return {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


def loopback_address():
    return ".".join(["127", *(str(random.SystemRandom().randint(1, 254)) for _ in range(3))])


def _listen(address, port):
    try:
        return socket.create_server((address or loopback_address(), port))
    except OSError as error:
        if address or error.errno != errno.EADDRINUSE:
            raise
        return socket.create_server((loopback_address(), port))  # another VM had drawn it
