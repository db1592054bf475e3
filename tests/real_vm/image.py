"""Builds the guest from Debian's packages, once for each version of this file and of guest/.

python -m tests.real_vm.image
"""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from gpud.vm.setup import uv
from tests.emulators.vm import GUEST_METADATA_URL

PROJECT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpud-vm"
KERNEL, INITRD, DISK = CACHE / "vmlinuz", CACHE / "initrd.img", CACHE / "disk.raw"
NTFS_DISK = CACHE / "ntfs.raw"  # Azure's temporary disk comes like this after each allocation.
LIBRARIES = "/opt/libraries"  # The guest has here what a daemon with no cloud needs.

_HOST_PACKAGES = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "mmdebstrap": "mmdebstrap",
    "genisoimage": "genisoimage",
    "mkntfs": "ntfs-3g",
    "mkfs.ext4": "e2fsprogs",
    "sfdisk": "fdisk",
    "setpriv": "util-linux",
    "socat": "socat",
    "ssh": "openssh-client",
    "ip": "iproute2",
}
_SUITE = "bookworm"
_PACKAGES = """
    linux-image-cloud-amd64 tiny-initramfs systemd-sysv udev libpam-systemd dbus dbus-user-session
    polkitd cloud-init cloud-guest-utils openssh-server sudo python3 python3-wheel-whl tmux cron
    procps iproute2 kmod e2fsprogs unattended-upgrades apt-utils docker.io apparmor fuse3 bindfs
    lvm2 mdadm busybox-static qemu-guest-agent tcsh
"""
_INSTALLABLE = "hello python3-venv"
_LIBRARIES = "apscheduler asyncssh click msgspec pathspec psutil rich sqlite-utils tzlocal"
_LOCAL_REPOSITORY = (
    'mkdir -p "$1/srv/packages/partial" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install -qq '
    f'--download-only -oDir::Cache::archives="$1/srv/packages" {_INSTALLABLE} && '
    'chroot "$1" sh -c "cd /srv/packages && apt-ftparchive packages . >Packages"'
)
# cloud-init has no setting for most of these.
_METADATA_ADDRESS = re.compile(r"169\.254\.169\.254|168\.63\.129\.16|metadata\.google\.internal")
# These would dial out, or only slow each boot.
_UNWANTED_UNITS = """
    apparmor.service cloud-config.service ldconfig.service lvm2-monitor.service modprobe@.service
    proc-sys-fs-binfmt_misc.automount systemd-binfmt.service systemd-journal-catalog-update.service
    systemd-sysusers.service getty-static.service
    apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service mdmonitor.service
    systemd-timesyncd.service serial-getty@ttyS0.service getty@tty1.service
"""
_OVERLAY = Path(__file__).with_name("guest")
_NVIDIA_SMI = PROJECT / "gpud/clouds/sandbox/programs/nvidia-smi.sh"
_ROOT = CACHE / "root"
_MIB = 1 << 20


def check_host():
    if sys.platform != "linux" or platform.machine() != "x86_64":
        sys.exit("The guest is built on Linux for x86-64 only.")
    if missing := {name for program, name in _HOST_PACKAGES.items() if not shutil.which(program)}:
        sys.exit(f"Some programs are missing. Run: apt-get install {' '.join(sorted(missing))}")
    if os.geteuid():
        sys.exit("Building the guest and giving it port 22 take root. Run: sudo make test-vm")


def build():
    CACHE.mkdir(parents=True, exist_ok=True)
    packages = " ".join([_SUITE, *_PACKAGES.split(), _LIBRARIES, _LOCAL_REPOSITORY, uv.VERSION])
    _unless_built("packages", packages.encode(), _install_packages)
    files = [Path(__file__), _NVIDIA_SMI, *sorted(filter(Path.is_file, _OVERLAY.rglob("*")))]
    _unless_built("disks", b"".join(map(Path.read_bytes, files)), _make_disks)


