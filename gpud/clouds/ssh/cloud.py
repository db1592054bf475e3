"""The `Cloud` of boxes. With no API to ask, it refuses most calls and has no optional part."""

from typing import Any, NoReturn

from gpud.clouds.errors import Unsupported
from gpud.clouds.interface import Cloud, Traits
from pricing.offers import Fees


class SshCloud(Cloud):
    name = "ssh"
    traits = Traits(fees=Fees(0, 0, 0), poll_s=1, listing_lag_s=0)

    def __init__(self, *_: object) -> None:
        """A box has no settings, caches or cloud login."""

    def account(self) -> str:
        return ""

    def regions(self) -> list[str]:
        return []

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        """The listings raise too, as an empty one would say that a box is gone."""
        raise Unsupported("It is a box that gpud reaches only over SSH, with no cloud to ask.")

    launch = instances = start = stop = host_keys = stop_record = resources = delete = _refuse
