"""The entries that an end of a sync lists, its errors, and its interface for copying."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Callable, Iterator, NamedTuple, Protocol, Sequence, Tuple, TypeVar, Union

FILE, LINK, FOLDER, SPECIAL = "file", "link", "folder", "special"
MIB = 1 << 20
CHUNK = 4 * MIB  # A large file is read and written in pieces of this size.
MOST_PARTS = 10_000
CRC = -1  # As a part size, this asks a folder for a file's CRC-32 instead of its MD5.
ABSENT = ""  # This is the stamp of a file that does not exist.


class Entry(NamedTuple):
    name: str  # The path is relative to the end, and empty if the end is a single file.
    kind: str
    size: int
    mtime_ns: int
    # This is None for an object without gpud's metadata, whose time is the upload's.
    mode: int | None
    stamp: str  # This changes whenever the file does, and is only compared with an earlier one.
    detail: str = ""  # This is a link's target, an object's digest, or why a SPECIAL is left out.
    # If set, a write fails unless the destination still has this stamp.
    replaces: str | None = None
    origin: str = ""  # This is the real path to read, if the entry was reached through a link.


class Problem(Exception):
    """One file cannot be copied, but the others may be."""


class Conflict(Problem):
    """The file at the destination is not the one that was there at the last sync."""

    def __init__(self, message: str = "it was changed at the destination") -> None:
        super().__init__(message)


class Broken(Exception):
    """An end cannot be used, so there is no point in trying the other files."""


class Expired(Broken):
    """Short-lived access has run out."""


SOURCE_CHANGED = "it changed while it was being read"

T = TypeVar("T")
Outcome = Union[T, Problem]
Chunks = Callable[[], Iterator[bytes]]  # This is called again for each retry.
Holes = Sequence[Tuple[int, int]]  # Each pair is a half-open range of chunks that hold no data.
Read = Callable[[int, int], bytes]  # The arguments are an offset and a length.


class End(Protocol):
    """A source or destination, safe across threads. Small files move in batches, large in parts."""

    workers: int  # This many batches are best written at once.
    read_workers: int  # This many batches are best read at once.
    batch: int  # A batch holds at most this many files.

    def read_files(self, entries: Sequence[Entry]) -> list[Outcome[tuple[Entry, bytes]]]:
        """Returns each file's contents, with its entry as `describe` would give it."""

    def write_files(self, files: Sequence[tuple[Entry, bytes]]) -> list[Outcome[str]]:
        """Returns each file's new stamp."""

    def describe(self, entry: Entry) -> Entry:
        """Adds the time and permissions, which a bucket's listing leaves out."""
        return entry

    def read_range(self, entry: Entry, offset: int, length: int) -> bytes:
        """Raises a Problem if the file has changed."""

    def reading(self, entry: Entry, end: int) -> AbstractContextManager[Read]:
        """Gives a function that reads neighbouring ranges, up to `end`."""
        return nullcontext(partial(self.read_range, entry))

    def holes(self, entry: Entry) -> Holes: ...

    def begin(self, entry: Entry, holes: Holes) -> tuple[int, list[int]]:
        """Starts a large file. Returns the part size, and the parts that need no writing."""

    def write_part(self, entry: Entry, index: int, chunks: Chunks) -> None: ...

    def finish(self, entry: Entry) -> str:
        """Gives the file its name, and returns its stamp."""


def attempt(action: Callable[..., T], *arguments: object) -> Outcome[T]:
    try:
        return action(*arguments)
    except Problem as problem:
        # The traceback's frames would keep file contents in memory.
        return problem.with_traceback(None)
    except OSError as error:
        return Problem(error.strerror or str(error))


def part_size_for(size: int) -> int:
    """Returns the part size for an upload to a bucket, which allows only so many parts."""
    part_size = 16 * MIB
    while size > part_size * MOST_PARTS:
        part_size *= 2
    return part_size


def count_parts(size: int, part_size: int) -> int:
    return -(-size // part_size)


def chunks_in(holes: Holes) -> set[int]:
    return {index for first, end in holes for index in range(first, end)}


def is_safe_name(name: str) -> bool:
    """Whether the name stays below the folder that it is joined to."""
    padded = f"/{name}/"
    return not ("//" in padded or "/./" in padded or "/../" in padded or "\0" in name)


def folders_above(name: str) -> Iterator[str]:
    """Yields the folders that hold the name, nearest first."""
    while name := name.rpartition("/")[0]:
        yield name
