"""Notices programs that get on with their work too slowly to pass any threshold.

A script runs in order to finish, so whatever it reads or writes is progress, unless that is seen
to be a heartbeat. A server or a kernel runs in order to wait, and talks to itself meanwhile, so it
must show something for its work: a file with news in it, a read, or steady traffic.
"""

from __future__ import annotations

import math
import re
import time
from contextlib import suppress

from gpud.vm.guard.activity.classify import ProcessSnapshot
from gpud.vm.guard.activity.heartbeats import Lines
from gpud.vm.guard.activity.network import Traffic
from gpud.vm.guard.activity.process_files import Change, ProcessFiles, Searches
from gpud.vm.processes.process import EDITOR, KERNEL, SHELL, VIEWER, Process, script_of

# The keep-alives of SSH, WebSockets and HTTP/2 are smaller, with their answers.
KEEP_ALIVE_BYTES = 128
# A server's traffic, or writes that match no changed file, count as work only above this size.
STATUS_BYTES = 1024
# A server that watches its own memory and CPU reads less than this from /proc.
SELF_CHECK_BYTES = 32768
# Traffic that repeats within this time is work. Usage reports and update checks are rarer.
STEADY_TRAFFIC_S = 150
# A request takes more CPU time than this, and waking from a sleep takes less.
REQUEST_CPU_S = 0.0003
RUNS_OF_A_MONITOR = 3

# These pass on another program's output, and that program is judged for itself.
_RELAY = re.compile(r"tee|cat|ts|logger|script|docker(-compose)?|podman|conda|supervisord")
# These record the machine's load for as long as a run is open, whether or not it works.
_TELEMETRY = re.compile(r"wandb-(core|service|xpu).*|gpu_stats")
_DATA_SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv")


class ProgressMeter:
    def __init__(self, now: float) -> None:
        self._programs: dict[tuple[int, str], _Program] = {}
        self._searches = Searches()
        self._read_at = now

    def read(
        self, snapshot: ProcessSnapshot, traffic: Traffic, now: float, ignore: tuple[str, ...]
    ) -> Process | None:
        """Gives a program that has made progress since the last call, if any."""
        span_s, self._read_at = now - self._read_at, now
        before, self._programs = self._programs, {}
        self._searches.is_spent = False
        servers, found = _servers(snapshot, traffic), None
        for process, children in _candidates(snapshot):
            program = before.get(process.key) or _Program(process, self._searches)
            self._programs[process.key] = program
            program.note(process, children, process.pid in servers)
            if "progress" in ignore or program.is_monitor:
                continue
            by_files = "disk" not in ignore and program.has_used_files(traffic, span_s)
            by_network = "network" not in ignore and program.has_used_network(traffic, now)
            found = found or (process if by_files or by_network else None)
        return found

    def skip(self, now: float) -> None:
        """Takes the place of `read` while the machine is plainly working."""
        self._read_at = now
        for program in self._programs.values():
            program.is_out_of_date = True


def _candidates(snapshot: ProcessSnapshot) -> list[tuple[Process, list[Process]]]:
    """Pairs each program, and each shell that may be running a loop, with its children."""
    programs = {process.pid for process in snapshot.programs}
    children: dict[int, list[Process]] = {}
    for process in snapshot.each:
        children.setdefault(process.parent, []).append(process)
    return [
        (process, children.get(process.pid, []))
        for process in snapshot.each
        if process.state != "Z"
        and not (process.part_of or _TELEMETRY.fullmatch(process.name))
        and (process.pid in programs or (process.is_work and SHELL.fullmatch(process.name)))
    ]


def _servers(snapshot: ProcessSnapshot, traffic: Traffic) -> set[int]:
    """Finds the pids that mostly wait: servers, their workers, kernels, extensions and relays."""
    table = {process.pid: process for process in snapshot.each}
    servers = set(traffic.listeners)
    relays = set()
    for process in snapshot.each:
        parent, script = table.get(process.parent), script_of(process.words)
        if _RELAY.fullmatch(process.label.split()[-1] if process.label else ""):
            relays.add(process.pid)
        elif process.role == KERNEL:
            servers.add(process.pid)
        elif parent and not SHELL.fullmatch(process.name):
            is_worker = parent.pid in servers and script in ("", script_of(parent.words))
            if is_worker or (parent.role == EDITOR and not process.terminal):
                servers.add(process.pid)
    return servers | relays


