"""Identifies this computer, in a file of its own that survives the loss of state.db."""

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
    """A computer's claim to lead, and so to change an owner's machines. The greatest claim wins."""

    term: int  # Each take-over adds one.
    seniority: int  # This is minus the claim's time, so that the earlier of two claims wins.
    computer: str


class _Stored(Struct, kw_only=True):
    computer: str
    is_first: bool  # This home ran a gpud that wrote no claims, so it owns the unclaimed machines.
    owner: str = ""  # This owner is used if the settings name none.
    claim: Claim | None = None
    launches: int = 0  # A database that has counted fewer launches was restored from a backup.


class Identity:
    """Create this before the database and the login key, whose presence shows an earlier run."""

    def __init__(self, home: Home) -> None:
        self._path = home.folder / "computer.json"
        self._new_owner_file = home.folder / "new-owner"
        has_run = home.database.exists() or home.login_key.exists()
        self.has_past = has_run or self._path.exists()
        try:
            self.facts = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
        except (OSError, ValueError):
            self.facts = _Stored(computer=_computer_id(home), is_first=has_run)
            self.save()

    def save(self) -> None:
        with contextlib.suppress(OSError):  # On a full disk, the clouds' tags still hold the claim.
            write_atomically(self._path, msgspec.json.encode(self.facts))

    def note_new_owner(self, owner: str) -> None:
        """Marks a newly made owner, which has nothing in any cloud for recovery to search for."""
        write_atomically(self._new_owner_file, owner.encode())

    def is_new_owner(self, owner: str) -> bool:
        """Returns True only once, because the owner may have machines from then on."""
        marker = self._new_owner_file
        is_new = marker.exists() and marker.read_bytes() == owner.encode()
        marker.unlink(missing_ok=True)
        return is_new


def _computer_id(home: Home) -> str:
    """Derives an id that stays the same even if the whole home is deleted."""
    machine = b""
    with contextlib.suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes()
    machine = machine or socket.gethostname().encode()
    return hashlib.sha256(machine + os.fsencode(home.folder)).hexdigest()[:10]
