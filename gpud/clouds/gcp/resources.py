"""Everything that carries an owner's tags, and its deletion."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from gpud.clouds.errors import NotFound
from gpud.clouds.gcp import wire
from gpud.clouds.gcp.api import Api, if_whole
from gpud.clouds.gcp.instances import Instances
from gpud.clouds.gcp.labels import write_memo
from gpud.clouds.gcp.naming import REGION_KEY, owned_by, zonal_path
from gpud.clouds.gcp.network import labels_of
from gpud.clouds.interface import Resource, ResourceKind
from gpud.clouds.tags import OWNER_KEY, Tags, memo_in

_Found = tuple[ResourceKind, str, Mapping[str, str], int | None]  # with its id, labels and size
_IMAGES: tuple[ResourceKind, ...] = ("snapshot", "image")  # in the order in which they are made


def list_resources(api: Api, region: str, owner: str) -> list[Resource]:
    labelled, unreachable = _labelled(api, region, owned_by(owner))
    found = _resources([*labelled, *_rules(api, region)], region)
    return if_whole([each for each in found if each.tags.owner == owner], unreachable)


class Recovery:
    def __init__(self, api: Api) -> None:
        self._api = api

    def write_memo(self, resource: Resource, memo: str) -> None:
        write_memo(self._api, path_of(resource), resource.tags.owner, memo)

    def owners(self, region: str) -> list[str]:
        labelled, unreachable = _labelled(self._api, region, f"labels.{OWNER_KEY}:*")
        return if_whole(
            sorted({each.tags.owner for each in _resources(labelled, region)}), unreachable
        )


def _resources(found: Iterable[_Found], region: str) -> list[Resource]:
    return [
        Resource(kind=kind, id=key, region=region, tags=tags, size_gb=size, memo=memo_in(labels))
        for kind, key, labels, size in found
        if (tags := Tags.from_labels(labels))
    ]


def _labelled(api: Api, region: str, wanted: str) -> tuple[list[_Found], frozenset[str]]:
    """Returns the resources that match a filter, and the zones that could not be listed."""
    vms = api.by_zone("instances", region, filter=wanted)
    disks = api.by_zone("disks", region, filter=wanted)
    found: list[_Found] = []
    for zone, scope in (*vms.scopes, *disks.scopes):
        found += [("instance", f"{zone}/{vm.name}", vm.labels, None) for vm in scope.instances]
        found += [("disk", f"{zone}/{d.name}", d.labels, d.size_gb) for d in scope.disks]
    for kind in _IMAGES:
        for each in api.items(f"global/{kind}s", wire.Stored, filter=wanted):
            if each.labels.get(REGION_KEY) == region:
                found.append((kind, wire.path_of(each.self_link), each.labels, each.disk_size_gb))
    return found, vms.unreachable | disks.unreachable


def _rules(api: Api, region: str) -> Iterator[_Found]:
    for rule in api.items("global/firewalls", wire.Firewall, filter='name eq "gpud-.*"'):
        if (labels := labels_of(rule)).get(REGION_KEY) == region:
            yield "firewall", rule.name, labels, None


def path_of(resource: Resource) -> str:
    if resource.kind in ("instance", "disk"):
        return zonal_path(f"{resource.kind}s", resource.id)
    return f"global/{resource.kind}s/{wire.last_part(resource.id)}"


def delete(api: Api, instances: Instances, resource: Resource) -> None:
    with suppress(NotFound):
        if resource.kind == "instance":
            instances.delete(resource.id)
        else:
            api.change("delete", path_of(resource))
