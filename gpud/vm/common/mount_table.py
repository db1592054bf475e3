"""The file systems that are mounted."""

from __future__ import annotations

import os
import re
from contextlib import suppress


def mount_table() -> dict[str, str]:
    """The type of the file system at each mount point. Empty on any system but Linux."""
    with suppress(OSError), open("/proc/self/mounts", "rb") as table:
        rows = (line.split(b" ") for line in table)
        return {_unescaped(row[1]): _unescaped(row[2]) for row in rows}
    return {}


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\(\d{3})", lambda x: bytes([int(x[1], 8)]), field))
