"""A job's log. The job writes through a pipe, so a full disk loses lines but fails no write."""

from __future__ import annotations

import os
from contextlib import suppress

from gpud.vm.common.host import PRIVATE
from gpud.vm.common.text import clip


def log(text: str) -> None:
    """Adds a line of gpud's own to the log, from a process whose output goes there."""
    with suppress(OSError):  # A full disk must not keep a node from ending its programs.
        os.write(2, _line(text))


def _line(text: str) -> bytes:
    return f"gpud: {clip(text)}\n".encode()


class Log:
    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, PRIVATE)
        self._lost_bytes = 0

    def say(self, text: str) -> None:
        self.write(self._on_its_own_line(text))

    def write(self, data: bytes) -> None:
        try:
            if self._lost_bytes:
                lost = f"{self._lost_bytes} bytes are missing here, as the disk was full"
                os.write(self._file, self._on_its_own_line(lost))
                self._lost_bytes = 0
            self._lost_bytes += len(data) - os.write(self._file, data)
        except OSError:
            self._lost_bytes += len(data)

    def _on_its_own_line(self, text: str) -> bytes:
        size = os.fstat(self._file).st_size
        is_mid_line = size and os.pread(self._file, 1, size - 1) != b"\n"
        return (b"\n" if is_mid_line else b"") + _line(text)
