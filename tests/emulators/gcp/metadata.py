"""What each instance's metadata server answers."""

import json

from tests.emulators.gcp.errors import GcpError, not_found


def answer(instance, verb, path, query, body):
    if instance and verb == "GET" and (value := _values(instance, query).get(path.rstrip("/"))):
        return value.encode()
    attribute = path.removeprefix("instance/guest-attributes/")
    if not instance or verb != "PUT" or attribute == path or attribute.count("/") != 1:
        raise not_found(path)
    if instance.metadata.get("enable-guest-attributes", "").upper() != "TRUE":
        raise GcpError(403, "forbidden", "Guest attributes endpoint access is disabled.")
    instance.attributes[attribute] = body.decode()
    return b""


def _values(instance, query):
    values = {
        "instance/id": instance.record["id"],
        "instance/zone": f"projects/1/zones/{instance.zone}",
        "instance/hostname": "guest.internal",
        "instance/preempted": "TRUE" if instance.is_preempted else "FALSE",
        **{f"instance/attributes/{key}": value for key, value in instance.metadata.items()},
    }
    if query.get("recursive", "").lower() == "true":
        values |= {"instance/attributes": json.dumps(instance.metadata), "project/attributes": "{}"}
    return values
