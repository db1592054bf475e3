"""Looks after the system: keeps the GPU driver working and /tmp whole, and uses a grown disk."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from functools import partial

from gpud.vm.common.host import Host, read_text, write_file
from gpud.vm.common.systemd import run_tool
from gpud.vm.guard.tasks import Task

TIMEOUT_S = 600
RETRY_S = 600
PACKAGES_HELD = "packages-held"
# Upgrading the driver or the kernel leaves the loaded driver out of step with its libraries.
_DRIVER_OR_KERNEL = re.compile(
    r"linux-(image|headers|modules|objects|signatures|aws|azure|gcp|generic|virtual|nvidia).*"
    r"|(lib|firmware-|xserver-xorg-video-)?nvidia(?!-(container|docker|cuda)).*"
    r"|cuda-drivers.*|libcuda1"
)


class Maintenance:
    """Runs one maintenance task at a time, in the background."""

    def __init__(self, host: Host, now: float) -> None:
        self._host = host
        self._run = partial(run_tool, host, timeout_s=TIMEOUT_S)
        self._job: Task | None = None
        self._hold_at = self._grow_at = now
        self._grown_to = ""
        self._device = None if host.contained else _lasting_device(host)

    @property
    def is_working(self) -> bool:
        return bool(self._job and not self._job.is_done)

    def tick(self, now: float) -> None:
        if self.is_working:
            return
        if self._job and self._job.error:
            print(self._job.error, file=sys.stderr, flush=True)
        self._job, host = None, self._host
        size = self._device and read_text(f"{_disk_of(self._device)}/size")
        if size and size != self._grown_to and now >= self._grow_at:
            self._grow_at = now + RETRY_S
            self._job = Task(lambda: self._grow(size, now))
        elif now >= self._hold_at:
            self._hold_at = now + RETRY_S
            _keep_tmp(host)
            is_held = os.path.exists(host.lasting(PACKAGES_HELD))
            if not is_held and os.path.exists(host.path("/usr/bin/apt-mark")):
                self._job = Task(self._hold_packages)

    def _hold_packages(self) -> None:
        listing = self._run("/usr/bin/dpkg-query", "-W", "-f", r"${db:Status-Abbrev} ${Package}\n")
        installed = re.findall(r"^ii +(\S+)$", listing, re.MULTILINE)
        if packages := sorted(set(filter(_DRIVER_OR_KERNEL.fullmatch, installed))):
            self._run("/usr/bin/apt-mark", "hold", *packages)
        write_file(self._host.lasting(PACKAGES_HELD), "\n".join(packages).encode())

    def _grow(self, size: str, now: float) -> None:
        assert self._device
        device = f"/dev/{os.path.basename(self._device)}"
        disk = f"/dev/{os.path.basename(_disk_of(self._device))}"
        if number := read_text(f"{self._device}/partition").strip():
            # Status 1 means that there is no room to grow.
            self._run("/usr/bin/growpart", disk, number, highest_status=1)
        numbers = read_text(f"{self._device}/dev").strip()
        mounts = read_text(self._host.path("/proc/self/mountinfo"))
        mount = re.search(rf"^\d+ \d+ {numbers} \S+ (\S+) .* - (\S+) ", mounts, re.MULTILINE)
        if mount and mount[2] == "xfs":
            self._run("/sbin/xfs_growfs", mount[1])
        elif mount and mount[2].startswith("ext"):
            self._run("/sbin/resize2fs", device)
        self._grown_to, self._grow_at = size, now


def _keep_tmp(host: Host) -> None:
    """Stops systemd from emptying /tmp at boot, or every idle stop would erase it."""
    rule = host.path("/etc/tmpfiles.d/tmp.conf")
    if not os.path.lexists(rule):
        with suppress(OSError):
            write_file(rule, b"# gpud keeps /tmp across a stop.\nd /tmp 1777 root root -\n")


def _lasting_device(host: Host) -> str:
    """The folder in /sys of the device that holds /var/lib/gpud."""
    number = os.stat(host.lasting("")).st_dev
    return os.path.realpath(host.path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}"))


def _disk_of(device: str) -> str:
    return os.path.dirname(device) if os.path.exists(f"{device}/partition") else device