class _Program:
    def __init__(self, process: Process, searches: Searches) -> None:
        self.is_out_of_date = False
        self._before = self._now = process
        self._is_server = False
        self._is_at_prompt = False
        self._files = ProcessFiles(process, searches)
        self._lines = Lines()
        self._viewers_run: set[tuple[int, str]] = set()
        self._cpu_s = self._cpu_used_s = 0.0
        self._seen_ahead = 0
        self._traffic_at = -math.inf

    @property
    def is_monitor(self) -> bool:
        """Whether this is an idle shell, or a loop that only runs viewers like nvidia-smi."""
        return self._is_at_prompt or len(self._viewers_run) >= RUNS_OF_A_MONITOR

    def note(self, process: Process, children: list[Process], is_server: bool) -> None:
        is_first = self.is_out_of_date or process is self._now
        self._before, self._now = process if is_first else self._now, process
        self._is_server, self.is_out_of_date = is_server, False
        cpu_s = _exact_cpu_s(process.pid)
        self._cpu_used_s, self._cpu_s = 0 if is_first else cpu_s - self._cpu_s, cpu_s
        if not SHELL.fullmatch(process.name):
            self._is_at_prompt = False
            return
        self._is_at_prompt = not any(child.is_work for child in children)
        if is_first or any(child.is_work and child.name != "sleep" for child in children):
            self._viewers_run.clear()
        elif len(self._viewers_run) < RUNS_OF_A_MONITOR:
            self._viewers_run |= {child.key for child in children if child.role == VIEWER}

    def has_used_files(self, traffic: Traffic, span_s: float) -> bool:
        before, now = self._before, self._now
        written = now.written_chars - before.written_chars
        stored = now.stored_bytes - before.stored_bytes
        # An ended child's counts pass to its parent, and every program reads as it starts.
        has_reaped = now.reaped != before.reaped
        read = 0 if has_reaped else now.read_chars - before.read_chars
        fetched = 0 if has_reaped else now.fetched_bytes - before.fetched_bytes
        if not (written or stored or read or fetched):
            return False
        self._files.list_open()
        # A write may land between reading the counters and looking at its file.
        unseen = written - self._seen_ahead
        changes = self._files.changes(unseen, stored > 0, span_s) if written else []
        unseen -= sum(change.size for change in changes)
        news = [change for change in changes if not self._is_heartbeat(change)]
        self._seen_ahead = 0 if news else min(max(-unseen, 0), STATUS_BYTES)
        moved = traffic.moved.get(now.pid, 0)
        if self._is_server:
            return bool(
                (read and (self._files.has_read_on(span_s) or fetched))
                or news
                or read - moved > SELF_CHECK_BYTES
                or (stored and unseen > 0 and (not changes or unseen - moved > STATUS_BYTES))
            )
        keep_alive = moved if moved < KEEP_ALIVE_BYTES else 0
        is_through_memory = (stored and not written) or fetched
        return bool(news or is_through_memory or max(unseen, 0) + read > keep_alive)

    def has_used_network(self, traffic: Traffic, now: float) -> bool:
        moved = traffic.asked.get(self._now.pid, 0)
        if self._is_server:
            if moved < STATUS_BYTES:
                return False
            previous, self._traffic_at = self._traffic_at, now
            return now - previous <= STEADY_TRAFFIC_S
        if moved >= KEEP_ALIVE_BYTES:
            return True
        # The answer to a brief request can wait for hours in the buffer of an open file.
        before, latest = self._before, self._now
        is_silent = (latest.written_chars, latest.reaped) == (before.written_chars, before.reaped)
        if traffic.has_brief_connection and is_silent and self._cpu_used_s >= REQUEST_CPU_S:
            self._files.list_open()
            return bool(self._files.outputs)
        return False

    def _is_heartbeat(self, change: Change) -> bool:
        is_servers_log = self._is_server and not change.path.endswith(_DATA_SUFFIXES)
        path, _, text = change
        return text is not None and self._lines.are_heartbeats(path, text, is_servers_log)


def _exact_cpu_s(pid: int) -> float:
    """Reads the process's clock as `clock_getcpuclockid` does, since /proc counts only 10 ms."""
    with suppress(OSError):
        return time.clock_gettime(~pid << 3 | 2)
    return 0