def _unless_built(stage, inputs, make):
    stamp, digest = CACHE / f"{stage}.built", hashlib.sha256(inputs).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"Building the guest's {stage} in {CACHE}", flush=True)
        stamp.unlink(missing_ok=True)
        make()
        stamp.write_text(digest)


def _install_packages():
    _run("rm", "-rf", "--one-file-system", _ROOT)
    _run(
        *("mmdebstrap", "--quiet", "--variant=minbase", f"--include={','.join(_PACKAGES.split())}"),
        '--aptopt=Acquire::Check-Valid-Until "false"',
        '--aptopt=Acquire::Check-Date "false"',
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")),
        f"--customize-hook={_LOCAL_REPOSITORY}",
        *(_SUITE, _ROOT, f"deb {_mirror()} {_SUITE} main"),
    )
    _run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"),
        *("--target", f"{_ROOT}{LIBRARIES}", "--python-version=3.11", "--only-binary=:all:"),
        *("--constraint", PROJECT / "requirements-dev.txt", *_LIBRARIES.split()),
    )
    _run(  # The guest's pip has this folder in place of an index.
        *(sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"),
        *("--dest", _ROOT / "usr/share/python-wheels", f"uv=={uv.VERSION}"),
    )


def _mirror():
    """This computer's own, if it has one for Debian."""
    query = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"]
    known = subprocess.run(query, capture_output=True, text=True).stdout.split()
    return known[0] if known else "http://deb.debian.org/debian"


def _make_disks():
    shutil.copytree(_OVERLAY, _ROOT, dirs_exist_ok=True)
    gpus = "#!/bin/sh\nroot= driver_version=580.65.06 uuid_end=000000000000\n. /run/gpus\n"
    (_ROOT / "usr/bin/nvidia-smi").write_text(gpus + _NVIDIA_SMI.read_text())
    (_ROOT / "usr/bin/nvidia-smi").chmod(0o755)
    cloud_init = "usr/lib/python3/dist-packages/cloudinit"
    for file in (_ROOT / cloud_init / "sources").rglob("*.py"):
        stand_in = GUEST_METADATA_URL.removeprefix("http://")
        file.write_text(_METADATA_ADDRESS.sub(stand_in, file.read_text()))
    _run("chroot", _ROOT, "python3", "-m", "compileall", "-q", f"/{cloud_init}", LIBRARIES)
    for file in (*_ROOT.glob("etc/ssh/ssh_host_*"), *_ROOT.glob("var/lib/dbus/machine-id")):
        file.unlink()
    systemctl = ("systemctl", f"--root={_ROOT}", "--quiet")
    _run(*systemctl, "enable", "systemd-networkd", "guest-platform", "guest-instance-store")
    _run(*systemctl, "disable", "docker", "containerd")  # Docker's socket starts them when needed.
    _run(*systemctl, "mask", *_UNWANTED_UNITS.split())

    shutil.copy(*_ROOT.glob("boot/vmlinuz-*"), KERNEL)
    INITRD.write_bytes(subprocess.check_output(["chroot", _ROOT, "/usr/local/sbin/guest-initrd"]))
    _partition(DISK, 4096, "linux")
    _run("mkfs.ext4", "-qF", "-Lroot", f"-Eoffset={_MIB}", "-d", _ROOT, DISK, "4095M")
    volume = CACHE / "volume.raw"
    _run("truncate", "--size=1023M", volume)
    _run("mkntfs", "--quiet", "--fast", "--force", volume, stderr=subprocess.DEVNULL)
    _partition(NTFS_DISK, 1024, "7")
    _run("dd", f"if={volume}", f"of={NTFS_DISK}", "bs=1M", "seek=1", "conv=sparse", "status=none")
    volume.unlink()


def _partition(disk, size_mib, kind):
    """One partition, from the first MiB to the end."""
    disk.unlink(missing_ok=True)
    _run("truncate", f"--size={size_mib}M", disk)
    _run("sfdisk", "--quiet", disk, input=f"1MiB,,{kind}\n".encode())


def _run(*words, **options):
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL, **options)


if __name__ == "__main__":
    check_host()
    build()
