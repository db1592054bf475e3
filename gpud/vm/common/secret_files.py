"""Erases a file on the persistent disk that may hold a secret."""

from __future__ import annotations

import os
from contextlib import ExitStack, contextmanager, suppress
from typing import Iterator


@contextmanager
def overwritten_after(path: str) -> Iterator[None]:
    """Zeroes the file's blocks once the body has replaced or deleted it.

    A snapshot of a disk also holds the blocks of its deleted files.
    """
    with ExitStack() as stack:
        file = None
        with suppress(FileNotFoundError):
            file = stack.enter_context(open(path, "r+b"))
        yield
        if file:
            file.write(bytes(os.fstat(file.fileno()).st_size))
            file.flush()
            os.fsync(file.fileno())
