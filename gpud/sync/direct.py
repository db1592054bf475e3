"""Lets a machine copy straight from or to a bucket, with access to only those objects."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpud.client import Client
from gpud.errors import UsageError
from gpud.sync.buckets.bucket import BucketSide
from gpud.sync.buckets.s3 import S3
from gpud.sync.ends import Ends
from gpud.sync.machine import RemoteTree
from gpud.sync.model import Options
from gpud.sync.recorder import Recorder
from gpud.vm.sync import checksums
from gpud.vm.sync.entries import (
    MIB,
    Broken,
    Conflict,
    Entry,
    Outcome,
    Problem,
    attempt,
    count_parts,
    part_size_for,
)
from gpud.vm.sync.jobs import ENDINGS, Event, JobProgress
from gpud.vm.sync.objects import FINISH, GET, PUT
from gpud.vm.sync.threads import in_parallel, slices
from gpud.vm.sync.web import with_headers

SHORTEST_ACCESS_S = 3600
LONGEST_ACCESS_S = 12 * 3600
_SLOW_BYTES_PER_S = 10 * MIB
_TASKS_PER_CALL = 2000
_LONGEST_POLL_S = 0.25


def open_direct(
    ends: Ends, options: Options, client: Client, recorder: Recorder
) -> "Direct | None":
    """Returns None if the data must go through this computer after all."""
    uploads = ends.destination.is_bucket
    bucket = ends.destination if uploads else ends.source
    machine = ends.source if uploads else ends.destination
    assert isinstance(bucket, BucketSide) and isinstance(machine.end, RemoteTree)
    if options.vm_identity:
        if client.status(machine.host)[0]["cloud"] != bucket.service.cloud:
            raise UsageError(f"--vm-identity needs {machine.host} to be in the bucket's cloud.")
    elif why := bucket.service.why_no_grant:
        if options.detach:
            raise UsageError(f"--detach needs the machine to reach the bucket itself, but {why}.")
        recorder.display.note(f"The data goes through this computer, as {why}.")
        return None
    direct = Direct(bucket, machine.end, uploads, options, recorder)
    bucket.digests_elsewhere = direct.digests
    return direct


class Direct:
    def __init__(
        self,
        bucket: BucketSide,
        tree: RemoteTree,
        uploads: bool,
        options: Options,
        recorder: Recorder,
    ) -> None:
        self._bucket = bucket
        self._tree = tree
        self._uploads = uploads
        self._options = options
        self._recorder = recorder
        self._job = f"{recorder.ledger.id}-{recorder.ledger.direction}"
        # The key is a file and the index of a part.
        self._checksums: dict[tuple[Entry, int], Outcome[str]] = {}

    def reattach(self) -> None:
        """Follows a transfer that an earlier command left running, and records its results."""
        report, display = self._recorder.report, self._recorder.display
        progress = self._tree.ask(JobProgress | None, "job_progress", self._job, 0)
        if progress and progress.is_running:
            display.note(f"{self._tree.channels.machine} is still at an earlier transfer.")
            report.is_detached = self._options.detach
        if progress and not report.is_detached:
            self._follow()
            report.failed.clear()  # This run tries those files again.
            report.conflicts.clear()

    def copy(self, entries: Sequence[Entry]) -> None:
        """Starts the transfer again whenever its access expires, while it makes progress."""
        report, display, idle_rounds = self._recorder.report, self._recorder.display, 0
        while entries:
            self._launch(entries)
            if self._options.detach and not self._is_refused_for_checksums():
                report.is_detached = True
                return
            ending, has_moved = self._follow()
            idle_rounds = 0 if has_moved else idle_rounds + 1
            if ending.kind == "done":
                return
            if ending.kind == "needs checksums" and not self._bucket.needs_checksums:
                self._bucket.needs_checksums, idle_rounds = True, 0
                display.note("The bucket demands checksums, so each file is read first.")
            elif ending.kind != "expired" or idle_rounds == 2:
                raise Broken(
                    f"{self._tree.channels.machine} stopped its transfer: {ending.text}. If it "
                    "cannot reach the bucket, --relay takes the data through this computer"
                )
            settled = report.copied.keys() | report.failed.keys() | report.conflicts.keys()
            entries = [entry for entry in entries if entry.name not in settled]

    def digests(self, files: Sequence[tuple[Entry, int]]) -> list[Outcome[str]]:
        digests: list[Any] = []
        for batch in slices([entry for entry, _ in files], _TASKS_PER_CALL):
            tasks = self._tasks(batch, False, LONGEST_ACCESS_S)
            digests += self._tree.each(str, "job_digests", tasks, self._spec(batch))
        return digests

    def _is_refused_for_checksums(self) -> bool:
        """Awaits S3's first answer before detaching, as only this computer can sign a checksum."""
        is_signed_here = isinstance(self._bucket.service, S3) and not self._options.vm_identity
        if not (self._uploads and is_signed_here) or self._bucket.needs_checksums:
            return False
        answers = {"copied", "bytes", *ENDINGS}
        with self._cancelled_by_ctrl_c():
            for event in self._events():
                if event.kind in ("failed", "conflict"):
                    # A failed file reports its bytes too, so they no longer show success.
                    answers.discard("bytes")
                elif event.kind in answers:
                    return event.kind == "needs checksums"
        return False

    def _read_checksums(self, entries: Sequence[Entry]) -> None:
        parts = [(entry, index) for entry in entries for index in range(_count_requests(entry))]
        unread = [part for part in parts if part not in self._checksums]
        found = self._tree.each(str, "job_checksums", unread)
        self._checksums.update(zip(unread, found, strict=True))

    def _checksum(self, entry: Entry, step: str) -> dict[str, str]:
        if step in (GET, FINISH) or not self._bucket.needs_checksums:
            return {}
        found = self._checksums[entry, 0 if step == PUT else int(step)]
        if isinstance(found, Problem):
            raise found
        return {checksums.HEADER: found}

    def _launch(self, entries: Sequence[Entry]) -> None:
        if self._bucket.needs_checksums:
            self._read_checksums(entries)
        spec = self._spec(entries)
        pace = min(self._options.bytes_per_s or _SLOW_BYTES_PER_S, _SLOW_BYTES_PER_S)
        lasts_s = min(LONGEST_ACCESS_S, SHORTEST_ACCESS_S + int(spec["size"] / pace))
        with self._tree.channels.lease() as channel:
            for batch in slices(entries, _TASKS_PER_CALL):
                tasks = self._tasks(batch, self._uploads, lasts_s)
                for entry, task in zip(batch, tasks, strict=True):
                    if isinstance(task, Problem):
                        self._recorder.on_file(entry, task)
                channel.call("", "job_queue", [t for t in tasks if not isinstance(t, Problem)])
            channel.call(self._tree.path, "job_launch", self._job, {**spec, "lasts_s": lasts_s})

    def _spec(self, entries: Sequence[Entry]) -> dict[str, Any]:
        service = self._bucket.service
        region = service.signing_region if isinstance(service, S3) else ""
        return {
            "uploads": self._uploads,
            "files": len(entries),
            "size": sum(entry.size for entry in entries),
            "pace": self._options.bytes_per_s,
            "identity": self._options.vm_identity and [service.cloud, region],
        }

    def _tasks(self, entries: Sequence[Entry], writes: bool, lasts_s: int) -> list[Any]:
        bucket = self._bucket
        keys = [bucket.key(entry.name) for entry in entries]
        grant = None
        if not self._options.vm_identity:
            grant = bucket.service.grant(bucket.path, keys, writes, lasts_s)

        def task(entry: Entry) -> Any:
            steps, written = [PUT if writes else GET], {}
            if writes and (parts := _count_requests(entry)) > 1:
                written = bucket.resume_upload(entry)
                steps = [FINISH, *(str(index) for index in range(parts) if index not in written)]
            requests = {
                step: with_headers(bucket.step_request(entry, step), self._checksum(entry, step))
                for step in steps
            }
            if grant:
                requests = {step: grant(request) for step, request in requests.items()}
            return entry, requests, written

        asks_bucket = writes and any(entry.size > part_size_for(entry.size) for entry in entries)
        return in_parallel(lambda entry: attempt(task, entry), entries, 32 if asks_bucket else 1)

    def _follow(self) -> tuple[Event, bool]:
        """Returns the transfer's last event, and whether it moved any data."""
        ending = Event("broken", text="it ended without a word, as when the machine restarts")
        has_moved = False
        with self._cancelled_by_ctrl_c():
            for event in self._events():
                has_moved |= event.kind in ("bytes", "copied")
                if event.kind in ENDINGS:
                    ending = event
                else:
                    self._record(event)
        self._recorder.ledger.save()
        self._tree.ask(None, "job_clear", self._job)
        return ending, has_moved

    def _events(self) -> Iterator[Event]:
        offset, pause_s = 0, 0.01
        while progress := self._tree.ask(JobProgress | None, "job_progress", self._job, offset):
            offset = progress.offset
            yield from progress.events
            if not (progress.is_running or progress.events):
                return
            time.sleep(pause_s if progress.is_running else 0)
            pause_s = min(pause_s * 1.5, _LONGEST_POLL_S)

    @contextmanager
    def _cancelled_by_ctrl_c(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self._tree.ask(None, "job_stop", self._job)
            raise

    def _record(self, event: Event) -> None:
        recorder, entry = self._recorder, Entry(event.name, "", event.size, 0, None, event.text)
        if event.kind == "total":
            recorder.display.begin(event.files, event.size)
        elif event.kind in ("bytes", "resumed"):
            recorder.on_bytes(event.size, event.kind == "resumed")
        elif event.kind == "copied":
            recorder.on_file(entry, event.stamp)
            if self._uploads and event.size > part_size_for(event.size):
                self._bucket.forget_upload(event.name)
        else:
            recorder.on_file(entry, (Conflict if event.kind == "conflict" else Problem)(event.text))


def _count_requests(entry: Entry) -> int:
    """Counts the requests that upload the file's contents. An empty file takes one."""
    return count_parts(entry.size, part_size_for(entry.size)) or 1
