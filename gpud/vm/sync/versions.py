"""The names under which a sync keeps files that it would otherwise replace or delete."""

from __future__ import annotations

import os
import re
import time
import zlib

KEPT_MARK = ".gpud-kept-"
_SUFFIX = re.compile(r"\.gpud-kept-\d{8}-[0-9a-f]{6}(?=/|\Z)")
_LONGEST_NAME = 255


def new_suffix() -> str:
    return f"{KEPT_MARK}{time.strftime('%Y%m%d')}-{os.urandom(3).hex()}"


def steady_suffix(at: float, key: str) -> str:
    """A suffix that is the same at every sync."""
    day = time.strftime("%Y%m%d", time.gmtime(at))
    return f"{KEPT_MARK}{day}-{zlib.crc32(key.encode()) >> 8:06x}"


def is_kept_version(name: str) -> bool:
    """Whether the name is that of a kept version, or is inside a folder of them."""
    return KEPT_MARK in name and _SUFFIX.search(name) is not None


def kept_stems(folder: str) -> dict[str, list[str]]:
    """Groups the paths of a folder's kept versions by what is left of each without its suffix."""
    paths: dict[str, list[str]] = {}
    for name in filter(is_kept_version, os.listdir(folder or "/")):
        paths.setdefault(f"{folder}/{_SUFFIX.sub('', name)}", []).append(f"{folder}/{name}")
    return paths


def kept_path(path: str, suffix: str) -> str:
    """Adds the suffix. A name that would be too long is cut, and made unique with a checksum."""
    folder, slash, base = path.rpartition("/")
    encoded = os.fsencode(base)
    if len(encoded) + len(suffix) > _LONGEST_NAME:
        base = f"{base[:50]}-{zlib.crc32(encoded):08x}"
    return f"{folder}{slash}{base}{suffix}"
