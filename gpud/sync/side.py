"""One end of a sync, as the planner sees it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gpud.vm.sync.entries import End, Entry, Outcome
from gpud.vm.sync.rules import Rules
from gpud.vm.sync.tree import Top


class Listing(NamedTuple):
    entries: dict[str, Entry]  # every folder above an entry is here too
    unreadable: dict[str, str]  # with the reason
    leftovers: list[str]  # temporary files of earlier syncs
    ignored: list[str]  # by ignore files

    @classmethod
    def empty(cls) -> "Listing":
        return cls({}, {}, [], [])


class Side(Protocol):
    shown: str
    host: str  # two sides with the same host share their paths
    is_bucket: bool

    @property
    def end(self) -> End: ...

    def top(self) -> Top: ...

    def below(self, name: str) -> "Side": ...

    def listing(self, rules: Rules) -> Listing:
        """Of a folder. The ignore files that it reads are added to `rules`."""

    def cannot_hold(self, name: str) -> str | None: ...

    def folding(self) -> tuple[bool, bool]:
        """Whether it takes names that differ only by case, and by accents' spelling, for one."""

    def digests(self, files: Sequence[tuple[Entry, int]]) -> list[Outcome[str]]:
        """Reads each file. A part size other than 0 asks for the digest of an upload in parts."""

    def make_folders(self, entries: Sequence[Entry]) -> list[Outcome[None]]: ...

    def set_attributes(self, entries: Sequence[Entry]) -> list[Outcome[str]]: ...

    def set_aside(self, entries: Sequence[Entry], suffix: str) -> list[Outcome[str]]:
        """Keeps each file under its name and the suffix. Returns the last part of that name."""

    def delete(self, entries: Sequence[Entry]) -> list[Outcome[bool]]:
        """In order. False for a folder that still holds something."""
