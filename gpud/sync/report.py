"""What a sync was asked to do, and what came of it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Options(NamedTuple):
    delete: bool = False
    only_copies: bool = False  # whether to delete only what an earlier sync has put there
    dry_run: bool = False
    checksum: bool = False
    keep_changed: bool = False
    patterns: Sequence[tuple[str, bool]] = ()  # in the order typed; True for an --include
    ignore_files: bool | None = None  # None: if the source is a project
    follow_links: bool | None = None  # None: between two hosts, and up to a size
    links_within: str | None = None  # the real path of a folder, beyond which none is followed
    bytes_per_s: float | None = None
    relay: bool = False
    detach: bool = False
    vm_identity: bool = False
    requester_pays: bool = False
    flush: bool = False  # whether a destination on this computer must be on its disk at the end
    ledgers: str | None = None  # a folder, for two ends that will not be synced again


class Report:
    """Names are relative to the two ends. Filled in from several threads."""

    def __init__(self, is_dry_run: bool, file_name: str, destination: str) -> None:
        self.destination = destination
        self.is_dry_run = is_dry_run
        self.file_name = file_name  # of a source that is a single file, whose entry has no name
        self.seconds = 0.0
        self.copied: dict[str, int] = {}  # with their sizes; in a dry run, what would be
        self.deleted: list[str] = []
        self.unchanged = 0
        self.ignored: list[str] = []
        self.skipped: dict[str, str] = {}  # what is left out for another reason, and why
        self.outside_links: dict[str, str] = {}  # copied as links, with where they lead
        self.conflicts: dict[str, str] = {}
        self.kept: dict[str, str] = {}  # where the version edited at the destination now is
        self.kept_suffix = ""
        self.failed: dict[str, str] = {}
        self.resumed_bytes = 0
        self.route = "here"  # or "direct", between a bucket and a machine
        self.cost: float | None = None
        self.is_detached = False
        self.error: str | None = None  # why it ended early

    def path(self, name: str) -> str:
        """The top itself has an empty name."""
        return name or self.file_name or "./"

    @property
    def is_complete(self) -> bool:
        return not (self.failed or self.error or self.is_detached)


class Audience(Protocol):
    """Whoever watches a sync. `advance` is called from several threads."""

    def note(self, text: str) -> None: ...

    def confirm(self, question: str, action: str) -> None:
        """Raises unless the answer is yes."""

    def begin(self, files: int, size: int) -> None: ...

    def advance(self, files: int, size: int, is_resumed: bool = False) -> None: ...
