"""Azure copies one disk's snapshots between regions singly, and in the order they were taken."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from gpud.clouds.azure import compute
from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.azure.records import dig, id_in, region_of
from gpud.clouds.errors import Invalid

_STILL_WANTED_S = 300
_FIGURE_COMES_WITHIN_S = 3600


class CopyOrder:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._waiting: dict[tuple[str, str], float] = {}  # when last asked, by original and region

    @contextmanager
    def turn(self, original: Record, region: str) -> Iterator[bool]:
        """Yields whether the snapshot's copy may begin now, or raises `Invalid` if never."""
        with self._lock:
            listed = compute.listed(self._connection, lambda sdk: sdk.snapshots.list)
            now = time.monotonic()
            self._waiting.pop((id_in(original), region), None)
            of_disk = {id_in(each): each for each in listed if _disk(each) == _disk(original)}
            copies = [each for each in listed if _source(each) in of_disk and _is_copy(each)]
            for each in copies:
                later = of_disk[_source(each)]
                if region_of(each) == region and _taken(later) > _taken(original):
                    raise Invalid(
                        "Azure copies a disk's snapshots only in the order they were taken, and a "
                        f"later one is in {region} already. Use that image, or start a machine "
                        f"from this one in {region_of(original)} and save it again."
                    )
            must_wait = any(map(_is_under_way, copies)) or any(
                now - self._waiting[key, region] < _STILL_WANTED_S
                for key, each in of_disk.items()
                if _taken(each) < _taken(original) and (key, region) in self._waiting
            )
            if must_wait:
                self._waiting[id_in(original), region] = now
            yield not must_wait


def _source(snapshot: Record) -> str:
    return str(dig(snapshot, "properties", "creationData", "sourceResourceId") or "").lower()


def _disk(snapshot: Record) -> str:
    return str(dig(snapshot, "properties", "incrementalSnapshotFamilyId") or _source(snapshot))


def _taken(snapshot: Record) -> str:
    """Azure writes these times in one zone and width, so they sort as text."""
    return str(dig(snapshot, "properties", "timeCreated") or "")


def _is_copy(snapshot: Record) -> bool:
    return bool(dig(snapshot, "properties", "creationData", "createOption") == "CopyStart")


def is_complete(snapshot: Record) -> bool:
    """Says whether a snapshot holds all its data.

    In its first seconds a copy shows as Succeeded while it is empty and has no `completionPercent`
    yet.
    """
    held = snapshot["properties"]
    if held.get("provisioningState") != "Succeeded" or held.get("snapshotAccessState") == "Pending":
        return False
    if (percent := held.get("completionPercent")) is not None:
        return bool(percent >= 100)
    taken = _taken(snapshot)
    age_s = time.time() - datetime.fromisoformat(taken).timestamp() if taken else 0
    return not _is_copy(snapshot) or age_s > _FIGURE_COMES_WITHIN_S


def _is_under_way(copy: Record) -> bool:
    held = copy["properties"]
    has_failed = held.get("provisioningState") == "Failed" or held.get("copyCompletionError")
    return not (has_failed or is_complete(copy))
