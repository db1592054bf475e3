"""The messages in which a guard lists the files that exist only on its machine."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from gpud.remote.messages import Text

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]

InventoryAction = Literal[
    "begin",  # The machine has been set up, so whatever changes from now on is the user's.
    "expect",  # gpud is about to copy to `paths`.
    "close",  # Those copies are over.
    "list",
    "gather",  # This lists, and puts a copy of the files in one folder if they are small.
    "check_job",  # This asks whether anyone but the job may have written to the job's folder.
    "settle",  # What was gathered at `until_ns` is safe elsewhere, and is deleted from `paths`.
]


class Files(Struct, frozen=True):
    """Files that exist only on a machine. A path is from the home, unless it is absolute."""

    count: Count = 0
    bytes: Count = 0
    largest: Annotated[tuple[tuple[Text, Count], ...], Meta(max_length=5)] = ()
    # These folders and files hold the most bytes.
    places: Annotated[tuple[Text, ...], Meta(max_length=20)] = ()
    place_count: Count = 0


class AskInventory(Struct, frozen=True, kw_only=True, tag="ask_inventory"):
    """A request about a machine's new files. It is safe to repeat."""

    id: int = 0
    action: InventoryAction
    machine: str  # This is the machine's id.
    paths: tuple[str, ...] = ()  # These are from the home, and a listing leaves them out.
    job: str = ""  # This is the job's key.
    discards: bool = False  # If set, a listing leaves out what the job wrote in its own folder.
    until_ns: int = 0


class Inventory(Struct, frozen=True, kw_only=True, tag="inventory"):
    id: int
    problem: Text | None = None
    files: Files | None = None
    taken_ns: Count = 0  # The machine's clock read this as the listing began.
    gathered: Text | None = None  # This folder holds a copy of the files, ready to fetch.
    was_visited: bool = False  # Someone else may have written to the job's folder.
