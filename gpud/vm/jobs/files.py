"""What a machine keeps of a job, and the pipe through which its runner is reached."""

from __future__ import annotations

import fcntl
import json
import os
import time
from contextlib import suppress
from typing import Any, NamedTuple

from gpud.vm.common.host import PRIVATE, Host, read_json, write_json
from gpud.vm.common.secret_files import overwritten_after

JOBS = "jobs"  # Both /var/lib/gpud and /run/gpud have a folder of this name.
UNDER_WAY = ("preparing", "running")
CLOCK_TICK_NS = 20_000_000  # The clock that stamps files runs up to this far behind the system's.
_RECORD_BYTES = 4096


class Order(NamedTuple):
    """A job's command and settings, as its runner reads them."""

    user: str
    number: int
    command: list[str]
    env: dict[str, str]
    docker: str | None
    output: str | None
    more_outputs: list[str]
    links: dict[str, str]
    retries: int
    group: dict[str, Any] | None

    @classmethod
    def read(cls, fields: dict[str, Any]) -> Order:
        given = {"env": {}, "more_outputs": [], "links": {}, "retries": 0, **fields}
        return cls._make(map(given.get, cls._fields))


class Refusal(Exception):
    """The command cannot be started. The message says why."""


class Record(NamedTuple):
    state: str = "unknown"
    phase: str = ""
    exit_code: int | None = None
    attempts: int = 0
    ran_s: float = 0
    number: int = 0
    instance: str = ""  # The latest run began on this instance, in the boot below.
    boot: str = ""
    ending: str = ""  # If set, the run ends in this state whatever its exit status.
    had_notice: bool = False
    # The guard restarted it this many times in a row with no preemption notice.
    blind_restarts: int = 0
    failures: int = 0

    def cut_short(self) -> Record:
        """The record as it reads once the job's runner has gone."""
        if self.state not in UNDER_WAY:
            return self
        phase = "" if self.ending else "the machine stopped while it ran"
        return self._replace(state=self.ending or "interrupted", phase=phase)


class EndRequest(NamedTuple):
    """Tells a runner to end its job."""

    ending: str
    signal: int | None
    # The job is killed after this long. None leaves that to the machine's end.
    timeout_s: float | None
    is_notice: bool = False


def holds_secrets(order: dict[str, Any]) -> bool:
    return bool(order.get("env") or order.get("group"))


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class JobFiles:
    def __init__(self, host: Host, key: str) -> None:
        self.key = key
        self.folder = host.lasting(f"{JOBS}/{key}")
        self.log = f"{self.folder}/log"
        self.pipe = host.run(f"{JOBS}/{key}")
        self._record = f"{self.folder}/record"
        # This file lists the job's pauses, and exists only while nobody has visited the machine.
        self._unvisited = f"{self.folder}/unvisited"
        self._order = f"{self.folder}/order"
        self._secret_order = f"{self.pipe}.order"
        # The job's user owns this folder. It is in memory, so it may hold the job's variables.
        self.private = host.run(f"job-files/{key}")

    def record(self) -> Record:
        try:
            with open(self._record, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH)
                fields = json.loads(file.read())
        except (OSError, ValueError):
            return Record()
        return Record(**{name: fields[name] for name in Record._fields if name in fields})

    def save(self, record: Record, durable: bool = False) -> None:
        """Overwrites the record at a fixed size, so that a full disk cannot fail a later save."""
        data = json.dumps(record._asdict(), ensure_ascii=False).encode().ljust(_RECORD_BYTES)
        with open(os.open(self._record, os.O_WRONLY | os.O_CREAT, PRIVATE), "wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(data)
            file.flush()
            fcntl.flock(file, fcntl.LOCK_UN)
            if durable:
                os.fsync(file.fileno())

    def note_first_start(self) -> None:
        with suppress(OSError):
            write_json(self._unvisited, [], durable=False)

    def note_pause(self) -> None:
        """Call this before saving the record of a job that has not been running."""
        if (pauses := read_json(self._unvisited)) is not None:
            pause = [self.last_written_ns() + 1, time.time_ns() - CLOCK_TICK_NS]
            try:
                write_json(self._unvisited, [*pauses, pause], durable=False)
            except OSError:  # A full disk must not keep the job from starting.
                self.note_visit()

    def note_visit(self) -> None:
        with suppress(OSError):
            os.unlink(self._unvisited)
            _flush(self.folder)

    def times_alone(self) -> list[tuple[int, int]]:
        """The start and end of each run of an ended job. Empty if anyone visited during one."""
        if (pauses := read_json(self._unvisited)) is None:
            return []
        edges = [0, *(edge for pause in pauses for edge in pause), self.last_written_ns() + 1]
        return list(zip(edges[::2], edges[1::2]))

    def last_written_ns(self) -> int:
        with suppress(FileNotFoundError):
            return os.stat(self._record).st_mtime_ns
        return 0

    def flush(self) -> None:
        for path in (self._order, self._record, self.log, self.folder, f"{self.folder}/.."):
            with suppress(OSError):
                _flush(path)

    def page(self, offset: int, most_bytes: int) -> tuple[bytes, int]:
        """Gives a part of the log, and the size of the whole."""
        with suppress(OSError), open(self.log, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(min(offset, size))
            return file.read(min(most_bytes, max(size - offset, 0))), size
        return b"", 0

    @property
    def has_order(self) -> bool:
        """Whether the order is on the disk, as it is while the guard might restart the job."""
        return os.path.exists(self._order)

    def order(self) -> Any:
        return read_json(self._secret_order) or read_json(self._order)

    def keep_order(self, order: dict[str, Any]) -> None:
        """An order with secrets stays in /run, and the daemon resends it after a boot."""
        self.wipe_order()
        path = self._secret_order if holds_secrets(order) else self._order
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        write_json(path, order, durable=False, mode=PRIVATE)

    def wipe_order(self) -> None:
        for path in (self._order, self._secret_order):
            with suppress(OSError), overwritten_after(path):
                os.unlink(path)

    def reach_runner(self, request: EndRequest | None = None) -> bool:
        """Sends the request, if any. False if no runner has the pipe open."""
        try:
            pipe = os.open(self.pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with suppress(OSError):
            if request:
                os.write(pipe, json.dumps(request).encode() + b"\n")
        os.close(pipe)
        return True
