"""Holding packages and growing the disk, with recording stand-ins for the system's programs."""

import os

import pytest

from gpud.vm.guard.maintenance import RETRY_S, Maintenance
from tests.support.waiting import eventually

HELD = ["libnvidia-compute-570", "linux-aws", "linux-image-6.8.0-1021-aws", "nvidia-driver-570"]
OTHERS = ["bash", "linux-libc-dev", "nvidia-container-toolkit", "libnvidia-container1"]


@pytest.fixture
def calls(vm):
    log = vm.write("calls", "")
    (vm.root / "var/lib/gpud").mkdir(parents=True)
    return lambda: log.read_text().splitlines()


def record(vm, place, status=0):
    vm.stand_in(place, f'echo "${{0##*/}} $*" >>"$root/calls"; exit {status}')


def tick(maintenance, now):
    for _ in range(2):
        maintenance.tick(now)
        eventually(lambda: not maintenance.is_working, every_s=0.005)


def test_the_driver_and_kernel_are_held_once_apt_is_free_and_never_again(vm, calls):
    listing = "".join(f"ii  {name}\n" for name in HELD + OTHERS) + "rc  nvidia-driver-535\n"
    vm.stand_in("usr/bin/dpkg-query", f"printf '{listing}'")
    maintenance = Maintenance(vm.host, 0)
    tick(maintenance, 0)
    assert calls() == []
    for attempt, status in enumerate([100, 0], start=1):
        record(vm, "usr/bin/apt-mark", status)
        tick(maintenance, attempt * RETRY_S)
    tick(Maintenance(vm.host, 0), 0)
    assert calls() == [f"apt-mark hold {' '.join(HELD)}"] * 2


@pytest.mark.parametrize(
    ("kind", "contained", "resize"),
    [
        ("ext4", False, "resize2fs /dev/nvme0n1p1"),
        ("xfs", False, "xfs_growfs /"),
        ("ext4", True, ""),
    ],
)
def test_the_file_system_follows_a_disk_that_has_grown(vm, calls, kind, contained, resize):
    device = vm.root.stat().st_dev
    numbers, disk = f"{os.major(device)}:{os.minor(device)}", "sys/devices/nvme0n1"
    vm.write(f"{disk}/nvme0n1p1/partition", "1\n")
    vm.write(f"{disk}/nvme0n1p1/dev", f"{numbers}\n")
    (vm.root / "sys/dev/block").mkdir(parents=True)
    (vm.root / "sys/dev/block" / numbers).symlink_to(vm.root / disk / "nvme0n1p1")
    vm.write("proc/self/mountinfo", f"25 1 {numbers} / / rw shared:1 - {kind} /dev/root rw\n")
    for program in ("usr/bin/growpart", "sbin/resize2fs", "sbin/xfs_growfs"):
        record(vm, program)
    maintenance = Maintenance(vm.host._replace(contained=contained), 0)
    for now, sectors in enumerate(["1000", "1000", "2000"]):
        vm.write(f"{disk}/size", sectors)
        tick(maintenance, now)
    assert calls() == (["growpart /dev/nvme0n1 1", resize] * 2 if resize else [])
