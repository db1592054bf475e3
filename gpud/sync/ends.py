"""Opens the source and the destination that the user named, and checks that they fit."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gpud.client import Client
from gpud.errors import GpudError, UsageError
from gpud.home import Home
from gpud.sync.folder import FolderSide
from gpud.sync.places import BucketPlace, MachinePlace, Place, parse_place, shown
from gpud.sync.side import Side
from gpud.vm.sync.entries import FILE, FOLDER
from gpud.vm.sync.threads import in_parallel
from gpud.vm.sync.tree import Top

if TYPE_CHECKING:
    from gpud.sync.channels import Channels


class Ends(NamedTuple):
    source: Side
    destination: Side
    source_top: Top
    destination_top: Top
    file_name: str  # This is empty unless the source is a single file.


def open_ends(
    source: str, destination: str, client: Client, cleanup: ExitStack, requester_pays: bool
) -> Callable[[], Ends]:
    """Connects once, and returns a function that checks what is now at the two paths."""
    connected: dict[str, Channels] = {}

    def open_end(place: Place, text: str) -> Side:
        if not isinstance(place, MachinePlace):
            return _open_folder_or_bucket(place, text, client.home, requester_pays)
        access = client.access(place.machine)
        from gpud.sync.channels import Channels
        from gpud.sync.machine import RemoteTree

        if place.machine not in connected:
            connected[place.machine] = Channels(place.machine, access)
            cleanup.callback(connected[place.machine].close)
        return FolderSide(place.path, place.machine, partial(RemoteTree, connected[place.machine]))

    ours, theirs = parse_place(source), parse_place(destination)
    sides = open_end(ours, source), open_end(theirs, destination)
    return partial(_inspect, *sides, ours.path, theirs.path)


def check_without_machines(
    source: str, destination: str, client: Client, requester_pays: bool
) -> None:
    """Raises any error that a sync would raise about an end that is not on a machine."""
    for text in (source, destination):
        if not isinstance(place := parse_place(text), MachinePlace):
            side = _open_folder_or_bucket(place, text, client.home, requester_pays)
            if side.top().entry is None and text == source:
                raise _nothing_at(side)


def _open_folder_or_bucket(place: Place, text: str, home: Home, requester_pays: bool) -> Side:
    if not isinstance(place, BucketPlace):
        return FolderSide(place.path)
    from gpud.sync.buckets.bucket import BucketSide
    from gpud.sync.buckets.registry import open_service
    from gpud.sync.buckets.uploads import Uploads

    service = open_service(place, requester_pays)
    uploads = Uploads(service, home.folder / "sync" / "uploads")
    return BucketSide(service, place.path, shown(text), uploads)


def _inspect(source: Side, destination: Side, source_path: str, destination_path: str) -> Ends:
    ours, theirs = in_parallel(lambda side: side.top(), (source, destination), 2)
    if ours.entry is None:
        raise _nothing_at(source)
    if ours.entry.kind not in (FILE, FOLDER):
        raise UsageError(f"{source.shown} is neither a file nor a folder.")
    file_name = os.path.basename(source_path.rstrip("/")) if ours.entry.kind == FILE else ""
    if ours.entry.kind == FILE and file_name in ("", ".", "..", "~"):
        raise GpudError(f"{source.shown} should be a folder, but is a file.")
    is_folder = theirs.entry.kind == FOLDER if theirs.entry else destination_path.endswith("/")
    if file_name and is_folder:
        _refuse_link(destination, theirs)
        destination = destination.below(file_name)
        theirs = destination.top()
    _refuse_link(destination, theirs)
    if theirs.entry and theirs.entry.kind != ours.entry.kind:
        raise UsageError(
            f"{source.shown} is a {ours.entry.kind}, but {destination.shown} is a "
            f"{theirs.entry.kind}. Choose another destination."
        )
    outer, inner = sorted(f"{top.path.removesuffix('/')}/" for top in (ours, theirs))
    if source.host == destination.host and inner.startswith(outer):
        raise UsageError(
            f"{source.shown} and {destination.shown} are the same, or one is inside the other."
        )
    return Ends(source, destination, ours, theirs, file_name)


def _refuse_link(destination: Side, top: Top) -> None:
    """Allows only a link to a folder. A write through `latest.pt` would overwrite `epoch9.pt`."""
    if top.is_link and not (top.entry and top.entry.kind == FOLDER):
        missing = "" if top.entry else ", which is not there"
        raise UsageError(
            f"{destination.shown} is a link to {top.path}{missing}. "
            "Remove the link, or name that path to write there."
        )


def _nothing_at(source: Side) -> GpudError:
    return GpudError(f"There is nothing at {source.shown}.")
