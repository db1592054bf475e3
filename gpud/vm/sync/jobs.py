"""A transfer between the VM and a bucket, which carries on once the connection is gone.

Its signed URLs and tokens stay in memory and in a file that has no name. Only its results are
logged.
"""

from __future__ import annotations

import fcntl
import json
import os
import tempfile
import threading
import time
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from typing import IO, Any, NamedTuple

from gpud.vm.sync.checksums import ChecksumsNeeded, part_checksum
from gpud.vm.sync.copier import Copier
from gpud.vm.sync.entries import MIB, Broken, Conflict, Entry, Expired, Outcome, Problem, attempt
from gpud.vm.sync.hold import hold_machine
from gpud.vm.sync.objects import Objects
from gpud.vm.sync.threads import in_parallel
from gpud.vm.sync.tree import Tree
from gpud.vm.sync.web import HttpClient, Refused, Request, with_headers

_TASKS_IN_MEMORY = 20_000
_STOP_CHECK_S = 0.2

ENDINGS = ("done", "expired", "needs checksums", "broken")


class Event(NamedTuple):
    kind: str  # total, bytes, resumed, copied, conflict, failed, or one of ENDINGS
    name: str = ""
    size: int = 0
    text: str = ""  # This is a failure's reason, or a copied file's stamp at the source.
    stamp: str = ""
    files: int = 0


class JobProgress(NamedTuple):
    is_running: bool
    events: list[Event]
    offset: int


def queue(_path: str, tasks: list[Any]) -> None:
    """Adds tasks for `launch`. Each is an entry, its requests by step, and its uploaded parts."""
    _queued().writelines(f"{json.dumps(task)}\n" for task in tasks)


def launch(path: str, job: str, spec: dict[str, Any]) -> None:
    """Runs the queued tasks in a process of their own."""
    tasks = _queued()
    _queued.cache_clear()
    with tasks, open(_file(job, "log"), "a", buffering=1) as log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Broken("the same transfer is already running on the machine") from None
        log.truncate(0)
        _remove(job, "stop")
        tasks.seek(0)
        child = os.fork()
        if not child:
            try:
                _detach()
                _Job(path, job, spec, log).run(tasks)
            finally:
                os._exit(0)
        os.waitpid(child, 0)


def progress(_path: str, job: str, offset: int) -> JobProgress | None:
    """Returns the events in the job's log after `offset`, or None if there is no such job."""
    try:
        with open(_file(job, "log"), "rb") as log:
            try:
                fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
                is_running = False
            except BlockingIOError:
                is_running = True
            log.seek(offset)
            lines = log.read(4 * MIB).split(b"\n")[:-1]
    except FileNotFoundError:
        return None
    events = [Event(*json.loads(line)) for line in lines]
    return JobProgress(is_running, events, offset + sum(len(line) + 1 for line in lines))


def stop(_path: str, job: str) -> None:
    open(_file(job, "stop"), "w").close()


def clear(_path: str, job: str) -> None:
    _remove(job, "log")
    _remove(job, "stop")


def digests(_path: str, tasks: list[Any], spec: dict[str, Any]) -> list[Outcome[str]]:
    objects = _TaskObjects(tasks, spec, HttpClient())
    return in_parallel(lambda entry: attempt(objects.digest, entry), objects.entries, 12)


def checksums(path: str, parts: list[Any]) -> list[Outcome[str]]:
    """Returns the Content-MD5 of each part, which is given as an entry and an index."""
    tree = Tree(path)

    def checksum(part: Any) -> Outcome[str]:
        entry = Entry(*part[0])
        return attempt(part_checksum, partial(tree.read_range, entry), entry, part[1])

    return in_parallel(checksum, parts, 12)


class _Job:
    def __init__(self, path: str, job: str, spec: dict[str, Any], log: IO[str]) -> None:
        self._tree = Tree(path)
        self._stop_file = _file(job, "stop")
        self._spec = spec
        self._log = log
        # The requests were signed before this job began, so only 90% of their lifetime is assumed.
        self._expires_at = time.monotonic() + spec["lasts_s"] * 0.9
        self._lock = threading.Lock()

    def run(self, tasks: IO[str]) -> None:
        hold_machine()
        threading.Thread(target=self._exit_when_cancelled, daemon=True).start()
        spec, web = self._spec, HttpClient()
        self._log_event(Event("total", size=spec["size"], files=spec["files"]))
        try:
            for batch in iter(lambda: list(map(json.loads, islice(tasks, _TASKS_IN_MEMORY))), []):
                objects = _TaskObjects(batch, spec, web)
                ends: Any = (self._tree, objects) if spec["uploads"] else (objects, self._tree)
                copier = Copier(ends[0], ends[1], spec["pace"], self._on_file, self._on_bytes)
                copier.copy(objects.entries)
            self._log_event(Event("done"))
        except ChecksumsNeeded as error:
            self._log_event(Event("needs checksums", text=str(error)))
        except Exception as error:
            has_expired = isinstance(error, Expired) or time.monotonic() > self._expires_at
            self._log_event(Event("expired" if has_expired else "broken", text=str(error)))

    def _on_file(self, entry: Entry, outcome: Outcome[str]) -> None:
        if isinstance(outcome, Refused) and self._has_expired(outcome.reply.status):
            raise Expired(str(outcome))
        if isinstance(outcome, Problem):
            kind = "conflict" if isinstance(outcome, Conflict) else "failed"
            self._log_event(Event(kind, entry.name, entry.size, str(outcome)))
        else:
            self._log_event(Event("copied", entry.name, entry.size, entry.stamp, outcome))

    def _has_expired(self, status: int) -> bool:
        """Infers from a status that access has expired, as not every cloud says so."""
        return status == 401 or (status == 403 and time.monotonic() > self._expires_at)

    def _on_bytes(self, size: int, is_resumed: bool) -> None:
        self._log_event(Event("resumed" if is_resumed else "bytes", size=size))

    def _exit_when_cancelled(self) -> None:
        while not os.path.exists(self._stop_file):
            time.sleep(_STOP_CHECK_S)
        self._log_event(Event("broken", text="it was called off"))
        os._exit(0)

    def _log_event(self, event: Event) -> None:
        with self._lock:
            self._log.write(f"{json.dumps(event)}\n")


class _TaskObjects(Objects):
    """The objects of some tasks, which hold their requests and their uploaded parts."""

    def __init__(self, tasks: list[Any], spec: dict[str, Any], web: HttpClient) -> None:
        super().__init__(web)
        self.entries = [Entry(*task[0]) for task in tasks]
        self._tasks = {task[0][0]: task for task in tasks}
        self.is_presigned = not spec["identity"]
        if spec["identity"]:
            from gpud.vm.sync.identity import Identity

            self._identity = Identity(*spec["identity"])

    def request_for(self, entry: Entry, step: str, headers: dict[str, str]) -> Request:
        request = with_headers(Request(*self._tasks[entry.name][1][step]), headers)
        return request if self.is_presigned else self._identity.authorize(request)

    def resume_upload(self, entry: Entry) -> dict[int, str]:
        return {int(index): tag for index, tag in self._tasks[entry.name][2].items()}


def _detach() -> None:
    os.setsid()
    if os.fork():
        os._exit(0)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)


@lru_cache(maxsize=None)
def _queued() -> IO[str]:
    return tempfile.TemporaryFile("w+")


def _file(job: str, suffix: str) -> str:
    folder = os.path.expanduser("~/.cache/gpud/sync")
    os.makedirs(folder, 0o700, exist_ok=True)
    return f"{folder}/{job}.{suffix}"


def _remove(job: str, suffix: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(_file(job, suffix))
