"""Keeps a sparse file sparse: its holes are not read, and blocks of zeros are not written."""

from __future__ import annotations

import os

from gpud.vm.common.holes import data_ranges
from gpud.vm.sync.entries import CHUNK, Holes, count_parts

_BLOCK = 4096
_ZEROS = bytes(_BLOCK)


def holes_in(descriptor: int, size: int) -> Holes:
    holes, first = [], 0
    for start, end in data_ranges(descriptor, size):
        if first < start // CHUNK:
            holes.append((first, start // CHUNK))
        first = count_parts(end, CHUNK)
    if first < count_parts(size, CHUNK):
        holes.append((first, count_parts(size, CHUNK)))
    return holes


def write_sparsely(descriptor: int, content: bytes, offset: int) -> bool:
    """Returns whether the last byte was written. If not, the file may still have to be grown."""
    view, done = memoryview(content), 0
    for start, end in _zero_ranges(view):
        present = os.pread(descriptor, end - start, offset + start)
        # Zeros are skipped only over zeros, as a power cut can leave anything in a partial file.
        if present == bytes(len(present)):
            _write(descriptor, view[done:start], offset + done)
            done = end
    _write(descriptor, view[done:], offset + done)
    return done < len(view)


def _write(descriptor: int, view: memoryview, offset: int) -> None:
    done = 0
    while done < len(view):
        done += os.pwrite(descriptor, view[done:], offset + done)


def _zero_ranges(view: memoryview) -> list[list[int]]:
    """Finds blocks of zeros. It tests a block's first byte first, so other data costs little."""
    ranges: list[list[int]] = []
    first_bytes = bytes(view[: len(view) // _BLOCK * _BLOCK : _BLOCK])
    index = first_bytes.find(0)
    while index >= 0:
        start = index * _BLOCK
        if _ZEROS.startswith(view[start : start + _BLOCK]):
            if not ranges or ranges[-1][1] < start:
                ranges.append([start, start])
            ranges[-1][1] += _BLOCK
        index = first_bytes.find(0, index + 1)
    return ranges
