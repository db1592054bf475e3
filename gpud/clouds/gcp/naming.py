"""Names and ids. A name that follows from the token is what makes a call safe to repeat."""

import re

from gpud.clouds.errors import NotFound
from gpud.clouds.tags import OWNER_KEY, Tags

NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
REGION_KEY = "gpud-region"  # where a global resource was made


def name_for(tags: Tags) -> str:
    """Builds a resource's name, of 58 characters at most, which leaves room for a suffix."""
    machine = re.sub(r"[^a-z0-9]", "-", tags.machine_name)[:20]
    return f"gpud-{machine}-{tags.token.replace('-', '')}"


def is_adopted(instance_id: str, tags: Tags) -> bool:
    return not instance_id.endswith(tags.token.replace("-", ""))


def zonal_path(collection: str, zonal_id: str) -> str:
    if not (parts := re.fullmatch(f"({NAME})/({NAME})", zonal_id)):
        raise NotFound(f"{zonal_id!r:.100} is not a GCP id, which reads ZONE/NAME.")
    return f"zones/{parts[1]}/{collection}/{parts[2]}"


def vm_path(instance_id: str) -> str:
    return zonal_path("instances", instance_id)


def owned_by(owner: str) -> str:
    return f'labels.{OWNER_KEY} = "{owner}"'
