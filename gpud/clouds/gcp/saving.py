"""Making an image of a disk."""

import uuid
from collections.abc import Mapping
from contextlib import suppress

from gpud.clouds.errors import NotFound
from gpud.clouds.gcp import wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.failures import AlreadyExists
from gpud.clouds.gcp.images import find_image, read_image
from gpud.clouds.gcp.labels import login_in, login_label
from gpud.clouds.gcp.naming import REGION_KEY, name_for, zonal_path
from gpud.clouds.interface import Image
from gpud.clouds.tags import Tags

_DELETION_WAIT_S = 20


class Saver:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._later_ids: dict[uuid.UUID, uuid.UUID] = {}  # by a request's first id, if that failed

    def find_image(self, region: str, reference: str) -> Image:
        return find_image(self._api, reference)

    def copy_image(self, image: Image, source: str, region: str, tags: Tags) -> Image:
        """GCP's images are global, so nothing is copied."""
        return find_image(self._api, image.id)

    def save_disk(self, region: str, disk_id: str, arch: str, tags: Tags) -> Image:
        """Saves through a snapshot, as only that captures a disk in use at a single moment.

        The snapshot is not kept as the result, since one can be restored only six times an hour.
        """
        api, name = self._api, name_for(tags)
        image_path, snapshot_path = f"global/images/{name}", f"global/snapshots/{name}"
        if made := api.find(image_path, wire.Stored):
            image = read_image(made)
            if image.ready:
                with suppress(NotFound):
                    api.finish(api.begin("delete", snapshot_path), _DELETION_WAIT_S)
            return image

        def made_from(source: wire.Stored) -> dict[str, object]:
            labels = {**tags.to_labels(), REGION_KEY: region}
            labels |= login_label(login_in(source.labels))
            return {"name": name, "labels": labels, "storage_locations": [region]}

        snapshot = api.find(snapshot_path, wire.Stored)
        if snapshot is None:
            source = zonal_path("disks", disk_id)
            body = {**made_from(api.get(source, wire.Stored)), "source_disk": source}
            self._create("snapshots", tags, body)
        elif read_image(snapshot).ready:
            body = {
                **made_from(snapshot),
                "source_snapshot": snapshot_path,
                "architecture": arch.upper(),
                "guest_os_features": [{"type_": f["type"]} for f in snapshot.guest_os_features],
            }
            self._create("images", tags, body)
        return Image(id=f"projects/{api.project}/{image_path}", ready=False)

    def _create(self, kind: str, tags: Tags, body: Mapping[str, object]) -> None:
        """Creates a snapshot or an image. Its name rules out a second copy.

        Google answers a failed request's id with the same error for ever, so a retry takes another.
        """
        api, first_id = self._api, uuid.uuid5(uuid.UUID(tags.token), kind)
        request_id = str(self._later_ids.get(first_id, first_id))
        with suppress(AlreadyExists):
            operation = api.begin("insert", f"global/{kind}", body, request_id=request_id)
            if operation.error:
                self._later_ids[first_id] = uuid.uuid4()
            is_done = api.finish(operation, 0).status == "DONE"
            if is_done and not api.find(f"global/images/{body['name']}", wire.Stored):
                api.get(f"global/snapshots/{body['name']}", wire.Stored)  # NotFound once deleted
