"""The temporary files that a copy is written to, beside the name that it will take."""

from __future__ import annotations

import os
import re
import zlib

from gpud.vm.sync.entries import CHUNK, Holes, chunks_in
from gpud.vm.sync.sparse import write_sparsely

_NAME = re.compile(r"\.gpud-([0-9a-f]{16})-[0-9a-f]{16}\.(tmp|part|log)")


def is_temporary(base_name: str) -> bool:
    return base_name.startswith(".gpud-") and _NAME.fullmatch(base_name) is not None


def owner_of(temporary_name: str) -> str:
    """Returns the `owner_mark` of the file that this temporary file was to become."""
    return temporary_name.rpartition("-")[0]


def owner_mark(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    text = os.fsencode(base)
    return f"{folder}{slash}.gpud-{zlib.crc32(text):08x}{zlib.adler32(text):08x}"


def unique_path(path: str) -> str:
    return f"{owner_mark(path)}-{os.urandom(8).hex()}.tmp"


class Partial:
    """A large file's data so far, and a log of each part's checksum.

    Neither is flushed to the disk, so after a power cut the log may tell of parts that were lost.
    """

    def __init__(self, path: str, source_stamp: str) -> None:
        import hashlib

        version = hashlib.sha256(os.fsencode(source_stamp)).hexdigest()[:16]
        self.data = f"{owner_mark(path)}-{version}.part"
        self.log = f"{owner_mark(path)}-{version}.log"

    def remove_other_versions(self) -> None:
        folder = os.path.dirname(self.data)
        for path in (os.path.join(folder, name) for name in os.listdir(folder)):
            if owner_of(path) == owner_of(self.data) and path not in (self.data, self.log):
                os.unlink(path)

    def resume(self, size: int) -> list[int]:
        """Returns the parts whose data still matches the checksum in the log."""
        with open(self.log, "a+b", opener=_private) as log:
            log.write(b"\n")  # This ends any line that a crash cut short.
        with open(self.data, "a+b", opener=_private) as data:
            return [
                index
                for index, checksum in self._logged().items()
                if index * CHUNK < size
                and checksum == zlib.crc32(os.pread(data.fileno(), CHUNK, index * CHUNK))
            ]

    def leave_holes(self, holes: Holes, size: int) -> None:
        with open(self.data, "r+b", opener=_private) as data:
            data.truncate(size)
        with open(self.log, "ab", opener=_private) as log:
            log.writelines(b"%d-%d;\n" % (first, end) for first, end in holes)

    def write(self, index: int, pieces: list[bytes], size: int) -> None:
        checksum, offset = 0, index * CHUNK
        with open(self.data, "r+b", buffering=0, opener=_private) as data:
            for piece in pieces:
                checksum = zlib.crc32(piece, checksum)
                write_sparsely(data.fileno(), piece, offset)
                offset += len(piece)
            if offset == size:
                data.truncate(size)
        with open(self.log, "ab", opener=_private) as log:
            log.write(b"%d %d;\n" % (index, checksum))

    def count_written(self) -> int:
        with open(self.log, "rb", opener=_private) as log:
            holes = [(int(a), int(b)) for a, b in re.findall(rb"(\d+)-(\d+);", log.read())]
        return len(chunks_in(holes).union(self._logged()))

    def _logged(self) -> dict[int, int]:
        with open(self.log, "rb", opener=_private) as log:
            return {int(i): int(crc) for i, crc in re.findall(rb"(\d+) (\d+);", log.read())}


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
