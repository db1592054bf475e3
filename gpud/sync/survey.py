"""Lists both ends under the same rules."""

import os
from collections.abc import Callable
from typing import NamedTuple

from gpud.home import Home
from gpud.sync.ends import Ends
from gpud.sync.filters import Rule, flag_rules
from gpud.sync.folder import FolderSide
from gpud.sync.ledger import Ledger
from gpud.sync.links import Links, follow_links, leading_out
from gpud.sync.logins import LoginPlaces
from gpud.sync.model import Options
from gpud.sync.selection import Choice, Selection, below_any, logins_among, may_ignore
from gpud.sync.side import Listing, Side
from gpud.util.wording import some_names
from gpud.vm.sync.entries import FILE, FOLDER, LINK, SPECIAL, Entry, folders_above
from gpud.vm.sync.rules import GITIGNORE, Rules, Scope
from gpud.vm.sync.threads import in_parallel
from gpud.vm.sync.tree import Top


class Survey(NamedTuple):
    source: Listing
    destination: Listing
    deletable: Listing
    is_filtered: bool
    as_listed: dict[str, Entry]  # This is the source before files were withheld, for --watch.
    outside_links: dict[str, str]  # This gives the target of each link that will dangle.
    # Names with these prefixes are on tmpfs, where a write may not move a stamp.
    in_memory: tuple[str, ...]
    notes: list[str]


