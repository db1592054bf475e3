"""Everything that carries an owner's tags, and its deletion."""

from contextlib import suppress

from gpud.clouds.errors import NotFound
from gpud.clouds.gcp import wire
from gpud.clouds.gcp.api import Api, if_whole
from gpud.clouds.gcp.instances import Instances
from gpud.clouds.gcp.labels import relabel
from gpud.clouds.gcp.naming import REGION_KEY, owned_by, zonal_path
from gpud.clouds.gcp.network import labels_of
from gpud.clouds.interface import Resource, ResourceKind
from gpud.clouds.tags import OWNER_KEY, Labels, Tags, memo_in, owner_in, with_memo

_Found = tuple[ResourceKind, str, Labels, int | None]  # with its id, labels and size
_IMAGES: tuple[ResourceKind, ...] = ("snapshot", "image")  # in the order in which they are made


class Resources:
    def __init__(self, api: Api, instances: Instances) -> None:
        self._api = api
        self._instances = instances

    def listed(self, region: str, owner: str) -> list[Resource]:
        labelled, unreachable = self._labelled(region, owned_by(owner))
        for rule in self._api.items("global/firewalls", wire.Firewall, filter='name eq "gpud-.*"'):
            if (labels := labels_of(rule)).get(REGION_KEY) == region:
                labelled.append(("firewall", rule.name, labels, None))
        found = [
            Resource(kind=kind, id=key, region=region, tags=tags, size_gb=gb, memo=memo_in(labels))
            for kind, key, labels, gb in labelled
            if (tags := Tags.from_labels(labels)) and tags.owner == owner
        ]
        return if_whole(found, unreachable)

    def owners(self, region: str) -> list[str]:
        labelled, unreachable = self._labelled(region, f"labels.{OWNER_KEY}:*")
        owners = {owner_in(labels) for _, _, labels, _ in labelled}
        return if_whole(sorted(each for each in owners if each is not None), unreachable)

    def write_memo(self, resource: Resource, memo: str) -> None:
        def change(labels: Labels) -> Labels:
            if labels.get(OWNER_KEY) != resource.tags.owner:
                raise NotFound(f"{wire.last_part(resource.id)} no longer has gpud's labels.")
            return with_memo(labels, memo)

        relabel(self._api, _path_of(resource), change)

    def delete(self, resource: Resource) -> None:
        with suppress(NotFound):
            if resource.kind == "instance":
                self._instances.delete(resource.id)
            else:
                self._api.change("delete", _path_of(resource))

    def _labelled(self, region: str, wanted: str) -> tuple[list[_Found], frozenset[str]]:
        """Returns the resources that match a filter, and the zones that could not be listed."""
        vms = self._api.by_zone("instances", region, filter=wanted)
        disks = self._api.by_zone("disks", region, filter=wanted)
        found: list[_Found] = []
        for zone, scope in (*vms.scopes, *disks.scopes):
            found += [("instance", f"{zone}/{vm.name}", vm.labels, None) for vm in scope.instances]
            found += [("disk", f"{zone}/{d.name}", d.labels, d.size_gb) for d in scope.disks]
        for kind in _IMAGES:
            for each in self._api.items(f"global/{kind}s", wire.Stored, filter=wanted):
                if each.labels.get(REGION_KEY) == region:
                    path = wire.path_of(each.self_link)
                    found.append((kind, path, each.labels, each.disk_size_gb))
        return found, vms.unreachable | disks.unreachable


def _path_of(resource: Resource) -> str:
    if resource.kind in ("instance", "disk"):
        return zonal_path(f"{resource.kind}s", resource.id)
    return f"global/{resource.kind}s/{wire.last_part(resource.id)}"
