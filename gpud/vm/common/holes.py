"""Finds the data in a sparse file."""

from __future__ import annotations

import errno
import os
from typing import Iterator


def data_ranges(descriptor: int, size: int) -> Iterator[tuple[int, int]]:
    """The start and the end of each range that is not a hole."""
    end = 0
    while end < size:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
            end = min(os.lseek(descriptor, start, os.SEEK_HOLE), size)
        except OSError as error:
            if error.errno == errno.ENXIO:  # The rest is a hole.
                return
            raise
        yield start, end
