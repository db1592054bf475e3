"""Which computer this is. It is kept beside state.db, as it must outlive that."""

import contextlib
import hashlib
import os
import socket
from pathlib import Path

import msgspec
from msgspec import Struct

from gpud.home import Home
from gpud.util.files import write_atomically


class Claim(Struct, frozen=True, order=True, array_like=True):
    """A computer's right to change an owner's machines. The greatest holds."""

    term: int  # counts the take-overs
    seniority: int  # minus the time when it was made, so that the earlier of two wins
    computer: str


class _Stored(Struct, kw_only=True):
    computer: str
    is_first: bool  # it ran a gpud that wrote no claims, so what has none is its own
    owner: str = ""  # if the settings name none
    claim: Claim | None = None
    launches: int = 0  # A database that has counted fewer is from a backup.


class Identity:
    """To be made before the database and the login key, which tell of a home's past."""

    def __init__(self, home: Home) -> None:
        self._path = home.folder / "computer.json"
        self._note = home.folder / "new-owner"
        has_run = home.database.exists() or home.login_key.exists()
        self.has_past = has_run or self._path.exists()
        try:
            self.facts = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
        except (OSError, ValueError):
            self.facts = _Stored(computer=_computer_id(home), is_first=has_run)
            self.save()

    def save(self) -> None:
        with contextlib.suppress(OSError):  # on a full disk, the clouds' tags tell it again
            write_atomically(self._path, msgspec.json.encode(self.facts))

    def note_new_owner(self, owner: str) -> None:
        """It has nothing in any cloud, so nothing need be looked for."""
        write_atomically(self._note, owner.encode())

    def is_new_owner(self, owner: str) -> bool:
        """True just once, as it may have machines from then on."""
        is_new = self._note.exists() and self._note.read_bytes() == owner.encode()
        self._note.unlink(missing_ok=True)
        return is_new


def _computer_id(home: Home) -> str:
    """The same again for a home that was deleted whole."""
    machine = b""
    with contextlib.suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes()
    machine = machine or socket.gethostname().encode()
    return hashlib.sha256(machine + os.fsencode(home.folder)).hexdigest()[:10]
