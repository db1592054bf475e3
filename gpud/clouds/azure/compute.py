"""Calls to Microsoft.Compute, all through the SDK, which knows each resource type's API version.

Requests are the SDK's models. Replies are handed on as `Record`s, like those of other providers.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from gpud.clouds.azure.connection import Connection, Headers, Record, required
from gpud.clouds.errors import NotFound, OutcomeUnknown

if TYPE_CHECKING:
    from azure.mgmt.compute import ComputeManagementClient

Listing = Callable[["ComputeManagementClient"], Callable[..., Iterable[object]]]
Verb = Literal["create_or_update", "deallocate", "delete", "run_command", "start", "update"]

_OPERATIONS = {
    "disks": "disks",
    "extensions": "virtual_machine_extensions",
    "images": "images",
    "snapshots": "snapshots",
    "virtualmachines": "virtual_machines",
}


def names_in(resource_id: str) -> tuple[str, ...]:
    """Returns the names of the resource's group, of any parents and of itself, as the SDK wants."""
    parts = resource_id.split("/")
    return parts[4], *parts[8::2]


def type_of(resource_id: str) -> str:
    return resource_id.lower().split("/")[-2]


def _operations(client: object, resource_id: str) -> Any:
    return getattr(client, _OPERATIONS[type_of(resource_id)])


def get(connection: Connection, resource_id: str) -> Record:
    """Reads a VM, a disk, a snapshot or a managed image."""
    with connection.compute() as client:
        record = as_record(_operations(client, resource_id).get(*names_in(resource_id)))
    required(record, "properties")
    return record


def find(connection: Connection, resource_id: str) -> Record | None:
    with suppress(NotFound):
        return get(connection, resource_id)
    return None


def listed(
    connection: Connection,
    method: Listing,
    *arguments: str,
    only: Callable[[Record], bool] | None = None,
    **options: str | None,
) -> list[Record]:
    """Reads every page of one of the SDK's listings, and keeps what `only` accepts."""

    def sift(reply: Any) -> None:
        # The SDK takes a page with no list for an empty one, and makes a model of every record,
        # which for a region's sizes costs half a second. It reads the same parsed page as this.
        if reply.http_response.status_code == 200:
            records = required(reply.http_response.json(), "value")
            records[:] = filter(only, records)

    with connection.compute() as client:
        pages = method(client)(*arguments, raw_response_hook=sift, **options)
        return [each for each in map(as_record, pages) if only is None or only(each)]


def vms(connection: Connection, status_only: str | None = None) -> list[Record]:
    """Lists the whole subscription's VMs, so that changing `resource_group` loses no machine."""
    return listed(connection, lambda sdk: sdk.virtual_machines.list_all, status_only=status_only)


def begin(connection: Connection, verb: Verb, resource_id: str, *body: Any, **more: Any) -> Headers:
    """Calls the SDK's `begin_<verb>` on a resource, without its poller, which no deadline stops."""
    headers: list[Headers] = []
    with connection.compute() as client:
        getattr(_operations(client, resource_id), f"begin_{verb}")(
            *names_in(resource_id),
            *body,
            polling=False,
            raw_response_hook=lambda reply: headers.append(reply.http_response.headers),
            **more,
        )
    return headers[0]


def as_record(model: Any) -> Record:
    """Converts an SDK model to a dict. The SDK passes on a reply that it cannot parse unchanged."""
    if not hasattr(model, "as_dict"):
        raise OutcomeUnknown("Azure gave a reply that its SDK cannot read.")
    record: Record = model.as_dict()
    return record
