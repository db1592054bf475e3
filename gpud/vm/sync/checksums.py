"""The checksum that S3 demands of each upload to a bucket that locks its objects."""

from __future__ import annotations

import base64
import hashlib
import tempfile
from contextlib import contextmanager
from typing import Iterable, Iterator

from gpud.vm.sync.entries import CHUNK, MIB, Broken, Chunks, Entry, Read, part_size_for
from gpud.vm.sync.web import Refused

HEADER = "Content-MD5"


class ChecksumsNeeded(Broken):
    """S3 refuses a checksum that is not signed, so the requests must be signed again."""


def is_demanded(refusal: Refused) -> bool:
    """Whether S3 refused for want of a checksum. Its error code is too general to tell."""
    return refusal.reply.status == 400 and HEADER.lower() in str(refusal).lower()


def checksum(pieces: Iterable[bytes]) -> str:
    md5 = hashlib.md5()
    for piece in pieces:
        md5.update(piece)
    return base64.b64encode(md5.digest()).decode()


def part_checksum(read: Read, entry: Entry, index: int) -> str:
    part_size = part_size_for(entry.size)
    end = min((index + 1) * part_size, entry.size)
    return checksum(read(at, min(CHUNK, end - at)) for at in range(index * part_size, end, CHUNK))


@contextmanager
def spooled(chunks: Chunks) -> Iterator[Chunks]:
    """Buffers a part, which is read twice, as its source may charge for each read."""
    with tempfile.SpooledTemporaryFile(CHUNK) as spool:
        for chunk in chunks():
            spool.write(chunk)

        def again() -> Iterator[bytes]:
            spool.seek(0)
            return iter(lambda: spool.read(MIB), b"")

        yield again
