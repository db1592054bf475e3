"""Picks the service of a bucket, with the settings of its cloud."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpud.clouds.registry import CloudTables
from gpud.errors import GpudError
from gpud.home import Home
from gpud.sync.buckets.service import Service
from gpud.sync.places import BucketPlace
from gpud.vm.sync.entries import Broken, Problem


def open_service(place: BucketPlace, requester_pays: bool = False) -> Service:
    service = _service_of(place)
    if requester_pays:
        service.agree_to_pay()
    return service


def _service_of(place: BucketPlace) -> Service:
    """A bucket uses its cloud's table in the settings if there is one, and defaults if not."""
    tables = cloud_tables()
    if place.cloud == "aws":
        from gpud.clouds.aws.settings import AwsSettings
        from gpud.sync.buckets.s3 import S3

        return S3(place, tables.of(AwsSettings))
    if place.cloud == "gcp":
        from gpud.clouds.gcp.settings import GcpSettings
        from gpud.sync.buckets.gcs import CloudStorage

        return CloudStorage(place, tables.of(GcpSettings))
    from gpud.clouds.azure.settings import AzureSettings
    from gpud.sync.buckets.azure import BlobStorage

    return BlobStorage(place, tables.of(AzureSettings))


def cloud_tables() -> CloudTables:
    config = Home().config
    if not config.exists():
        return CloudTables()
    from gpud.settings.reading import load_settings

    return load_settings(config).clouds


@contextmanager
def explained(service: Service, what_failed: str) -> Iterator[None]:
    try:
        yield
    except (Problem, Broken) as error:
        raise GpudError(f"{what_failed}: {service.explain(error)}") from None
