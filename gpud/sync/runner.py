"""One sync from start to end: list, compare, ask, transfer, delete."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpud.client import Client
from gpud.errors import GpudError, UsageError
from gpud.sync import cost
from gpud.sync.display import Display
from gpud.sync.ends import Ends, open_ends
from gpud.sync.ledger import Ledger
from gpud.sync.model import Options, Report
from gpud.sync.planner import Plan, Planner
from gpud.sync.received_links import ReceivedLinks
from gpud.sync.recorder import Recorder
from gpud.sync.side import Side
from gpud.sync.survey import Survey, Surveyor
from gpud.util.wording import some_names
from gpud.vm.sync.copier import Copier
from gpud.vm.sync.entries import CHUNK, FILE, FOLDER, LINK, Broken, Entry, Problem
from gpud.vm.sync.temporary import Partial, owner_mark, owner_of
from gpud.vm.sync.versions import new_suffix

if TYPE_CHECKING:
    from gpud.sync.direct import Direct

WATCH_EVERY_S = 0.2
RETRY_EVERY_S = 30


class Sync:
    """Holds the connections to both ends, so that --watch can run again cheaply."""

    def __init__(
        self, source: str, destination: str, options: Options, client: Client, display: Display
    ) -> None:
        self._texts = (source, destination)
        self._options = options
        self._client = client
        self._display = display
        self._seen: dict[str, Entry] = {}

    def __enter__(self) -> "Sync":
        with ExitStack() as cleanup, _as_error():
            self._inspect = open_ends(
                *self._texts, self._client, cleanup, self._options.requester_pays
            )
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self) -> Report:
        """Raises if the sync cannot begin. Whatever goes wrong after that is in the report."""
        began = time.monotonic()
        with _as_error():
            ends = self._inspect()
            ledger = Ledger(
                Path(self._options.ledgers or self._client.home.folder / "sync"),
                f"{ends.source.host}:{ends.source_top.path}",
                f"{ends.destination.host}:{ends.destination_top.path}",
            )
            on_wait = partial(self._display.note, "Waiting for another sync of these two.")
            with ledger.held(on_wait) as has_waited:
                if has_waited:  # The other sync may have made the destination.
                    ends = self._inspect()
                run = _Run(ends, self._options, self._client, ledger, self._display)
                if run.reattach():
                    run.ends = self._inspect()
                if not run.report.is_detached:
                    self._seen = run.execute()
        if ledger.problem:
            self._display.note(
                f"This sync could not be recorded in {ledger.folder}: "
                f"{ledger.problem}. The next one compares the files again."
            )
        run.report.seconds = time.monotonic() - began
        return run.report

    def watch(self) -> Iterator[Report]:
        """Runs now, and again after each change to the source."""
        while True:
            report = self.run()
            yield report
            self._wait_for_change(float("inf") if report.is_complete else RETRY_EVERY_S)

    def _wait_for_change(self, longest_s: float) -> None:
        deadline = time.monotonic() + longest_s
        with _as_error():
            ends = self._inspect()
        took_s = 0.0
        while time.monotonic() < deadline:
            # The pause grows with the listing's time, so that a large tree keeps no core busy.
            time.sleep(max(WATCH_EVERY_S, 3 * took_s))
            began = time.monotonic()
            ends = ends._replace(source_top=ends.source.top())
            if Surveyor(ends, self._options, self._client.home).list_source().entries != self._seen:
                return
            took_s = time.monotonic() - began


class _Run:
    def __init__(
        self, ends: Ends, options: Options, client: Client, ledger: Ledger, display: Display
    ) -> None:
        if ends.file_name and options.only_copies:  # A single file leaves no old copies to delete.
            options = options._replace(delete=False)
        if ends.file_name and (options.delete or options.patterns):
            raise UsageError(f"{ends.source.shown} is one file, so it takes no filter or --delete.")
        if options.skips_git and not ends.file_name:
            options = options._replace(patterns=[(".[gG][iI][tT]", False), *options.patterns])
        self.ends = ends
        self.report = Report(
            is_dry_run=options.dry_run, file_name=ends.file_name, destination=ends.destination.shown
        )
        self._options = options
        self._client = client
        self._display = display
        self._recorder = Recorder(self.report, ledger, display, options.keep_changed)
        self._suffix = self.report.kept_suffix = new_suffix()
        self._direct: Direct | None = None
        # Between a bucket and a machine, the data need not pass through this computer.
        is_mixed = ends.source.is_bucket != ends.destination.is_bucket
        if is_mixed and ends.source.host and ends.destination.host and not options.relay:
            from gpud.sync.direct import open_direct

            self._direct = open_direct(ends, options, client, self._recorder)
        self.report.route = "direct" if self._direct else "here"

    def reattach(self) -> bool:
        """Waits for any earlier direct transfer. Returns whether that changed the destination."""
        if self._direct and not self._options.dry_run:
            self._direct.reattach()
        return bool(self.report.copied)

    def execute(self) -> dict[str, Entry]:
        """Plans and makes the changes. Returns the source's listing, which --watch needs."""
        ends, options, report = self.ends, self._options, self.report
        sides = (ends.source, ends.destination)
        for side in sides:
            if side.payer:
                self._display.note(f"Requests and downloads at {side.shown} may bill {side.payer}.")
        found = Surveyor(ends, options, self._client.home).survey(self._recorder.ledger)
        plan = Planner(sides, self._recorder.ledger, options, report, self._show_cost).plan(found)
        copied_earlier = report.copied.keys() - {entry.name for entry in plan.copies}
        report.unchanged = max(0, report.unchanged - len(copied_earlier))
        if plan.no_deleting:
            report.error = f"Nothing was deleted: {plan.no_deleting}."
        for note in found.notes:
            self._display.note(note)
        to_delete = [each.name for each in plan.in_the_way + plan.deletions if each.kind != FOLDER]
        self._show_cost(sum(entry.size for entry in plan.copies), ends.source)
        if ends.destination.is_bucket:
            self._show_cost(sum(entry.size for entry in plan.to_keep.values()), ends.destination)
        if options.dry_run:
            report.copied = {entry.name: entry.size for entry in plan.copies}
            report.deleted = to_delete
            report.kept = {name: self._location(name) + self._suffix for name in plan.to_keep}
            return found.as_listed
        if to_delete:
            question = f"Delete {some_names(to_delete)} from {ends.destination.shown}?"
            self._display.confirm(question, "deleting files")
        try:
            self._change(plan, found)
        except Broken as error:
            report.error = f"{error}. Run it again to carry on."
        self._count_cost()
        if options.flush and not (ends.destination.host or report.error):
            self._flush(found)
        return found.as_listed

    def _flush(self, found: Survey) -> None:
        from gpud.sync.flush import flush

        report, entries = self.report, found.source.entries
        left_out = report.failed.keys() | report.conflicts.keys() | report.skipped.keys()
        arrived = [entry for name, entry in entries.items() if name not in left_out]
        failed = flush(self.ends.destination_top.path, arrived)
        report.failed.update(failed)
        # A file whose flush failed is deleted, or its cached data would pass any later check.
        self.ends.destination.end.delete([entries[n] for n in failed if n in report.copied])
        for name in failed:
            report.copied.pop(name, None)

    def _show_cost(self, size: int, leaving: Side) -> None:
        if size >= cost.SHOWN_FROM_BYTES and (charge := self._charge(size, leaving)):
            self.report.cost = round((self.report.cost or 0) + charge.dollars, 2)
            self._display.note(
                f"Moving {size / 1e9:,.0f} GB costs about ${charge.dollars:,.2f} {charge.reason}."
            )
            if charge.dollars >= cost.ASKED_FROM_DOLLARS and not self._options.dry_run:
                self._display.confirm("Go ahead?", "spending money")

    def _count_cost(self) -> None:
        """Adds the transfer's fee to the spending of the machine at either end."""
        size, machine = sum(self.report.copied.values()), self.ends.source.host
        machine = machine or self.ends.destination.host
        if machine and size >= cost.COUNTED_FROM_BYTES and not self.report.is_detached:
            # A fee that cannot be counted does not fail the sync.
            with suppress(GpudError, Broken, Problem):
                if charge := self._charge(size, self.ends.source):
                    self._client.count_transfer(machine, charge.dollars)

    def _charge(self, size: int, leaving: Side) -> cost.Charge | None:
        is_direct = self._direct and leaving is self.ends.source
        target = cost.site_of(self.ends.destination, self._client) if is_direct else None
        return cost.charge(size, cost.site_of(leaving, self._client), target)

    def _change(self, plan: Plan, found: Survey) -> None:
        destination, recorder, report = self.ends.destination, self._recorder, self.report
        is_whole = not (found.is_filtered or found.destination.unreadable)
        if is_whole and plan.as_in_ledger < recorder.ledger.size:
            recorder.ledger.keep_only(found.destination.entries)
        for entry, present in plan.matches:
            recorder.ledger.record(entry.name, entry.stamp, present.stamp)
        self._clear_leftovers(plan, found)
        self._delete(self._set_aside(plan.in_the_way, plan))
        is_new = self.ends.destination_top.entry is None and not self.ends.file_name
        if plan.folders or is_new:
            outcomes = destination.make_folders(plan.folders)
            for entry, made in zip(plan.folders, outcomes, strict=True):
                if made is not None:
                    recorder.on_problem(entry, made)
        stamps = destination.end.set_attributes(plan.attributes)
        for entry, stamp in zip(plan.attributes, stamps, strict=True):
            if isinstance(stamp, Problem):
                recorder.on_problem(entry, stamp)
            else:
                recorder.ledger.record(entry.name, entry.stamp, stamp)
        self._copy(self._set_aside(plan.copies, plan))
        if report.is_detached:
            return
        if report.failed and plan.deletions:
            more = " more" * bool(report.deleted)  # What stood in a copy's way has gone already.
            report.error = f"Nothing{more} was deleted, as not every file was copied."
        else:
            self._delete(self._set_aside(plan.deletions, plan))

    def _set_aside(self, entries: list[Entry], plan: Plan) -> list[Entry]:
        """Keeps the versions that these entries would destroy. Returns those that may proceed."""
        to_keep = [plan.to_keep[entry.name] for entry in entries if entry.name in plan.to_keep]
        if not to_keep:
            return entries
        destination, report = self.ends.destination, self.report
        # This is said now, as a sync that is interrupted makes no report.
        self._display.note(
            f"Files at {destination.shown} that may exist nowhere else are kept, "
            f"in names ending in {self._suffix}."
        )
        outcomes = destination.end.set_aside(to_keep, self._suffix)
        for entry, kept in zip(to_keep, outcomes, strict=True):
            if isinstance(kept, Problem):
                report.failed[entry.name] = f"the version there could not be kept: {kept}"
            else:
                # A single file's location may have no slash, as in lab:name.
                where = self._location(entry.name)
                folder = where[: (where.rfind("/") + 1 or where.find(":") + 1)]
                report.kept[entry.name] = folder + kept
        return [entry for entry in entries if entry.name not in report.failed]

    def _location(self, name: str) -> str:
        shown = self.ends.destination.shown
        return f"{shown.removesuffix('/')}/{name}" if name else shown

    def _copy(self, entries: list[Entry]) -> None:
        if not entries:
            return
        if self._direct:
            self._direct.copy(entries)
            return
        recorder, source, destination = self._recorder, self.ends.source, self.ends.destination
        if source.host and not destination.host:
            ReceivedLinks(self._client.home).add(entries)
        self._display.begin(len(entries), sum(entry.size for entry in entries))
        callbacks = recorder.on_file, recorder.on_bytes, recorder.on_content
        copier = Copier(source.end, destination.end, self._options.bytes_per_s, *callbacks)
        copier.copy([entry for entry in entries if entry.kind == FILE])
        # Links go last, so that no file can be written through one.
        copier.copy([entry for entry in entries if entry.kind == LINK])

    def _clear_leftovers(self, plan: Plan, found: Survey) -> None:
        """Deletes the temporary files of earlier syncs, except those that a copy can resume from.

        Those of names that the source lacks may be another sync's, and go only with --delete.
        """
        if not (leftovers := found.destination.leftovers):
            return
        partials = [Partial(entry.name, entry.stamp) for entry in plan.copies if entry.size > CHUNK]
        needed = {name for each in partials for name in (each.data, each.log)}
        ours = set(map(owner_mark, found.source.entries))
        may_delete = self._options.delete and not plan.no_deleting
        unwanted = [n for n in leftovers if n not in needed and (may_delete or owner_of(n) in ours)]
        self.ends.destination.end.delete([Entry(name, FILE, 0, 0, None, "") for name in unwanted])

    def _delete(self, entries: Sequence[Entry]) -> None:
        for entry, outcome in zip(entries, self.ends.destination.end.delete(entries), strict=True):
            if isinstance(outcome, Problem):
                self._recorder.on_problem(entry, outcome)
            elif entry.kind != FOLDER:
                self._recorder.ledger.forget(entry.name)
                self.report.deleted.append(entry.name)


@contextmanager
def _as_error() -> Iterator[None]:
    try:
        yield
    except (Broken, Problem, OSError) as error:
        raise GpudError(f"{error}.") from None
