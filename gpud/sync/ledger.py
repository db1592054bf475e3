"""Records each file's stamps at both ends, from when the two were last known to be the same.

That shows a change without comparing two clocks. If a ledger is lost, the next sync compares
contents, and keeps each file that differs as if it had been edited.
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from gpud.util.files import write_atomically

_FORMAT = 1


class Ledger:
    """One ledger serves both directions, so that a pull knows what the last push left."""

    def __init__(self, folder: Path, source: str, destination: str) -> None:
        self._ends = (source, destination)
        self.id = _id_of(source, destination)
        self.direction = "forth" if source <= destination else "back"
        self.folder = folder
        self._path = folder / f"{self.id}.json"
        self._stamps: dict[str, str] = {}
        self._crcs: dict[str, int] = {}  # These are the checksums of small files' contents.
        # This caches the ledgers of other pairs of ends.
        self._others: dict[tuple[str, ...], Ledger] = {}
        self._is_changed = False
        self.problem: str | None = None  # This says why the ledger could not be saved.

    @contextmanager
    def held(self, on_wait: Callable[[], None]) -> Iterator[bool]:
        """Locks and loads the ledger, and yields whether it had to wait for another sync.

        The ledger is saved however the block ends.
        """
        has_waited = False
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._path.with_suffix(".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                has_waited = True
                on_wait()
                fcntl.flock(lock, fcntl.LOCK_EX)
            self._load()
            try:
                yield has_waited
            finally:
                self.save()

    @property
    def size(self) -> int:
        return len(self._stamps)

    def has(self, name: str, source_stamp: str, destination_stamp: str) -> bool:
        return self._stamps.get(name) == self._joined(source_stamp, destination_stamp)

    def destination_stamp(self, name: str) -> str | None:
        joined = self._stamps.get(name)
        return joined and joined.split("|")[self.direction == "forth"]

    def stamps_from_any_sync(self, name: str) -> Iterator[str]:
        """Yields each stamp that a sync of the same two files has recorded for the destination's.

        That sync may have been of these ends, of the file alone, or of any folders around it.
        """
        if stamp := self.destination_stamp(name):
            yield stamp
        source, destination = (os.path.join(end, name).rstrip("/") for end in self._ends)
        below = ""
        while True:
            other = self._other(source, destination)
            if other and (stamp := other.destination_stamp(below)):
                yield stamp
            source, slash, part = source.rpartition("/")
            if not (slash and destination.endswith(f"/{part}")):
                return
            destination = destination.removesuffix(f"/{part}")
            below = f"{part}/{below}".removesuffix("/")

    def crc_if_stamp_moved(self, name: str, destination_stamp: str) -> int | None:
        """Returns the recorded checksum, which tells an edit from a `touch` or a `chmod`."""
        is_as_it_was = destination_stamp in self._stamps.get(name, "")
        return None if is_as_it_was else self._crcs.get(name)

    def record_copy(self, name: str, source: str, destination: str, crc: int | None) -> None:
        self.forget(name)
        self.record(name, source, destination)
        if crc is not None:
            self._crcs[name] = crc

    def record(self, name: str, source_stamp: str, destination_stamp: str) -> None:
        if not self.has(name, source_stamp, destination_stamp):
            if {source_stamp, destination_stamp}.isdisjoint(self._stamps.get(name, "").split("|")):
                self._crcs.pop(name, None)  # Both ends have changed, so the contents may have.
            self._stamps[name] = self._joined(source_stamp, destination_stamp)
            self._is_changed = True

    def forget(self, name: str) -> None:
        self._crcs.pop(name, None)
        self._is_changed |= self._stamps.pop(name, None) is not None

    def keep_only(self, names: Container[str]) -> None:
        for name in [name for name in self._stamps if name not in names]:
            self.forget(name)

    def save(self) -> None:
        if self._is_changed:
            self._is_changed = False
            content = {"format": _FORMAT, "stamps": dict(self._stamps), "crcs": dict(self._crcs)}
            try:
                write_atomically(self._path, json.dumps(content).encode())
            except OSError as error:  # On a full disk, raising here would hide which files failed.
                self.problem = error.strerror or str(error)

    @cached_property
    def _other_ids(self) -> set[str]:
        return {path.stem for path in self.folder.glob("*.json")} - {self.id}

    def _other(self, *ends: str) -> "Ledger | None":
        """A ledger is replaced atomically, so it can be read without its lock."""
        if ends not in self._others and _id_of(*ends) in self._other_ids:
            self._others[ends] = Ledger(self.folder, *ends)
            self._others[ends]._load()
        return self._others.get(ends)

    def _joined(self, source: str, destination: str) -> str:
        return f"{source}|{destination}" if self.direction == "forth" else f"{destination}|{source}"

    def _load(self) -> None:
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            content = json.loads(self._path.read_bytes())
            if content["format"] == _FORMAT:
                self._stamps, self._crcs = content["stamps"], content.get("crcs", {})


def _id_of(*ends: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(sorted(ends)))).hexdigest()[:32]
