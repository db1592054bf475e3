"""What a sync was asked to do, and what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpud.util.wording import printable

_FAILURES_SHOWN = 3


class Options(NamedTuple):
    delete: bool = False
    only_copies: bool = False  # With this, `delete` removes only what an earlier sync put there.
    dry_run: bool = False
    checksum: bool = False
    keep_changed: bool = False
    # The filters are in the order typed, with True for an --include.
    patterns: Sequence[tuple[str, bool]] = ()
    only: Sequence[str] = ()  # If any names are given, no other file is copied.
    skips_git: bool = False  # A VM could plant a hook in a .git, which git here would run.
    ignore_files: bool | None = None  # With None, ignore files apply if the source is a project.
    # With None, links are followed between two hosts, up to a size.
    follow_links: bool | None = None
    links_within: str | None = None  # No link is followed out of the folder at this real path.
    bytes_per_s: float | None = None
    relay: bool = False
    detach: bool = False
    vm_identity: bool = False
    requester_pays: bool = False
    flush: bool = False  # With this, a copy to this computer ends with an fsync.
    # This folder replaces the usual one, for ends that are synced only briefly.
    ledgers: str | None = None


@dataclass(kw_only=True)
class Report:
    """The result of a sync, which several threads fill in. Names are relative to the two ends."""

    is_dry_run: bool = False  # The other fields then tell what would be done.
    file_name: str = ""  # This is empty unless the source is a single file.
    destination: str = ""
    copied: dict[str, int] = field(default_factory=dict)  # each file's size
    deleted: list[str] = field(default_factory=list)
    unchanged: int = 0
    ignored: list[str] = field(default_factory=list)  # left out by a project's rules
    skipped: dict[str, str] = field(default_factory=dict)  # why each other name is left out
    specials: list[str] = field(default_factory=list)  # the skipped devices, sockets and pipes
    outside_links: dict[str, str] = field(default_factory=dict)  # each dangling link's target
    conflicts: dict[str, str] = field(default_factory=dict)  # why --keep-changed left each file
    clashes: list[str] = field(default_factory=list)  # a file at one end, a folder at the other
    kept: dict[str, str] = field(default_factory=dict)  # where each replaced version now is
    kept_suffix: str = ""
    failed: dict[str, str] = field(default_factory=dict)
    error: str | None = None  # why the sync ended early or deleted nothing
    resumed_bytes: int = 0
    route: str = "here"  # or "direct", between a bucket and a machine
    cost: float | None = None
    is_detached: bool = False
    seconds: float = 0.0

    def path(self, name: str) -> str:
        """Returns a name for display, as a single file or the top folder has an empty one."""
        return name or self.file_name or "./"

    @property
    def missed(self) -> list[str]:
        """The skipped names that may hold data."""
        return sorted(self.skipped.keys() - self.specials)

    @property
    def is_complete(self) -> bool:
        return not (self.failed or self.error or self.is_detached)

    @property
    def problem(self) -> str | None:
        """One line with the first files that failed, their causes, and why the sync ended early."""
        sentences = []
        if failed := sorted(self.failed.items()):
            told = [f"{self.path(n)}: {why.rstrip('.')}" for n, why in failed[:_FAILURES_SHOWN]]
            if more := len(failed) - len(told):
                told.append(f"and {more:,} more")
            sentences.append(f"Could not copy {'; '.join(told)}.")
        if self.error:
            sentences.append(self.error)
        return shown_name(" ".join(sentences)) or None


def shown_name(name: str) -> str:
    return printable(name.encode(errors="backslashreplace").decode())
