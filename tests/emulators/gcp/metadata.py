"""What each instance's metadata server answers."""

from tests.emulators.gcp.errors import GcpError, not_found


def answer(instance, verb, path, query, body):
    attribute = path.removeprefix("instance/guest-attributes/")
    if instance and (verb, path) == ("GET", "instance/preempted"):
        return b"TRUE" if instance.is_preempted else b"FALSE"
    if not instance or verb != "PUT" or attribute == path or attribute.count("/") != 1:
        raise not_found(path)
    if instance.metadata.get("enable-guest-attributes", "").upper() != "TRUE":
        raise GcpError(403, "forbidden", "Guest attributes endpoint access is disabled.")
    instance.attributes[attribute] = body.decode()
    return b""
