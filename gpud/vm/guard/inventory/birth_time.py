"""Reads when a file was created, which a rename keeps and Python does not give on Linux."""

from __future__ import annotations

import ctypes
import os
import struct
import sys

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("I76xqI164x")  # The fields are the mask, and the birth time's two parts.
_libc = ctypes.CDLL(None)


def birth_ns(path: str) -> int | None:
    """Gives None if the file has gone, or its file system keeps no such time."""
    if sys.platform == "darwin":
        return int(os.lstat(path).st_birthtime * 1e9) if os.path.lexists(path) else None
    reply = ctypes.create_string_buffer(_STATX.size)
    _libc.statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, reply)
    mask, seconds, nanoseconds = _STATX.unpack(reply.raw)
    return seconds * 10**9 + nanoseconds if mask & _STATX_BTIME else None