class Surveyor:
    def __init__(self, ends: Ends, options: Options, home: Home) -> None:
        self._ends = ends
        self._options = options
        self._home = home
        self._rules = Rules(_flags(ends, options))
        self._selection: Selection | None = None  # This stays None unless the source is a folder.
        self._links = Links({}, {}, {}, [])
        self._notes: list[str] = []
        places = self._places(ends.source, ends.source_top)
        self._is_login_given = places.has(ends.source_top.path)
        is_coming_here = bool(ends.source.host) and not ends.destination.host
        withholds = not (self._is_login_given or is_coming_here)
        self._choice = Choice(
            self._rules.flags,
            options.ignore_files,
            takes_ignored=bool(ends.source.host),  # A machine's results are usually ignored files.
            logins=places if withholds else None,
        )

    def list_source(self) -> Listing:
        ends, follows = self._ends, self._options.follow_links
        if ends.file_name:
            return _single(ends.source_top)
        if not isinstance(ends.source, FolderSide):
            return ends.source.listing(self._rules)
        self._selection = Selection(ends.source, ends.source_top, self._choice)
        if follows or (follows is None and ends.source.host != ends.destination.host):
            within = self._options.links_within
            self._links = follow_links(self._selection, self._home, not follows, within)
        return self._selection.listing

    def survey(self, ledger: Ledger) -> Survey:
        ends = self._ends
        # The ends are listed one after the other if the source's ignore files must be read first,
        # or if both are on this computer, where two threads would compete for the GIL.
        are_both_here = not (ends.source.host or ends.destination.host)
        workers = 1 if are_both_here or may_ignore(ends.source_top, self._choice) else 2
        steps: list[Callable[[], Listing]] = [self.list_source]
        steps.append(lambda: self._list_destination(is_source_known=workers == 1))
        source, destination = in_parallel(lambda step: step(), steps, workers)
        as_listed, outside_links = dict(source.entries), {}
        is_filtered = bool(self._rules)
        if selection := self._selection:
            there = destination.entries
            is_filtered |= bool(selection.rules) | self._respect_links(selection, there, ledger)
            selection.hold_back_logins(
                entry
                for name, entry in source.entries.items()
                if name not in there or not ledger.has(name, entry.stamp, there[name].stamp)
            )
            outside_links = {link.name: link.detail for link in leading_out(selection)}
            self._explain_gitignore(selection)
        deletable = self._deletable(source, destination) if self._options.delete else destination
        in_memory = (*ends.source_top.in_memory, *self._links.in_memory)
        listings = (source, destination, deletable)
        return Survey(*listings, is_filtered, as_listed, outside_links, in_memory, self._notes)

    def _list_destination(self, is_source_known: bool) -> Listing:
        ends = self._ends
        if ends.file_name or ends.destination_top.entry is None:
            return _single(ends.destination_top)
        if not (is_source_known and self._selection and self._selection.rules):
            return ends.destination.listing(self._rules)
        # Only the source's folders are entered, as another may be a vast, ignored data set.
        entries = self._selection.listing.entries
        only = [name for name, entry in entries.items() if entry.kind == FOLDER]
        return ends.destination.listing(self._selection.rules.with_scope(Scope(only=only)))

    def _respect_links(self, selection: Selection, there: dict[str, Entry], ledger: Ledger) -> bool:
        """Keeps a working link at the destination from being replaced by a copy of its target.

        Returns whether it withheld anything.
        """
        destination, entries = self._ends.destination, selection.listing.entries
        if self._options.follow_links is not None or not isinstance(destination, FolderSide):
            return False
        names = [
            name
            for name, present in there.items()
            if present.kind == LINK and name in entries and entries[name].kind in (FILE, FOLDER)
        ]
        paths = [os.path.join(self._ends.destination_top.path, name) for name in names]
        files: dict[str, list[Entry]] = {
            name: []
            for name, target in zip(names, destination.end.targets(paths), strict=True)
            if isinstance(target, Top) and target.entry
        }
        for entry in entries.values() if files else ():
            for name in files.keys() & {entry.name, *folders_above(entry.name)}:
                files[name] += [entry] if entry.kind == FILE else []

        def is_as_synced(entry: Entry) -> bool:
            return ledger.has(entry.name, entry.stamp, ledger.destination_stamp(entry.name) or "")

        reasons = {
            name: f"the destination has it as a link to {there[name].detail}"
            for name, own in files.items()
            if name in self._links.followed or (own and all(map(is_as_synced, own)))
        }
        selection.hold_back(reasons)
        return bool(reasons)

    def _explain_gitignore(self, selection: Selection) -> None:
        is_unread = selection.top.marks == [GITIGNORE] and not selection.rules.scope.looks_above
        if is_unread and self._options.ignore_files is None and not self._choice.takes_ignored:
            self._notes.append("With no .git beside it, .gitignore needs --ignore-files to apply.")

    def _deletable(self, source: Listing, destination: Listing) -> Listing:
        """Returns what --delete may remove, which is nothing either end ignores or withholds."""
        side, top = self._ends.destination, self._ends.destination_top
        if not destination.entries:
            return destination
        spared = self._ignored_by_source(source, destination)
        entries = {
            name: entry
            for name, entry in destination.entries.items()
            if not (spared and below_any(name, spared))
        }
        choice = Choice(self._rules.flags, self._options.ignore_files)
        if isinstance(side, FolderSide) and may_ignore(top, choice):
            own = Selection(side, top, choice).listing.entries
            entries = {name: entry for name, entry in entries.items() if name in own}
        if logins := self._logins_to_keep(source, entries):
            entries = {name: x for name, x in entries.items() if not below_any(name, logins)}
        return destination._replace(entries=entries)

    def _ignored_by_source(self, source: Listing, destination: Listing) -> set[str]:
        """Returns the destination's names that the source would ignore.

        It also adds the destination's other folders to its listing, a level at a time.
        """
        selection, side, ignored = self._selection, self._ends.destination, set(source.ignored)
        if selection is None:
            return ignored

        def is_extra(entry: Entry) -> bool:
            own = source.entries.get(entry.name)
            is_replaced = own and entry.kind == FOLDER and own.kind not in (FOLDER, SPECIAL)
            return bool(is_replaced or own is None) and entry.name not in ignored

        found = destination
        while extra := list(filter(is_extra, found.entries.values())):
            ignored |= selection.would_ignore([x for x in extra if x.name not in source.entries])
            if not (selection.rules and isinstance(side, FolderSide)):
                break  # Without rules, the destination has been listed whole already.
            folders = [x.name for x in extra if x.kind == FOLDER and x.name not in ignored]
            found = side.listing(selection.rules.with_scope(Scope(only=[])), folders)
            destination.entries.update(found.entries)
            destination.unreadable.update(found.unreadable)
            destination.leftovers.extend(found.leftovers)
        return ignored

    def _logins_to_keep(self, source: Listing, entries: dict[str, Entry]) -> set[str]:
        side, top = self._ends.destination, self._ends.destination_top
        if self._is_login_given:
            return set()
        extra = entries.keys() - source.entries.keys()
        # The source may have a folder such as .ssh without the keys, which were never sent to it.
        logins = set(self._places(side, top).among(top.path, entries))
        if isinstance(side, FolderSide):
            logins.update(logins_among(side, (entries[name] for name in extra)))
        if names := some_names(logins & extra):
            self._notes.append(f"--delete leaves logins and keys where they are: {names}.")
        return logins

    def _places(self, side: Side, top: Top) -> LoginPlaces:
        if side.host:
            return LoginPlaces()
        return LoginPlaces.here(os.environ, self._home, [os.curdir, top.path])


def _flags(ends: Ends, options: Options) -> list[Rule]:
    flags = flag_rules(options.patterns)
    is_checkout = ".git" in ends.destination_top.marks and not ends.destination.host
    if is_checkout and ends.source.host and options.ignore_files is not False:
        # A pull must not write into .git, as git runs the hooks that it finds there.
        flags.append((r"(?i)^\.git(/|$)", False))
    return flags


def _single(top: Top) -> Listing:
    return Listing({"": top.entry} if top.entry else {}, {}, [], [])
