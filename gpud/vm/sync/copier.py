"""Moves files from one end to another, within a bound on memory and on speed."""

from __future__ import annotations

import threading
import time
from functools import partial
from typing import Callable, Iterator, Sequence

from gpud.vm.sync.entries import (
    CHUNK,
    MIB,
    End,
    Entry,
    Outcome,
    Problem,
    Read,
    attempt,
    chunks_in,
    count_parts,
)
from gpud.vm.sync.threads import in_parallel

SMALL = MIB // 2
CHUNKS_AT_ONCE = 12
_SMALL_BYTES_AT_ONCE = 64 * MIB
_LONGEST_RUN = 32 * MIB  # One request to a bucket fetches at most this much of neighbouring parts.
_PACED_PIECE = MIB // 4


class Copier:
    def __init__(
        self,
        source: End,
        destination: End,
        bytes_per_s: float | None,
        on_file: Callable[[Entry, Outcome[str]], None],
        # The flag is True if an earlier try had moved the bytes.
        on_bytes: Callable[[int, bool], None],
        # This gets the contents of each file that fits in one chunk.
        on_content: Callable[[Entry, bytes], None] = lambda *_: None,
    ) -> None:
        self._source = source
        self._destination = destination
        self._on_file = on_file
        self._on_bytes = on_bytes
        self._on_content = on_content
        self._bytes_per_s = bytes_per_s
        self._free_at = time.monotonic()
        self._lock = threading.Lock()
        self._workers = max(source.read_workers, destination.workers)
        self._chunk_workers = min(self._workers, CHUNKS_AT_ONCE)
        # A server closes a connection that waits too long, so a slow copy uses fewer.
        if bytes_per_s:
            self._chunk_workers = min(self._chunk_workers, 1 + int(bytes_per_s // MIB))
        self._parts_at_once = threading.Semaphore(self._chunk_workers)

    def copy(self, entries: Sequence[Entry]) -> None:
        small = [entry for entry in entries if entry.size <= SMALL]
        medium = [entry for entry in entries if SMALL < entry.size <= CHUNK]
        large = [entry for entry in entries if entry.size > CHUNK]
        largest = max((entry.size for entry in small), default=0)
        workers = min(self._workers, _SMALL_BYTES_AT_ONCE // (largest or 1))
        in_parallel(self._copy_batch, self._batches(small, workers), workers)
        workers = self._chunk_workers
        in_parallel(self._copy_batch, self._batches(medium, workers), workers)
        in_parallel(self._copy_large, large, workers)

    def _batches(self, entries: list[Entry], workers: int) -> list[list[Entry]]:
        """Groups small files. A bucket's last batches are smaller, so all workers end together."""
        longest = most_files = min(self._source.batch, self._destination.batch)
        most_bytes = min(CHUNK // 2, CHUNK * CHUNKS_AT_ONCE // workers)
        batches: list[list[Entry]] = []
        size = 0
        for done, entry in enumerate(entries):
            if not batches or len(batches[-1]) >= most_files or size + entry.size > most_bytes:
                batches.append([])
                size = 0
                if longest < workers:
                    most_files = min(longest, count_parts(len(entries) - done, workers * 2))
            batches[-1].append(entry)
            size += entry.size
        return batches

    def _copy_batch(self, batch: list[Entry]) -> None:
        size = sum(entry.size for entry in batch)
        self._throttle(size)
        files = []
        for entry, read in zip(batch, self._source.read_files(batch)):
            if isinstance(read, Problem):
                self._on_file(entry, read)
            else:
                files.append(read)
                self._on_content(*read)
        for (entry, _), outcome in zip(files, self._destination.write_files(files)):
            self._on_file(entry, outcome)
        self._on_bytes(size, False)

    def _copy_large(self, entry: Entry) -> None:
        self._on_file(entry, attempt(self._copy_parts, entry))

    def _copy_parts(self, listed: Entry) -> str:
        entry = self._source.describe(listed)
        holes = self._source.holes(entry)
        part_size, written = self._destination.begin(entry, holes)
        empty = chunks_in(holes)

        def end_of(index: int) -> int:
            return min((index + 1) * part_size, entry.size)

        def chunks(read: Read, index: int) -> Iterator[bytes]:
            for offset in range(index * part_size, end_of(index), CHUNK):
                length = min(CHUNK, end_of(index) - offset)
                is_hole = offset // CHUNK in empty
                chunk = bytes(length) if is_hole else _checked(attempt(read, offset, length))
                yield from self._throttled(chunk) if self._bytes_per_s else [chunk]

        def copy_run(run: list[int]) -> None:
            with self._parts_at_once, self._source.reading(entry, end_of(run[-1])) as read:
                for index in run:
                    self._destination.write_part(entry, index, partial(chunks, read, index))
                    self._on_bytes(end_of(index) - index * part_size, False)

        missing = sorted(set(range(count_parts(entry.size, part_size))) - set(written))
        there = entry.size - sum(end_of(i) - i * part_size for i in missing)
        made = empty.intersection(written) if part_size == CHUNK else ()  # A bucket has no holes.
        in_holes = sum(end_of(i) - i * part_size for i in made)
        self._on_bytes(there - in_holes, True)
        if in_holes:
            self._on_bytes(in_holes, False)
        in_parallel(copy_run, self._runs(missing, part_size), self._chunk_workers)
        return self._destination.finish(entry)

    def _runs(self, parts: list[int], part_size: int) -> list[list[int]]:
        """Groups neighbouring parts. The last groups are smaller, so all workers end together."""
        longest = 1 if self._bytes_per_s else _LONGEST_RUN // part_size
        runs: list[list[int]] = []
        for done, index in enumerate(parts):
            most = min(longest, (len(parts) - done) // self._chunk_workers)
            if not runs or len(runs[-1]) >= most or runs[-1][-1] != index - 1:
                runs.append([])
            runs[-1].append(index)
        return runs

    def _throttled(self, chunk: bytes) -> Iterator[bytes]:
        for start in range(0, len(chunk), _PACED_PIECE):
            piece = chunk[start : start + _PACED_PIECE]
            self._throttle(len(piece))
            yield piece

    def _throttle(self, size: int) -> None:
        if self._bytes_per_s:
            with self._lock:
                # Time that went unused is not saved up, or a stall would end in a burst.
                self._free_at = max(self._free_at, time.monotonic()) + size / self._bytes_per_s
                wait_s = self._free_at - time.monotonic()
            time.sleep(max(0, wait_s))


def _checked(chunk: Outcome[bytes]) -> bytes:
    """Raises a failed read as a Problem, which an upload will not retry as a lost connection."""
    if isinstance(chunk, Problem):
        raise chunk
    return chunk
