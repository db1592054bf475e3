"""Lists and measures the objects at a bucket's URL."""

from collections.abc import Iterator

from gpud.errors import GpudError
from gpud.sync.buckets.registry import explained, open_service
from gpud.sync.buckets.service import Service
from gpud.sync.places import parse_bucket, shown
from gpud.vm.sync.entries import Entry


def measure_bucket(url: str) -> tuple[int, str, str | None]:
    """Returns the size in bytes, the cloud, and the region if the login may see it."""
    service, objects = objects_at(url)
    size = sum(entry.size for entry in objects)
    with explained(service, f"The region of {shown(url)} cannot be found"):
        return size, service.cloud, service.region()


def objects_at(url: str, requester_pays: bool = False) -> tuple[Service, Iterator[Entry]]:
    """Lists the object that the URL names, or those below it."""
    place = parse_bucket(url)
    service = open_service(place, requester_pays)
    path = place.path.removesuffix("/")

    def objects() -> Iterator[Entry]:
        is_found = not path
        with explained(service, f"{shown(url)} cannot be listed"):
            for entry in service.objects(place.path):
                if not path or f"{entry.name}/".startswith(f"{path}/"):
                    is_found = True
                    yield entry
        if not is_found:
            raise GpudError(f"There is nothing at {shown(url)}.")

    return service, objects()
