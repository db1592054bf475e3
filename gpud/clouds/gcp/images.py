"""Finding images and making them. They are global, so there is nothing to copy."""

import re
import uuid
from collections.abc import Mapping
from contextlib import suppress

from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.gcp import wire
from gpud.clouds.gcp.api import PROJECT_ID, Api
from gpud.clouds.gcp.failures import AlreadyExists
from gpud.clouds.gcp.labels import login_in, login_label
from gpud.clouds.gcp.naming import NAME, REGION_KEY, name_for, zonal_path
from gpud.clouds.interface import Image
from gpud.clouds.tags import Tags

_UBUNTU_PROJECT = "ubuntu-os-cloud"
_UBUNTU = f"{_UBUNTU_PROJECT}/ubuntu-2404-lts-amd64"
_ARCHES = {"X86_64": "x86_64", "ARM64": "arm64"}
_PATH = rf"(?:https://[^/]+/compute/\w+/)?(projects/{PROJECT_ID}/global/(?:%s)/{NAME})"
_DELETION_WAIT_S = 20


def find_image(api: Api, reference: str) -> Image:
    if reference == "default":
        return _default_image(api)
    for path in _paths(_UBUNTU if reference == "ubuntu" else reference):
        if found := api.find(path, wire.Stored):
            return _read(found)
    raise NotFound(
        f"GCP has no image {reference!r:.200}. Give the name of an image or snapshot in the "
        "project, PROJECT/FAMILY, or projects/PROJECT/global/images/NAME."
    )


def _paths(reference: str) -> list[str]:
    if whole := re.fullmatch(_PATH % "images|images/family|snapshots", reference):
        return [whole[1]]
    if parts := re.fullmatch(f"({PROJECT_ID})/({NAME})", reference):
        return [f"projects/{parts[1]}/global/{k}/{parts[2]}" for k in ("images/family", "images")]
    if re.fullmatch(NAME, reference):
        return [f"global/{kind}/{reference}" for kind in ("images", "images/family", "snapshots")]
    return []


def _default_image(api: Api) -> Image:
    for family in api.settings.image_families:
        for path in _paths(family):
            if found := api.find(path, wire.Stored):
                return _read(found)
    raise Invalid(
        "None of image_families under [clouds.gcp] exists. `gcloud compute images list --project "
        "ubuntu-os-accelerator-images --no-standard-images` shows the current families."
    )


def _read(stored: wire.Stored) -> Image:
    path = wire.path_of(stored.self_link)
    if stored.status == "DELETING":
        raise NotFound(f"{path} is being deleted.")
    if stored.status == "FAILED":
        raise Invalid(f"GCP could not make {path}. Its source is unchanged.")
    version = re.search(r"nvidia-([0-9]{3})", stored.family)
    is_plain = path.startswith(f"projects/{_UBUNTU_PROJECT}/")
    return Image(
        id=path,
        ready=stored.status == "READY",
        size_gb=stored.disk_size_gb,
        arch=_ARCHES.get(stored.architecture),
        user=login_in(stored.labels),
        driver="standard" if version else "none" if is_plain else None,
        driver_version=version[1] if version else None,
    )


def save_disk(api: Api, region: str, disk_id: str, arch: str, tags: Tags) -> Image:
    """By way of a snapshot, which alone holds a disk in use as it was at one moment.

    The snapshot is not kept as the result, since one can be restored only six times an hour.
    """
    name = name_for(tags)
    image_path, snapshot_path = f"global/images/{name}", f"global/snapshots/{name}"
    if made := api.find(image_path, wire.Stored):
        image = _read(made)
        if image.ready:
            with suppress(NotFound):
                api.finish(api.change("delete", snapshot_path), _DELETION_WAIT_S)
        return image

    def made_from(source: wire.Stored) -> dict[str, object]:
        labels = {**tags.to_labels(), REGION_KEY: region, **login_label(login_in(source.labels))}
        return {"name": name, "labels": labels, "storage_locations": [region]}

    snapshot = api.find(snapshot_path, wire.Stored)
    if snapshot is None:
        source = zonal_path("disks", disk_id)
        _create(
            api,
            "snapshots",
            tags,
            {**made_from(api.get(source, wire.Stored)), "source_disk": source},
        )
    elif _read(snapshot).ready:
        body = {
            **made_from(snapshot),
            "source_snapshot": snapshot_path,
            "architecture": arch.upper(),
            "guest_os_features": [{"type_": each["type"]} for each in snapshot.guest_os_features],
        }
        _create(api, "images", tags, body)
    return Image(id=f"projects/{api.project}/{image_path}", ready=False)


def _create(api: Api, kind: str, tags: Tags, body: Mapping[str, object]) -> None:
    """What fails to be made can vanish. The request's id then brings back its error."""
    request_id = uuid.uuid5(uuid.UUID(tags.token), kind)
    with suppress(AlreadyExists):
        operation = api.change("insert", f"global/{kind}", body, request_id=str(request_id))
        is_done = operation.status == "DONE"
        if is_done and not api.find(f"global/images/{body['name']}", wire.Stored):
            api.get(f"global/snapshots/{body['name']}", wire.Stored)  # NotFound once deleted
