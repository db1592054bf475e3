"""The few ways in which a cloud call fails. Adapters raise nothing else."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from gpud.errors import GpudError


class CloudError(GpudError):
    """Unless it is an `OutcomeUnknown`, the call is known to have started no instance."""


class NoCapacity(CloudError):
    """The zone has no room for this type and market now."""


class QuotaExceeded(CloudError):
    """The account may not run this much in the region."""


class LoginFailed(CloudError):
    """The login is missing, expired or wrong. The message names the command to run."""


class Throttled(CloudError):
    """A rate limit or a state in transition refused the call, which should work shortly."""


class PartlyListed(Throttled):
    """Some of a region's zones could not be listed, so what `found` lacks may well exist."""

    def __init__(self, message: str, found: list[Any], zones: frozenset[str]) -> None:
        super().__init__(message)
        self.found, self.zones = found, zones


class NotFound(CloudError):
    """The cloud does not know the resource."""


class Invalid(CloudError):
    """The cloud refuses this request as it stands: a permission, a network, a parameter."""


class Ineligible(Invalid):
    """The account may not do this in any region, as on a free plan."""


class Unsupported(Invalid):
    """The provider has no way to do what a feature needs."""


class OutcomeUnknown(CloudError):
    """No reply came, or a server error did. The call may or may not have taken effect."""


@contextmanager
def converting(caught: type[Exception], raised: type[CloudError]) -> Iterator[None]:
    try:
        yield
    except caught as error:
        raise raised(str(error)) from None


def before_launch() -> AbstractContextManager[None]:
    """Turns an unknown outcome into `Throttled`, around calls that cannot create an instance."""
    return converting(OutcomeUnknown, Throttled)
