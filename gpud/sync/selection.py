"""Chooses what a copy takes from a folder, and keeps account of what it leaves out."""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from gpud.sync.filters import Rule, ignore_rules
from gpud.sync.folder import MOST_ENTRIES, FolderSide
from gpud.sync.logins import LoginPlaces
from gpud.sync.side import Listing
from gpud.vm.sync import logins
from gpud.vm.sync.entries import FILE, FOLDER, LINK, SPECIAL, Entry, folders_above
from gpud.vm.sync.rules import GPUDIGNORE, Rules, Scope
from gpud.vm.sync.tree import Top

_HISTORY = ".git\n"
_BYTECODE = "__pycache__/\n"
_PACKAGES = "node_modules/\n"
# A kept version of an ignored file, such as .env, no longer matches the rule that ignores it.
_KEPT_VERSIONS = "*.gpud-kept-*\n"
_VARIABLES = ".env\n.env.*\n"


class Choice(NamedTuple):
    flags: Sequence[Rule] = ()
    ignore_files: bool | None = None  # With None, ignore files apply if the folder is a project.
    # With this, a project's ignored files are copied, unless `ignore_files` is True.
    takes_ignored: bool = False
    skips_environments: bool = False  # This also skips __pycache__.
    logins: LoginPlaces | None = None  # With None, logins are copied like other files.
    most_entries: int = MOST_ENTRIES


def is_project(top: Top) -> bool:
    """A .gitignore alone is not enough, as folders of results often hold one that ignores all."""
    return ".git" in top.marks or GPUDIGNORE in top.marks


def may_ignore(top: Top, choice: Choice) -> bool:
    if choice.ignore_files is not None:
        return choice.ignore_files
    return is_project(top) or (top.is_in_checkout and not choice.takes_ignored)


class Selection:
    """A folder's listing, in which a withheld name stays as a SPECIAL entry.

    Such an entry is not copied, and it keeps --delete from removing that name at the destination.
    """

    def __init__(self, side: FolderSide, top: Top, choice: Choice) -> None:
        self.side = side
        self.top = top
        self.choice = choice
        # These are the folders that replace links, by the link's name.
        self.linked: dict[str, Selection] = {}
        self.rules = self._first_rules()
        self.listing = side.listing(self.rules, most=choice.most_entries)
        if self.rules.scope.looks_above and _is_all_ignored(self.listing):
            self.rules = self._rules_for_ignored_folder()
            self.listing = side.listing(self.rules, most=choice.most_entries)
        if choice.logins:
            names = choice.logins.among(top.path, self.listing.entries)
            self.hold_back(dict.fromkeys(names, withheld("a login or a key")))

    def hold_back(self, reasons: dict[str, str]) -> None:
        """Leaves out each name and all below it, with the reason that the user is given."""
        listing, entries = self.listing, self.listing.entries
        if any(entries[name].kind == FOLDER for name in reasons):
            folders = tuple(f"{name}/" for name in reasons if entries[name].kind == FOLDER)
            for listed in (entries, listing.unreadable):
                for name in [name for name in listed if name.startswith(folders)]:
                    del listed[name]
            listing.ignored[:] = [name for name in listing.ignored if not name.startswith(folders)]
        for name in reasons.keys() & entries.keys():
            entries[name] = entries[name]._replace(kind=SPECIAL, size=0, detail=reasons[name])
            listing.unreadable.pop(name, None)

    def hold_back_logins(self, entries: Iterable[Entry]) -> None:
        """Withholds the files that hold a login. It reads them, so pass only files to be copied."""
        if self.choice.logins:
            found = logins_among(self.side, entries)
            self.hold_back({name: withheld(kind) for name, kind in found.items()})

    def would_ignore(self, entries: Collection[Entry]) -> set[str]:
        """Returns those of another folder's entries that this folder's rules would ignore."""
        ignored: set[str] = set()
        for link, inner in self.linked.items():
            start = len(link) + 1
            own = [x._replace(name=x.name[start:]) for x in entries if x.name[:start] == f"{link}/"]
            found = inner.would_ignore(own)
            found |= {x.name for x in own if inner.rules.leaves_out(x.name, x.kind == FOLDER)}
            ignored |= {f"{link}/{name}" for name in found}
        if entries and self.rules.scope.reads_ignore_files:
            asked = [entry.name + "/" * (entry.kind == FOLDER) for entry in entries]
            found = set(self.side.end.ignored_by_git(asked, self.rules.scope.looks_above))
            ignored |= {name.removesuffix("/") for name in found}
        return ignored

    def _first_rules(self) -> Rules:
        choice, top = self.choice, self.top
        if not may_ignore(top, choice):
            return Rules(choice.flags)
        if choice.takes_ignored and choice.ignore_files is None:
            defaults = ignore_rules(_HISTORY + _BYTECODE + _PACKAGES)
            return Rules(choice.flags, None, defaults, Scope(skips_environments=True))
        looks_above = top.is_in_checkout and ".git" not in top.marks
        scope = Scope(True, looks_above, choice.skips_environments)
        defaults = ignore_rules(_HISTORY + _KEPT_VERSIONS + _BYTECODE * choice.skips_environments)
        return Rules(choice.flags, None, defaults, scope)

    def _rules_for_ignored_folder(self) -> Rules:
        """A user who names an ignored folder wants its files, though hardly its .env files."""
        is_own_project = bool(self.choice.ignore_files) or is_project(self.top)
        scope = Scope(is_own_project, False, self.choice.skips_environments)
        defaults = (self.rules.defaults if is_own_project else []) + ignore_rules(_VARIABLES)
        return Rules(self.choice.flags, None, defaults, scope)


def withheld(kind: str) -> str:
    return f"it holds {kind}. To send it anyway, name it as the source of a sync, or in --data"


def logins_among(side: FolderSide, entries: Iterable[Entry]) -> dict[str, str]:
    files = [x for x in entries if x.kind == FILE and logins.is_searched(x.name, x.size)]
    # A file that cannot be read cannot be copied either, and the copy says why.
    kinds = zip(files, side.end.logins_in(files), strict=True)
    return {entry.name: kind for entry, kind in kinds if kind and isinstance(kind, str)}


def below_any(name: str, folders: Collection[str]) -> bool:
    """Whether the name is one of the folders, or lies inside one."""
    return name in folders or any(each in folders for each in folders_above(name))


def _is_all_ignored(listing: Listing) -> bool:
    """Whether git ignores all but placeholders, such as a README or a .gitkeep."""

    def is_placeholder(name: str) -> bool:
        return os.path.basename(name).startswith((".", "README")) or name.endswith(".dvc")

    kept = (entry.name for entry in listing.entries.values() if entry.kind in (FILE, LINK))
    return all(map(is_placeholder, kept)) and not all(map(is_placeholder, listing.ignored))
