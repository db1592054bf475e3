"""The guard, as the one file that the daemon installs on a VM."""

from functools import cache

from msgspec import Struct

from gpud.vm.failsafe.entry import version_of
from gpud.vm.packing import pack


class Bundle(Struct, frozen=True):
    version: str  # This is a digest of `data`.
    data: bytes


@cache
def guard_bundle() -> Bundle:
    data = pack("gpud.vm.guard.modes")
    return Bundle(version_of(data), data)
