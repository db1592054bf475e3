"""Changes tags through each resource's own update, which needs no extra right but replaces all."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from gpud.clouds.azure import compute
from gpud.clouds.azure.connection import VERDICT_WAIT_S, Connection, Record
from gpud.clouds.azure.records import dig, disk_id_of, inherited_from, labels_of, tags_of
from gpud.clouds.errors import NotFound, Throttled
from gpud.clouds.interface import Resource
from gpud.clouds.tags import OWNER_KEY, Labels, memo_in, with_memo

_SETTLED = ("Succeeded", "Failed", "Canceled", None)


def update(connection: Connection, record: Record, changes: Mapping[str, object]) -> None:
    """Applies an update and waits for it.

    It raises `Throttled` while another operation is under way, which a newer one could cut short.
    """
    if dig(record, "properties", "provisioningState") not in _SETTLED:
        raise Throttled(f"Azure is still working on {record['name']}.")
    headers = compute.begin(connection, "update", record["id"], changes)
    connection.rest.wait(headers, time.monotonic() + VERDICT_WAIT_S / 2)


def retag(connection: Connection, resource_id: str, change: Callable[[Labels], Labels]) -> None:
    record = compute.get(connection, resource_id)
    if (labels := change(labels_of(record))) != labels_of(record):
        update(connection, record, {"tags": labels})


def tag_disk(connection: Connection, vm: Record) -> None:
    """Tags a VM's disk afterwards, as the request for a VM has no field for its disk's tags."""
    disk_id = disk_id_of(vm)
    if not (disk_id and tags_of(vm)):
        return
    with suppress(NotFound):
        disk = compute.get(connection, disk_id)
        if tags_of(disk) is None:
            compute.begin(connection, "update", disk_id, {"tags": labels_of(disk) | _for_disk(vm)})


def write_memo(connection: Connection, resource: Resource, memo: str) -> None:
    record = compute.get(connection, resource.id)
    labels = labels_of(record)
    if tags_of(record) is None and (vm_id := record.get("managedBy")):  # it is not tagged yet
        labels |= _for_disk(compute.get(connection, vm_id))
    if labels.get(OWNER_KEY) != resource.tags.owner:
        raise NotFound(f"{record['name']} no longer has gpud's tags.")
    if (labels := with_memo(labels, memo)) != labels_of(record):
        update(connection, record, {"tags": labels})


def _for_disk(vm: Record) -> Labels:
    if (tags := tags_of(vm)) is None:
        return {}
    return with_memo(tags.to_labels(), memo_in(labels_of(vm))) | inherited_from(vm)
