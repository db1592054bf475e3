"""Decides what to copy and delete, in the same way for every pair of ends. Changes nothing."""

from collections.abc import Callable

from gpud.sync.collisions import find_collisions
from gpud.sync.comparison import Pair, same_contents
from gpud.sync.ledger import Ledger
from gpud.sync.model import Options, Report
from gpud.sync.side import Listing, Side
from gpud.sync.survey import Survey
from gpud.util.wording import some_names
from gpud.vm.sync.entries import (
    ABSENT,
    CHUNK,
    CRC,
    FILE,
    FOLDER,
    LINK,
    SPECIAL,
    Conflict,
    Entry,
    Problem,
    folders_above,
)
from gpud.vm.sync.rules import Rules
from gpud.vm.sync.tree import without_change_time
from gpud.vm.sync.versions import is_kept_version

CHANGED = "it was changed at the destination since the last sync"
NOT_FROM_HERE = "the destination's file did not come from a sync with this source"


class Plan:
    def __init__(self) -> None:
        # These go first, as a file must replace a folder, or the reverse.
        self.in_the_way: list[Entry] = []
        self.folders: list[Entry] = []
        self.copies: list[Entry] = []
        self.attributes: list[Entry] = []  # Only the times or permissions of these differ.
        self.matches: list[Pair] = []  # These proved to be the same, which the ledger must learn.
        self.as_in_ledger = 0  # This counts the files that the ledger knew to be the same.
        self.deletions: list[Entry] = []
        # These may exist nowhere else, so they are kept as versions.
        self.to_keep: dict[str, Entry] = {}
        self.no_deleting: str | None = None  # This is the reason, if --delete is refused.


