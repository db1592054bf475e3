"""Finding images. They are global, so there is nothing to copy."""

import re
from collections.abc import Iterable

from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.gcp import wire
from gpud.clouds.gcp.api import PROJECT_ID, Api
from gpud.clouds.gcp.labels import login_in
from gpud.clouds.gcp.naming import NAME
from gpud.clouds.interface import Image
from pricing.offers import Offer

_UBUNTU_PROJECT = "ubuntu-os-cloud"
_UBUNTU = f"{_UBUNTU_PROJECT}/ubuntu-2404-lts-amd64"
_ARCHES = {"X86_64": "x86_64", "ARM64": "arm64"}
_PATH = rf"(?:https://[^/]+/compute/\w+/)?(projects/{PROJECT_ID}/global/(?:%s)/{NAME})"
# The images of these projects hold NVIDIA's open kernel module.
_OPEN_MODULE_PROJECTS = {"ubuntu-os-accelerator-images", "deeplearning-platform-release"}


def find_image(api: Api, reference: str) -> Image:
    if reference == "default":
        return _first_of(api, api.settings.image_families)
    for path in _paths(_UBUNTU if reference == "ubuntu" else reference):
        if found := api.find(path, wire.Stored):
            return read_image(found)
    raise NotFound(
        f"GCP has no image {reference!r:.200}.",
        "Give the name of an image or snapshot in the project, PROJECT/FAMILY, or "
        "projects/PROJECT/global/images/NAME.",
    )


def default_image(api: Api, offer: Offer) -> Image:
    """A GPU that the open module cannot drive gets plain Ubuntu, and then gpud's own driver."""
    families = api.settings.image_families
    if offer.driver == "proprietary":
        others = (each for each in families if _OPEN_MODULE_PROJECTS.isdisjoint(each.split("/")))
        families = (*others, _UBUNTU)
    return _first_of(api, families)


def _paths(reference: str) -> list[str]:
    if whole := re.fullmatch(_PATH % "images|images/family|snapshots", reference):
        return [whole[1]]
    if parts := re.fullmatch(f"({PROJECT_ID})/({NAME})", reference):
        return [f"projects/{parts[1]}/global/{k}/{parts[2]}" for k in ("images/family", "images")]
    if re.fullmatch(NAME, reference):
        return [f"global/{kind}/{reference}" for kind in ("images", "images/family", "snapshots")]
    return []


def _first_of(api: Api, families: Iterable[str]) -> Image:
    for family in families:
        for path in _paths(family):
            if found := api.find(path, wire.Stored):
                return read_image(found)
    raise Invalid(
        "None of image_families under [clouds.gcp] exists.",
        "`gcloud compute images list --project ubuntu-os-accelerator-images --no-standard-images` "
        "shows the current families.",
    )


def read_image(stored: wire.Stored) -> Image:
    path = wire.path_of(stored.self_link)
    if stored.status == "DELETING":
        raise NotFound(f"{path} is being deleted.")
    if stored.status == "FAILED":
        raise Invalid(f"GCP could not make {path}. Its source is unchanged.")
    version = re.search(r"nvidia-([0-9]{3})", stored.family)
    is_plain = path.startswith(f"projects/{_UBUNTU_PROJECT}/")
    is_open = version and path.split("/")[1] in _OPEN_MODULE_PROJECTS
    return Image(
        id=path,
        ready=stored.status == "READY",
        size_gb=stored.disk_size_gb,
        arch=_ARCHES.get(stored.architecture),
        user=login_in(stored.labels),
        driver="standard" if is_open else "none" if is_plain else None,
        driver_version=version[1] if version else None,
    )
