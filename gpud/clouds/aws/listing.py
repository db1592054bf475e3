"""Calls EC2's Describe operations, and follows all their pages."""

from collections.abc import Collection, Iterator
from typing import Any

from gpud.clouds.aws.connection import EC2Client
from gpud.clouds.aws.tagging import owned_by, tags_of, where
from gpud.clouds.tags import Tags
from pricing.aws import MOST_FILTER_VALUES, batches

Record = dict[str, Any]
Owned = tuple[Record, Tags]

_PAGE_SIZE = 100  # the most that every listing takes
_CALLS: dict[str, tuple[Any, str, dict[str, object]]] = {
    "request": ("describe_spot_instance_requests", "SpotInstanceRequests", {}),
    "instance": ("describe_instances", "Reservations", {}),
    "image": ("describe_images", "Images", {"Owners": ["self"], "IncludeDisabled": True}),
    "snapshot": ("describe_snapshots", "Snapshots", {"OwnerIds": ["self"]}),
    "disk": ("describe_volumes", "Volumes", {}),
    "interface": ("describe_network_interfaces", "NetworkInterfaces", {}),
    "firewall": ("describe_security_groups", "SecurityGroups", {}),
    "subnet": ("describe_subnets", "Subnets", {}),
    "route table": ("describe_route_tables", "RouteTables", {}),
    "type": ("describe_instance_types", "InstanceTypes", {}),
}


def describe(ec2: EC2Client, kind: str, filters: object) -> list[Record]:
    return list(stream(ec2, kind, filters))


def owned(ec2: EC2Client, kind: str, owner: str) -> list[Owned]:
    return [(each, tags) for each in stream(ec2, kind, owned_by(owner)) if (tags := tags_of(each))]


def stream(ec2: EC2Client, kind: str, filters: object) -> Iterator[Record]:
    """Yields the records, with only one page in memory at a time."""
    call, field, options = _CALLS[kind]
    pages = ec2.get_paginator(call).paginate(
        Filters=filters, PaginationConfig={"PageSize": _PAGE_SIZE}, **options
    )
    for page in pages:
        # EC2 sends even an empty list, so a reply without one must not pass for "nothing exists".
        for record in page[field]:
            yield from record["Instances"] if kind == "instance" else [record]


def describe_any_of(ec2: EC2Client, kind: str, name: str, values: Collection[str]) -> list[Record]:
    """Lists the records that match any of the values. With no values, it makes no call."""
    return [
        record
        for batch in batches(values, MOST_FILTER_VALUES)
        for record in describe(ec2, kind, where(name, *batch))
    ]