class Planner:
    def __init__(
        self,
        sides: tuple[Side, Side],
        ledger: Ledger,
        options: Options,
        report: Report,
        # This shows the cost of reading that many bytes from a bucket.
        before_reading: Callable[[int, Side], None],
    ) -> None:
        self._before_reading = before_reading
        self._sides = sides
        self._destination = sides[1]
        self._ledger = ledger
        self._options = options
        self._report = report
        self._plan = Plan()
        self._to_compare: list[Pair] = []
        self._only_touched: set[str] = set()

    def plan(self, survey: Survey) -> Plan:
        self._in_memory = survey.in_memory
        source, destination, deletable, *_ = survey
        plan, report, there = self._plan, self._report, destination.entries
        report.failed.update(source.unreadable)
        report.ignored = source.ignored
        blocked: dict[str, Problem] = {}
        if not self._destination.is_bucket:
            report.outside_links = survey.outside_links
            self._find_only_touched(destination)
            for name, reason in destination.unreadable.items():
                blocked[name] = Problem(f"it cannot be read at the destination: {reason}")
        # Each name is looked up once, as in a large listing a look-up misses the CPU's caches.
        entries, presents = source.entries.values(), list(map(there.get, source.entries))
        only = frozenset(self._options.only)
        new, clashing = [], []
        for entry, present in zip(entries, presents, strict=True):
            if present is None:
                new.append(entry.name)
            elif entry.kind != present.kind and self._clashes(entry, present):
                clashing.append(present)
        collisions = find_collisions(new, there, self._destination.folding)
        for name, holder in collisions.items():
            blocked[name] = Problem(f"the destination takes it for the same name as {holder}")
        if self._options.delete:
            skipped = (name for name, entry in source.entries.items() if self._is_skipped(entry))
            spared = {*collisions.values(), *skipped, *source.ignored}
            self._plan_deletions(source, deletable, spared)
        self._clear_way(clashing, blocked)

        for entry, present in zip(entries, presents, strict=True):
            name = entry.name
            if only and entry.kind != FOLDER and name not in only:
                continue
            if blocked and (problem := _blocking(name, blocked)):
                if name in blocked or entry.kind != FOLDER:
                    is_conflict = isinstance(problem, Conflict)
                    (report.conflicts if is_conflict else report.failed)[name] = str(problem)
            elif entry.kind == SPECIAL:
                report.skipped[name] = entry.detail or "it is a device, socket or pipe"
                report.specials += [name] * (not entry.detail)
            elif entry.kind == FOLDER:
                if present is None or present.kind != FOLDER:
                    plan.folders.append(entry)
            else:
                self._plan_file(entry, present if present and present.kind != FOLDER else None)
        self._compare_contents()
        self._finish_folders(source)
        return plan

    def _find_only_touched(self, destination: Listing) -> None:
        """Finds the files whose stamps have moved at the destination, but not their contents."""
        crcs = {
            present: str(crc)
            for name, present in destination.entries.items()
            if (crc := self._ledger.crc_if_stamp_moved(name, present.stamp)) is not None
            and present.kind == FILE
            and present.size <= CHUNK
        }
        found = self._destination.digests([(present, CRC) for present in crcs]) if crcs else []
        pairs = zip(crcs.items(), found, strict=True)
        self._only_touched = {present.name for (present, old), new in pairs if old == new}

    def _is_as_synced(self, present: Entry) -> bool:
        """Whether a ledger shows that the destination's file is an unedited copy."""
        stamps = self._ledger.stamps_from_any_sync(present.name)
        return present.name in self._only_touched or present.stamp in stamps

    def _plan_file(self, entry: Entry, present: Entry | None) -> None:
        checksum = self._options.checksum or entry.name.startswith(self._in_memory)
        if entry.kind == LINK and self._destination.is_bucket:
            self._report.skipped[entry.name] = "it is a link, which a bucket cannot hold"
        elif present is None:
            self._copy(entry, None)
        elif not checksum and self._ledger.has(entry.name, entry.stamp, present.stamp):
            self._report.unchanged += 1
            self._plan.as_in_ledger += 1
        elif entry.kind != present.kind or entry.size != present.size:
            self._copy(entry, present)
        elif entry.kind == LINK:
            (self._match if entry.detail == present.detail else self._copy)(entry, present)
        elif checksum or entry.mode is None or _alike(entry, present):
            self._to_compare.append((entry, present))
        elif self._ledger.destination_stamp(entry.name) == present.stamp:
            self._copy(entry, present)  # Only the source has changed.
        else:
            self._to_compare.append((entry, present))

    def _compare_contents(self) -> None:
        # A file that differs may become a conflict or a kept version, which someone must then
        # deal with, so it is worth reading a bucket to rule that out.
        options = self._options
        groups: dict[bool, list[Pair]] = {False: [], True: []}
        for pair in self._to_compare:
            may_read = options.keep_changed or not options.dry_run
            groups[options.checksum or (may_read and not self._is_as_synced(pair[1]))].append(pair)
        for must_know, pairs in groups.items():
            before_reading = self._before_reading if must_know else None
            verdicts = same_contents(self._sides, pairs, before_reading)
            for (entry, present), is_same in zip(pairs, verdicts, strict=True):
                (self._match if is_same else self._copy)(entry, present)

    def _match(self, entry: Entry, present: Entry) -> None:
        self._report.unchanged += 1
        differs = None not in (entry.mode, present.mode) and not _alike(entry, present)
        if differs and entry.kind == FILE and not self._conflict(present):
            self._plan.attributes.append(entry._replace(replaces=present.stamp))
        else:
            self._plan.matches.append((entry, present))

    def _copy(self, entry: Entry, present: Entry | None) -> None:
        if reason := self._destination.cannot_hold(entry.name):
            self._report.failed[entry.name] = reason
        elif present and (reason := self._conflict(present)):
            self._report.conflicts[entry.name] = reason
        else:
            if present and present.kind != SPECIAL:
                self._keep_unless_copy(present)
            self._plan.copies.append(entry._replace(replaces=self._expected(present)))

    def _keep_unless_copy(self, present: Entry) -> None:
        if not self._is_as_synced(present):
            self._plan.to_keep[present.name] = present

    def _expected(self, present: Entry | None) -> str | None:
        """Returns the stamp that the file must still have just before it is replaced or deleted."""
        if present and present.kind in (FOLDER, SPECIAL):
            return None
        stamp = present.stamp if present else ABSENT
        if self._options.keep_changed:
            return stamp
        # At a bucket the check costs a request for each file.
        return None if self._destination.is_bucket else without_change_time(stamp)

    def _conflict(self, present: Entry) -> str | None:
        if not self._options.keep_changed or present.kind == FOLDER or self._is_as_synced(present):
            return None
        return CHANGED if self._ledger.destination_stamp(present.name) else NOT_FROM_HERE

    def _plan_deletions(self, source: Listing, deletable: Listing, spared: set[str]) -> None:
        extra = [
            present
            for name, present in deletable.entries.items()
            if present.kind != SPECIAL
            and not is_kept_version(name)
            and (name not in source.entries or self._clashes(source.entries[name], present))
            and not (spared and spared.intersection((name, *folders_above(name))))
        ]
        if extra and source.unreadable:
            self._plan.no_deleting = "not all of the source could be listed"
        elif extra and all(
            e.kind == FOLDER or self._is_skipped(e) for e in source.entries.values()
        ):
            self._plan.no_deleting = "the source has no files, as when a disk is not mounted"
        else:
            made_there = []
            # In reverse order, a folder comes after its contents.
            for present in sorted(extra, reverse=True):
                is_copy = present.kind == FOLDER or self._ledger.destination_stamp(present.name)
                if self._options.only_copies and not is_copy:
                    made_there.append(present.name)
                    continue
                if reason := self._conflict(present):
                    self._report.conflicts[present.name] = reason
                    continue
                if present.kind != FOLDER and any(self._ledger.stamps_from_any_sync(present.name)):
                    self._keep_unless_copy(present)
                self._plan.deletions.append(present._replace(replaces=self._expected(present)))
            if self._options.keep_changed or self._options.only_copies:
                self._spare_folders_not_ours([*made_there, *self._report.conflicts])

    def _spare_folders_not_ours(self, kept: list[str]) -> None:
        """Deletes only folders that this sync empties, as any other may have been made there."""
        deletions = self._plan.deletions
        emptied = {f for each in deletions if each.kind != FOLDER for f in folders_above(each.name)}
        emptied -= {folder for name in kept for folder in folders_above(name)}
        deletions[:] = [each for each in deletions if each.kind != FOLDER or each.name in emptied]

    def _clear_way(self, clashing: list[Entry], blocked: dict[str, Problem]) -> None:
        """Handles names that are a file at one end and a folder at the other.

        What the destination has under such a name is deleted whole, or not at all.
        """
        if not clashing:
            return
        plan = self._plan
        to_delete = {entry.name for entry in plan.deletions}
        for present in clashing:
            problem = _blocking(present.name, blocked) or self._why_it_stays(present, to_delete)
            if problem:
                blocked[present.name] = problem
                self._report.clashes.append(present.name)
        names, later = {present.name for present in clashing}, []
        for each in plan.deletions:
            if not (ways := names.intersection((each.name, *folders_above(each.name)))):
                later.append(each)
            elif blocked.keys().isdisjoint(ways):
                plan.in_the_way.append(each)
            else:
                plan.to_keep.pop(each.name, None)
        plan.deletions = later

    def _why_it_stays(self, present: Entry, to_delete: set[str]) -> Problem | None:
        name = present.name
        if name in self._report.conflicts:
            return Conflict(self._report.conflicts[name])
        if name not in to_delete:
            advice = "" if self._options.delete else "; --delete would replace it"
            return Problem(f"a {present.kind} has the name {name} at the destination{advice}")
        if present.kind != FOLDER:
            return None
        # The folder is listed again without rules, as an excluded file would also keep it there.
        inside = self._destination.below(name).listing(Rules([]))
        held = {f"{name}/{each}" for each in (*inside.entries, *inside.unreadable)}
        holds = f"the folder {name} at the destination holds"
        if any(each in self._plan.to_keep or is_kept_version(each) for each in held):
            return Problem(f"{holds} files edited there")
        if spared := some_names(held - to_delete, 3):
            return Problem(f"{holds} {spared}, which --delete leaves alone")
        return None

    def _clashes(self, entry: Entry, present: Entry) -> bool:
        return (entry.kind == FOLDER) != (present.kind == FOLDER) and not self._is_skipped(entry)

    def _is_skipped(self, entry: Entry) -> bool:
        return entry.kind == SPECIAL or (entry.kind == LINK and self._destination.is_bucket)

    def _finish_folders(self, source: Listing) -> None:
        plan = self._plan
        # With --include, only folders that hold a match are made.
        if self._options.only or any(keeps for _, keeps in self._options.patterns):
            needed = {folder for entry in plan.copies for folder in folders_above(entry.name)}
            plan.folders = [entry for entry in plan.folders if entry.name in needed]
        if self._destination.is_bucket and plan.folders:
            parents = {name.rpartition("/")[0] for name in source.entries}
            for entry in plan.folders:
                if entry.name not in parents:
                    self._report.skipped[entry.name] = "it is an empty folder"
        plan.folders.sort()


def _alike(entry: Entry, present: Entry) -> bool:
    return (entry.mtime_ns, entry.mode) == (present.mtime_ns, present.mode)


def _blocking(name: str, blocked: dict[str, Problem]) -> Problem | None:
    return next(filter(None, map(blocked.get, (name, *folders_above(name)))), None)
