"""The lines in which a guard tells which files exist only on its machine."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from gpud.remote.messages import Text

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]

InventoryWish = Literal[
    "begin",  # The machine has been set up, so whatever changes from now on is the user's.
    "expect",  # gpud is about to copy to `paths`.
    "close",  # Those copies are over.
    "list",
    "gather",  # This lists, and puts a copy of the files in one folder if they are small.
    "check_job",  # This asks whether anyone but the job may have written to the job's folder.
    "settle",  # All that had changed by `until_ns` is safe elsewhere, and is deleted from `paths`.
]


class Files(Struct, frozen=True):
    """Files that exist only on a machine. A path is from the home, unless it is absolute."""

    count: Count = 0
    bytes: Count = 0
    largest: Annotated[tuple[tuple[Text, Count], ...], Meta(max_length=5)] = ()
    places: Annotated[tuple[Text, ...], Meta(max_length=20)] = ()  # These hold the most.
    place_count: Count = 0


class AskInventory(Struct, frozen=True, kw_only=True, tag="ask_inventory"):
    """Safe to repeat."""

    id: int = 0
    wish: InventoryWish
    machine: str  # its id
    paths: tuple[str, ...] = ()  # These are from the home, and a listing leaves them out.
    job: str = ""  # its key
    discards: bool = False  # whether to leave out what that job wrote in its own folder
    until_ns: int = 0


class Inventory(Struct, frozen=True, kw_only=True, tag="inventory"):
    id: int
    problem: Text | None = None
    files: Files | None = None
    taken_ns: Count = 0  # by the machine's clock, as the listing began
    gathered: Text | None = None  # the folder
    was_visited: bool = False  # Someone else may have written to the job's folder.
