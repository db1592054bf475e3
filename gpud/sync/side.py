"""The interface through which a sync lists and changes a folder or a bucket."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gpud.vm.sync.entries import End, Entry, Outcome
from gpud.vm.sync.rules import Rules
from gpud.vm.sync.tree import Top


class Listing(NamedTuple):
    entries: dict[str, Entry]  # Every folder above an entry is listed too.
    unreadable: dict[str, str]  # This maps each name to the reason.
    leftovers: list[str]  # These are the temporary files of earlier syncs.
    ignored: list[str]  # A project's rules leave out these names.


class Files(End, Protocol):
    """An end whose files can also be changed in place."""

    def set_attributes(self, entries: Sequence[Entry]) -> list[Outcome[str]]: ...

    def set_aside(self, entries: Sequence[Entry], suffix: str) -> list[Outcome[str]]:
        """Keeps each file under its name and the suffix. Returns the last part of that name."""

    def delete(self, entries: Sequence[Entry]) -> list[Outcome[bool]]:
        """Deletes the entries in order. The outcome is False for a folder that is not empty."""


class Side(Protocol):
    shown: str
    host: str  # This is empty for this computer. Equal paths on one host are the same file.
    is_bucket: bool
    payer: str  # This names who pays for a requester-pays bucket, and is otherwise empty.

    @property
    def end(self) -> Files: ...

    def top(self) -> Top: ...

    def below(self, name: str) -> "Side": ...

    def listing(self, rules: Rules) -> Listing:
        """Lists the folder, and adds any ignore files that it finds to `rules`."""

    def cannot_hold(self, name: str) -> str | None: ...

    def folding(self) -> tuple[bool, bool]:
        """Returns whether names ignore case here, and whether they ignore Unicode normalisation."""

    def digests(self, files: Sequence[tuple[Entry, int]]) -> list[Outcome[str]]:
        """Reads each file. A part size other than 0 asks for the digest of an upload in parts."""

    def make_folders(self, entries: Sequence[Entry]) -> list[Outcome[None]]: ...
