"""What every end of a sync lists, and what it must be able to do."""

from __future__ import annotations

from typing import (
    Callable,
    ContextManager,
    Iterator,
    NamedTuple,
    Protocol,
    Sequence,
    Tuple,
    TypeVar,
    Union,
)

FILE, LINK, FOLDER, SPECIAL = "file", "link", "folder", "special"
MIB = 1 << 20
CHUNK = 4 * MIB  # the most of one file that is held in memory at a time
MOST_PARTS = 10_000
CRC = -1  # As a part size, this asks a folder for a file's CRC-32 instead of its MD5.
ABSENT = ""  # the stamp of what does not exist


class Entry(NamedTuple):
    name: str  # below the end's top, with slashes; empty where the end is a single file
    kind: str
    size: int
    mtime_ns: int
    mode: int | None  # None where the end keeps no permissions, and so no file's own time
    stamp: str  # changes whenever the entry does; only ever compared with an earlier one
    detail: str = ""  # a link's target, a bucket's digest, or why a special entry is left out
    replaces: str | None = None  # write only while the destination still has this stamp
    origin: str = ""  # the real path that its own end reads, if a link leads there


class Problem(Exception):
    """Why one file was not copied."""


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
Chunks = Callable[[], Iterator[bytes]]  # called again for each retry
Holes = Sequence[Tuple[int, int]]  # ranges of chunks that hold no data, each without its end
Read = Callable[[int, int], bytes]  # from an offset, for a length


class End(Protocol):
    """Small files move in batches, and large ones in parts. Safe across threads."""

    lanes: int  # how many batches it serves best at once
    read_lanes: int  # the same, where it is the source
    batch: int  # the most files in a batch

    def read_files(self, entries: Sequence[Entry]) -> list[Outcome[tuple[Entry, bytes]]]:
        """Each file's content, with its entry as `describe` would give it."""

    def write_files(self, files: Sequence[tuple[Entry, bytes]]) -> list[Outcome[str]]:
        """Each file's new stamp."""

    def describe(self, entry: Entry) -> Entry:
        """With the time and permissions that a listing leaves out."""

    def reading(self, entry: Entry, end: int) -> ContextManager[Read]:
        """For reads up to `end`, best in order. Each is of the entry's version, or a Problem."""

    def holes(self, entry: Entry) -> Holes: ...

    def begin(self, entry: Entry, holes: Holes) -> tuple[int, list[int]]:
        """The size of a part, and the parts that are there: an earlier try's, and holes."""

    def write_part(self, entry: Entry, index: int, chunks: Chunks) -> None: ...

    def finish(self, entry: Entry) -> str:
        """Gives the file its name, and returns its stamp."""


def attempt(action: Callable[..., T], *arguments: object) -> Outcome[T]:
    try:
        return action(*arguments)
    except Problem as problem:
        return problem.with_traceback(None)  # its frames hold file contents
    except OSError as error:
        return Problem(error.strerror or str(error))


def part_size_for(size: int) -> int:
    """In a bucket. A file that fits one part goes up in one request."""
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
    """Nearest first."""
    while True:
        name = name.rpartition("/")[0]
        if not name:
            return
        yield name
