"""A folder on this computer or on a machine, as one side of a sync."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

from gpud.errors import GpudError
from gpud.sync.filters import ignore_rules
from gpud.sync.side import Listing
from gpud.vm.sync.entries import Entry, Outcome, Problem, attempt
from gpud.vm.sync.rules import Rules
from gpud.vm.sync.threads import in_parallel, slices
from gpud.vm.sync.tree import Top, Tree

if TYPE_CHECKING:
    from gpud.sync.machine import RemoteTree

MOST_ENTRIES = 20_000_000

T = TypeVar("T")


class TooManyFiles(GpudError):
    pass


class FolderSide:
    is_bucket = False
    payer = ""

    def __init__(
        self, path: str, host: str = "", open_tree: "Callable[[str], Tree | RemoteTree]" = Tree
    ) -> None:
        self.path = path
        self.host = host
        self.shown = f"{host}:{path}" if host else path
        self.end = open_tree(path)
        self._open_tree = open_tree

    def top(self) -> Top:
        return self._or_error("read", self.end.top)

    def below(self, name: str) -> "FolderSide":
        return self.at(f"{self.path.removesuffix('/')}/{name}")

    def at(self, path: str) -> "FolderSide":
        return FolderSide(path, self.host, self._open_tree)

    def listing(
        self, rules: Rules, start: Sequence[str] = ("",), most: int = MOST_ENTRIES
    ) -> Listing:
        listing, folders = Listing({}, {}, [], []), list(start)
        while folders:
            page = self.end.walk(folders, rules.as_arguments())
            listing.entries.update((entry.name, entry) for entry in page.entries)
            listing.unreadable.update(page.unreadable)
            listing.leftovers.extend(page.leftovers)
            listing.ignored.extend(page.ignored)
            for folder, text in page.ignore_texts.items():
                rules.add_ignores(folder, ignore_rules(text))
            if len(listing.entries) > most:
                raise TooManyFiles(f"{self.shown} has over {most:,} files. Sync it in parts.")
            folders = page.later
        if "" in listing.unreadable:
            raise GpudError(f"{self.shown} cannot be listed: {listing.unreadable['']}.")
        return listing

    def cannot_hold(self, name: str) -> str | None:
        return None  # The file system refuses a bad name when the file is written.

    def folding(self) -> tuple[bool, bool]:
        return self._or_error("written to", self.end.folding)

    def digests(self, files: Sequence[tuple[Entry, int]]) -> list[Outcome[str]]:
        batches = slices(files, min(self.end.batch, len(files) // self.end.workers + 1))
        return list(chain.from_iterable(in_parallel(self.end.digests, batches, self.end.workers)))

    def make_folders(self, entries: Sequence[Entry]) -> list[Outcome[None]]:
        return self._or_error("written to", lambda: self.end.make_folders(entries))

    def _or_error(self, verb: str, action: Callable[[], T]) -> T:
        outcome = attempt(action)
        if isinstance(outcome, Problem):
            raise GpudError(f"{self.shown} cannot be {verb}: {outcome}.")
        return outcome
