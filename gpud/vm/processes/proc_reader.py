"""Reads processes from Linux's /proc."""

from __future__ import annotations

import os
import re
from typing import Container

from gpud.vm.common.host import Host, read_text
from gpud.vm.common.ps import USER_CGROUP, USER_UIDS
from gpud.vm.processes.process import JOB, JOB_MARK, Process, ProcessReader
from gpud.vm.processes.ps_reader import PsReader

# By this age a process has the owner and the environment that it will keep.
SETTLED_AFTER_S = 30
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_CONTAINER_ENGINE = re.compile(r"/(docker|containerd)\.service")
# These cgroups hold helpers. A rootless engine is left out, as its containers may share its cgroup.
_HELPERS = re.compile(
    r"^/system\.slice/(docker|containerd)\.service$|/user-runtime-dir@|/user@\d+\.service/"
    r"(init\.scope|(.*/)?((systemd-|snapd\.|launchpadlib-)[^/]*\.service|[^/]*\.socket))$"
)
_CONTAINER = re.compile(r"/docker[-/]|libpod-(?!conmon)|kubepods|lxc\.payload")
_FORKED_WITHOUT_EXEC = 0x40
_SIGINT_BIT = 1 << 1
# Snaps and AWS's agents are left out, as their updates rewrite their units like a user would.
_SERVICE = re.compile(r"/(?!snap\.|amazon-|gpud\.)([^/@\n]+@?)[^/\n]*\.service")


class ProcReader:
    def __init__(self, host: Host, proc: str = "/proc") -> None:
        self._host = host
        self._proc = proc
        self._init = host.init_pid()
        # A large VM has thousands of kernel threads, too many to read every time. The SSH server
        # is always read, for the commands that it has run.
        self._settled: dict[tuple[str, int], Process] = {}
        self._previous: dict[int, Process] = {}

    def read(self, users: Container[tuple[int, str]]) -> list[Process]:
        uptime_s = float(read_text(f"{self._proc}/uptime").split()[0])
        processes, settled = {}, {}
        for entry in list(os.scandir(self._proc)):
            if not entry.name.isdigit():
                continue
            identity = entry.name, entry.inode()
            process = self._settled.get(identity) or self._read_one(entry.path, users)
            if process is None:
                continue
            processes[process.pid] = process
            if identity in self._settled or (
                process.pid in self._previous
                and not process.marked
                and not (process.name.startswith("sshd") or process.pid == self._init)
                and process.key not in users
                and uptime_s - int(process.born) / _TICKS_PER_S > SETTLED_AFTER_S
            ):
                settled[identity] = process
        self._previous, self._settled = processes, settled
        return list(processes.values())

    def _read_one(self, folder: str, users: Container[tuple[int, str]]) -> Process | None:
        head, _, tail = read_text(f"{folder}/stat").rpartition(") ")
        if not head:
            return None
        pid_text, _, short_name = head.partition(" (")
        fields = tail.split()
        pid, state, born = int(pid_text), fields[0], fields[19]
        cpu_s = sum(map(int, fields[11:15])) / _TICKS_PER_S

        # A quiet process may have one thread that waits for the disk while the first one sleeps.
        previous = self._previous.get(pid)
        is_users = (pid, born) in users
        if is_users and fields[17] != "1" and previous and previous.cpu_s == cpu_s:
            state = "D" if _a_thread_waits_for_disk(folder) else state

        io = dict(re.findall(r"(\w+): (\d+)", read_text(f"{folder}/io")))
        # `wchar` also covers file systems that have no disk beneath them.
        written = max(int(io.get("write_bytes", 0)), int(io.get("wchar", 0)))
        command = read_text(f"{folder}/cmdline").rstrip("\0")
        is_fork, ignored = int(fields[6]) & _FORKED_WITHOUT_EXEC, int(fields[30])
        # What a helper has forked may yet move into a container or a unit of the user's.
        is_placed = is_users and not (previous and previous.is_helper)
        groups = "" if is_placed or self._host.contained else read_text(f"{folder}/cgroup")
        was_in_container = bool(is_users and previous and previous.in_container)
        in_container = was_in_container or bool(_CONTAINER.search(groups))
        is_jobs = in_container and f"{JOB_MARK}=" in read_text(f"{folder}/environ")
        return Process(
            pid=pid,
            parent=int(fields[1]),
            born=born,
            words=tuple((command or short_name).split("\0")),
            state=state if command else "Z",
            terminal=_terminal(int(fields[4])) if int(fields[3]) == pid else None,
            cpu_s=cpu_s,
            disk_bytes=int(io.get("read_bytes", 0)) + written,
            marked=is_users or self._is_marked(folder, groups),
            session=int(fields[3]),
            in_container=in_container,
            is_helper=not in_container and _is_in_a_helpers_unit(groups),
            read_chars=int(io.get("rchar", 0)),
            written_chars=int(io.get("wchar", 0)),
            fetched_bytes=int(io.get("read_bytes", 0)),
            stored_bytes=int(io.get("write_bytes", 0)),
            # This is its ended children's page faults, and every child has some.
            reaped=int(fields[8]),
            handles_interrupt=bool(command) and not is_fork and not ignored & _SIGINT_BIT,
            part_of=JOB if is_jobs else "",
        )

    def _is_marked(self, folder: str, groups: str) -> bool:
        if self._host.contained:
            return f"GPUD_ROOT={self._host.root}" in read_text(f"{folder}/environ").split("\0")
        uid = re.search(r"^Uid:\s+(\d+)", read_text(f"{folder}/status"), re.MULTILINE)
        service = _SERVICE.search(groups)
        return bool(
            USER_CGROUP.search(groups)
            or _CONTAINER_ENGINE.search(groups)
            or (uid and int(uid[1]) in USER_UIDS)
            or (service and self._was_added(f"{service[1]}.service"))
        )

    def _was_added(self, unit: str) -> bool:
        """Whether the user set the service up, as opposed to the image or a package."""
        first_boot = modified(self._host.lasting("first-boot"))
        return any(
            modified(self._host.path(f"{folder}/{unit}")) > first_boot > 0
            for folder in ("/etc/systemd/system", "/run/systemd/transient")
        )


def _is_in_a_helpers_unit(groups: str) -> bool:
    """Checks only systemd's cgroup hierarchy, as no other says which unit a process is in."""
    units = re.findall(r"^\d+:(?:name=systemd)?:(.*)", groups, re.MULTILINE)
    return any(map(_HELPERS.search, units))


def modified(path: str) -> float:
    try:
        return os.lstat(path).st_mtime
    except OSError:
        return 0


def _a_thread_waits_for_disk(folder: str) -> bool:
    try:
        threads = os.listdir(f"{folder}/task")
    except OSError:
        return False
    return any(") D " in read_text(f"{folder}/task/{thread}/stat") for thread in threads)


def _terminal(device: int) -> str | None:
    major, minor = os.major(device & 0xFFFFFFFF), os.minor(device & 0xFFFFFFFF)
    if major == 136:
        return f"/dev/pts/{minor}"
    if major == 4:
        return f"/dev/tty{minor}" if minor < 64 else f"/dev/ttyS{minor - 64}"
    return None


def reader_for(host: Host) -> ProcessReader:
    return ProcReader(host) if os.path.exists("/proc/self/stat") else PsReader(host)
