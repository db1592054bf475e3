"""A new subscription refuses every write to a resource provider that it has not registered."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpud.clouds.azure.connection import Connection
from gpud.clouds.azure.failures import Denied, Unregistered
from gpud.clouds.errors import Throttled

FOR_QUOTAS = ("Microsoft.Compute", "Microsoft.Quota")


def for_launches(connection: Connection) -> list[str]:
    names = ["Microsoft.Compute", "Microsoft.Network", "Microsoft.ManagedIdentity"]
    return [*names, "Microsoft.DevTestLab"] if connection.settings.daily_shutdown else names


def unregistered(connection: Connection, names: Sequence[str]) -> list[str]:
    records = {name: connection.rest.get(f"{connection.scope}/providers/{name}") for name in names}
    return [name for name, each in records.items() if each["registrationState"] != "Registered"]


def command(names: Sequence[str]) -> str:
    return " && ".join(f"az provider register --namespace {name}" for name in names)


@contextmanager
def registering(connection: Connection, names: Sequence[str]) -> Iterator[None]:
    """Registers the resource providers if Azure refuses a call for lack of them, as `az` does."""
    try:
        yield
    except Unregistered:
        if not (missing := unregistered(connection, names)):
            raise
        listed = ", ".join(missing)
        try:
            for name in missing:
                connection.rest.register(name)
        except Denied:
            raise Denied(
                f"The subscription has not registered {listed}, and this login may not do so. "
                f"Ask an administrator to run `{command(missing)}`."
            ) from None
        raise Throttled(
            f"Azure is registering {listed} for the subscription. Try again in a minute."
        ) from None
