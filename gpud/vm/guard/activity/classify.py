"""Finds the user's processes, and which are logins or programs that a stop would lose."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from gpud.vm.common.host import GUARD_ARCHIVE, Host
from gpud.vm.guard.activity.roles import MULTIPLEXER, with_roles
from gpud.vm.guard.activity.visits import SshProcess
from gpud.vm.processes.proc_reader import reader_for
from gpud.vm.processes.process import (
    EDITOR,
    JOB,
    JUPYTER,
    SHELL,
    SYNC,
    Process,
    ProcessReader,
    ancestors,
    script_of,
)

# gpud's own programs and the login banner's scripts. A command line that also runs something else
# does not match, because everything that descends from a match is ignored.
_HOUSEKEEPING = re.compile(
    r"gpud-(guard|failsafe)\.pyz|gpud-guard (attach|install)"
    r"|run-parts .*update-motd|release-upgrade-motd|check-new-release"
)
_SYNC = re.compile(r"from gpud\.vm\.sync\.\w+ import main|gpud( command)? hold -- cat$", re.M)
_COMPOUND = re.compile(r"[;&|\n]")
_SSH_SERVER = re.compile(r"sshd(-session|-auth)?")
_SANDBOX_SERVER = "gpud.clouds.sandbox.vm"
_SESSION_MANAGER = re.compile(r"systemd|\(sd-\w+\)")
_CONTAINER_ENGINE = re.compile(r"dockerd|docker-proxy|containerd.*")
_HOLDS_NOTHING = re.compile(
    r"sudo|su|login|(ssh|gpg)-agent|keyboxd|dirmngr|dbus-.*|mosh-server|pipewire.*|wireplumber"
)


class ProcessSnapshot(NamedTuple):
    each: list[Process]
    logins: list[Process]
    # A stop would lose these programs' state. The best to name comes first.
    programs: list[Process]

    @property
    def is_in_use(self) -> bool:
        """Whether anything is there beyond gpud's own jobs and syncs."""
        others = (x for x in self.each if x.in_container or x.role in (JUPYTER, EDITOR))
        return any(not each.part_of for each in (*self.logins, *self.programs, *others))


class Classifier:
    def __init__(self, host: Host, reader: ProcessReader | None = None) -> None:
        self._reader = reader or reader_for(host)
        self._init = host.init_pid()
        self._is_contained = host.contained
        # These are remembered, because a process whose parent ends loses its descent.
        self._users: set[tuple[int, str]] = set()
        self._housekeeping: set[tuple[int, str]] = set()
        self._parts: dict[tuple[int, str], str] = {}
        self.ssh_processes: dict[int, SshProcess] = {}  # This is as of the latest `take`.

    def take(self) -> ProcessSnapshot:
        table = {process.pid: process for process in self._reader.read(self._users)}
        users = with_roles(self._find_users(table))
        self.ssh_processes = self._find_ssh_processes(table)
        alive = [process for process in users if process.state != "Z"]
        # A shell whose script has no name comes last.
        programs = sorted(filter(_holds_state, alive), key=lambda x: bool(SHELL.fullmatch(x.label)))
        if not any(program.name.startswith("docker") for program in programs):
            # The container engine's work counts only while a docker command runs, as in a pull.
            users = [process for process in users if not _is_helper(process)]
        logins = [process for process in alive if _is_login(process, table)]
        return ProcessSnapshot(users, logins, programs)

    def _find_ssh_processes(self, table: dict[int, Process]) -> dict[int, SshProcess]:
        """Finds sshd's processes, except the one for the daemon, whose commands are not visits."""
        ssh_processes = {}
        for process in table.values():
            is_sandbox = process.pid == self._init and _SANDBOX_SERVER in process.words
            is_ours = process.marked or not self._is_contained
            if is_sandbox or (is_ours and process.words[0].startswith("sshd")):
                children = [child for child in table.values() if child.parent == process.pid]
                if is_sandbox or not any(child.key in self._housekeeping for child in children):
                    is_listener = not is_sandbox and "@" not in process.words[0]
                    pids = frozenset(child.pid for child in children)
                    ssh_processes[process.pid] = SshProcess(process.reaped, pids, is_listener)
        return ssh_processes

    def _find_users(self, table: dict[int, Process]) -> list[Process]:
        """Finds the user's processes, with parents before their children."""
        me = os.getpid()
        machinery = {self._init, *(ancestors(table[me], table) if me in table else ())}
        children: dict[int | None, list[Process]] = {}
        for process in table.values():
            is_root = process.parent not in table or process.parent == process.pid
            children.setdefault(None if is_root else process.parent, []).append(process)

        users, housekeeping = [], set()
        queue = [(process, False, False, "") for process in children.pop(None, [])]
        for process, is_inside, is_housekeeping, part_of in queue:
            is_known = process.key in self._users
            is_inside = is_inside or process.marked or is_known
            is_housekeeping = is_inside and (
                is_housekeeping
                or process.pid == me
                or process.key in self._housekeeping
                or _is_housekeeping(process)
            )
            part_of = part_of or process.part_of or self._parts.get(process.key, "")
            if _is_runner(process) and (is_inside or not self._is_contained):
                is_inside, is_housekeeping, part_of = True, False, JOB
            elif is_housekeeping:
                housekeeping.add(process.key)
            elif (
                is_inside
                and (is_known or process.state != "Z")
                and process.pid not in machinery
                and not _SSH_SERVER.fullmatch(process.name)
                and not _SESSION_MANAGER.fullmatch(process.name)
            ):
                part_of = part_of or (SYNC if _SYNC.search(" ".join(process.words)) else "")
                users.append(process._replace(part_of=part_of))
            for child in children.pop(process.pid, []):
                queue.append((child, is_inside, is_housekeeping, part_of))
        self._parts = {process.key: process.part_of for process in users if process.part_of}
        self._users, self._housekeeping = {process.key for process in users}, housekeeping
        return users


def _is_login(process: Process, table: dict[int, Process]) -> bool:
    above = (table[pid] for pid in ancestors(process, table))
    if process.terminal:
        return not any(MULTIPLEXER.fullmatch(ancestor.name) for ancestor in above)
    parent = next(above, None)
    return bool(parent and _SSH_SERVER.fullmatch(parent.name))


def _is_runner(process: Process) -> bool:
    """Whether this is a job's runner, or its fork that has yet to become the command."""
    return process.words[4:5] == ("job",) and process.words[3].endswith(GUARD_ARCHIVE)


def _is_housekeeping(process: Process) -> bool:
    command = " ".join(process.words)
    return bool(_HOUSEKEEPING.search(command)) and not (
        _COMPOUND.search(command) or MULTIPLEXER.fullmatch(process.name)
    )


def _is_helper(process: Process) -> bool:
    return process.is_helper or bool(_CONTAINER_ENGINE.fullmatch(process.name))


def _holds_state(process: Process) -> bool:
    name = process.name
    if not process.is_work or _is_helper(process):
        return False
    if SHELL.fullmatch(name):
        has_text = any(re.fullmatch(r"-[a-z]*[ce][a-z]*|-[Ep]", word) for word in process.words)
        return has_text or bool(script_of(process.words))
    return not _HOLDS_NOTHING.fullmatch(name)
