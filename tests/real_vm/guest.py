"""A real kernel, cloud-init and systemd behind an emulated instance."""

import shutil
import subprocess
import time
import uuid
from contextlib import suppress
from urllib.parse import quote_plus, urlsplit

from tests.emulators.vm import GUEST_METADATA_URL, Guest, loopback_address
from tests.real_vm.image import DISK
from tests.real_vm.qemu import Qemu
from tests.real_vm.relay import MetadataRelay


class QemuGuest(Guest):
    """Each cloud's subclass gives the hardware by which cloud-init knows that cloud."""

    has_agent = True

    def __init__(self, logs, *arguments):
        """Each boot gets a folder in `logs`, with its `console` and its `journal`."""
        self._qemu = self._relay = self._pressed_at = self._folder = None
        super().__init__(*arguments)
        assert GUEST_METADATA_URL in self._user_data, "it would ask the real metadata address"
        self.uuid = uuid.uuid4()
        self._logs = logs

    def firmware(self):
        """QEMU's options for the strings that the guest reads from its firmware."""
        raise NotImplementedError

    def local_drives(self, folder):
        """Files by serial number, made afresh in `folder` for each boot."""
        raise NotImplementedError

    def ports(self):
        return {urlsplit(GUEST_METADATA_URL).port: self._relay.server_port}

    @property
    def disk_gb(self):
        return self._disk_gb

    @disk_gb.setter
    def disk_gb(self, size):
        if self._qemu and size != self._disk_gb:
            self._qemu.control("block_resize", device="root", size=size << 30)
        self._disk_gb = size

    def boot(self, address=None, lets_ssh_in=True):
        address, self._pressed_at = address or loopback_address(), None
        self._folder = self._logs / f"boot-{len(list(self._logs.iterdir())) + 1}"
        (self._folder / "drives").mkdir(parents=True)
        disk = self.root / "disk.qcow2"
        if not disk.exists():
            qemu_img("create", "-fqcow2", "-Fraw", f"-b{DISK}", disk)
        qemu_img("resize", disk, f"{self.disk_gb}G")
        gpus = {key: value for key, value in vars(self._hardware).items() if key.startswith("gpu_")}
        self._relay = MetadataRelay(self.metadata_url)
        self._qemu = Qemu(
            self._folder,
            address=address if lets_ssh_in else None,
            ports=self.ports(),
            drives={"root": disk, **self.local_drives(self._folder / "drives")},
            firmware=self.firmware(),
            kernel_options=[f"guest.{key}={quote_plus(str(x))}" for key, x in gpus.items()],
        )
        return address

    def has_shut_down(self, patience_s):
        if self._qemu is None or self._qemu.is_off:
            return True
        if self._pressed_at is None:
            self._pressed_at = time.monotonic()
            with suppress(OSError, StopIteration):  # It may be powering off at this moment.
                self._qemu.control("system_powerdown")
        return time.monotonic() > self._pressed_at + patience_s

    def halt(self):
        if self._qemu:
            self._qemu.kill()
            self._relay.close()
            shutil.rmtree(self._folder / "drives")
            self._qemu = None

    def has_powered_off(self):
        return self._qemu.is_off

    def console(self):
        file = self._folder and self._folder / "console"
        return file.read_bytes() if file and file.exists() else b""

    def journal(self):
        """That of its latest boot, which can still be read once it is off."""
        return (self._folder / "journal").read_text(errors="replace")

    def run(self, script):
        return self._qemu.run(script)

    def peek(self, script):
        """What the script prints, run as root and with no login, which would count as activity."""
        ran = self.run(script)
        assert ran.returncode == 0, ran
        return ran.stdout


def qemu_img(*words):
    subprocess.run(["qemu-img", *words], check=True, stdout=subprocess.DEVNULL)


def blank_drive(file):
    qemu_img("create", "-fraw", file, "1G")
    return file
