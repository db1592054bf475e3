"""Chooses whether the data goes through this computer, or straight between bucket and machine."""

from typing import TYPE_CHECKING

from gpud.errors import UsageError
from gpud.sync.ends import Ends, Machines
from gpud.sync.model import Observer, Options

if TYPE_CHECKING:
    from gpud.sync.direct import Direct


def open_direct(
    ends: Ends, options: Options, machines: Machines, observer: Observer
) -> "Direct | None":
    uploads = ends.destination.is_bucket
    bucket, machine = (
        (ends.destination, ends.source) if uploads else (ends.source, ends.destination)
    )
    if options.relay or not (bucket.is_bucket and machine.host and not machine.is_bucket):
        return None
    from gpud.sync.buckets.bucket import BucketSide
    from gpud.sync.direct import Direct
    from gpud.sync.machine import RemoteTree

    assert isinstance(bucket, BucketSide) and isinstance(machine.end, RemoteTree)
    if options.vm_identity:
        if machines.status(machine.host)[0]["cloud"] != bucket.service.cloud:
            raise UsageError(f"--vm-identity needs {machine.host} to be in the bucket's cloud.")
    elif reason := bucket.service.cannot_grant():
        if options.detach:
            raise UsageError(
                f"--detach needs the machine to reach the bucket itself, but {reason}."
            )
        observer.note(f"The data goes through this computer, as {reason}.")
        return None
    direct = Direct(bucket, machine.end, uploads, options)
    bucket.digests_elsewhere = direct.digests
    return direct
