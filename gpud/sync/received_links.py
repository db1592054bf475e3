"""Remembers the links that came here from a machine.

Such a link names a path on that machine. To follow it here would let the machine ask for any file.
"""

import hashlib
import os
from collections.abc import Iterable
from functools import cached_property

from gpud.home import Home
from gpud.vm.sync.entries import LINK, Entry

_LATEST_TIME_S = 2**31 - 1


class ReceivedLinks:
    """Recognises a link by its text and time, which survive a move but not a new `ln -s`."""

    def __init__(self, home: Home) -> None:
        self._path = home.folder / "sync" / "received-links"

    def __contains__(self, link: Entry) -> bool:
        return _key(link) in self._keys

    def add(self, entries: Iterable[Entry]) -> None:
        links = (x for x in entries if x.kind == LINK and (x.detail[:1] == "/" or ".." in x.detail))
        if keys := {_key(link) for link in links if link not in self}:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write("".join(f"\n{key}" for key in keys))
                file.flush()
                os.fsync(file.fileno())

    @cached_property
    def _keys(self) -> set[str]:
        return set(self._path.read_text().split()) if self._path.exists() else set()


def _key(link: Entry) -> str:
    # Some file systems keep only whole seconds, and cut off a time beyond these bounds.
    seconds = min(max(link.mtime_ns // 10**9, 0), _LATEST_TIME_S)
    return hashlib.sha256(os.fsencode(f"{seconds} {link.detail}")).hexdigest()[:32]
