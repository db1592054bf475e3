"""The rights that gpud's Azure login needs. The roles in docs/permissions grant these."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.errors import NotFound

DEALLOCATE = "Microsoft.Compute/virtualMachines/deallocate/action"
# The guard lists its own rights, to confirm that it may deallocate.
OF_THE_IDENTITY = (DEALLOCATE, "Microsoft.Authorization/permissions/read")


def _actions(resource_type: str, *verbs: str) -> tuple[str, ...]:
    return tuple(f"Microsoft.{resource_type}/{verb}" for verb in verbs)


_KEEP = ("read", "write", "delete")
_JOIN = (*_KEEP, "join/action")

TO_RUN_MACHINES = (
    DEALLOCATE,
    *_actions("Compute/virtualMachines", *_KEEP, "start/action", "instanceView/read"),
    *_actions("Compute/virtualMachines", "retrieveBootDiagnosticsData/action"),
    *_actions("Compute/virtualMachines/extensions", "write"),
    *_actions("Compute/disks", *_KEEP, "beginGetAccess/action"),
    *_actions("Compute/snapshots", *_KEEP, "beginGetAccess/action"),
    *_actions("Network/networkInterfaces", *_JOIN),
    *_actions("Network/publicIPAddresses", *_JOIN),
    *_actions("ManagedIdentity/userAssignedIdentities", "read", "assign/action"),
    *_actions("Authorization/roleAssignments", "read"),
    *_actions("Insights/eventtypes/values", "read"),
    *_actions("Resources/subscriptions/resourceGroups", "read"),
)
TO_AUTHORIZE_KEYS = _actions("Compute/virtualMachines", "runCommand/action")
TO_MAKE_NETWORKS = _actions("Network/virtualNetworks", *_KEEP, "subnets/join/action")
TO_MAKE_FIREWALLS = _actions("Network/networkSecurityGroups", *_JOIN)
TO_SCHEDULE_SHUTDOWNS = _actions("DevTestLab/schedules", *_KEEP)
TO_MAKE_THE_IDENTITY = (
    *_actions("ManagedIdentity/userAssignedIdentities", "write"),
    *_actions("Authorization/roleDefinitions", "read", "write"),
    *_actions("Authorization/roleAssignments", "write"),
)
TO_MAKE_THE_GROUP = _actions("Resources/subscriptions/resourceGroups", "write")


def lacking(connection: Connection, actions: Iterable[str]) -> list[str]:
    """Returns the actions that the login may not take in gpud's resource group.

    If the group does not exist yet, it goes by the subscription's rights.
    """
    path = "/providers/Microsoft.Authorization/permissions"
    try:
        grants = connection.rest.list(connection.group + path)
    except NotFound:
        grants = connection.rest.list(connection.scope + path)
        actions = [*actions, *TO_MAKE_THE_GROUP]
    return not_granted(grants, actions)


def not_granted(grants: list[Record], actions: Iterable[str]) -> list[str]:
    return [action for action in actions if not any(_allows(each, action) for each in grants)]


def _allows(grant: Record, action: str) -> bool:
    def is_among(field: str) -> bool:
        return any(fnmatchcase(action.lower(), each.lower()) for each in grant.get(field) or ())

    return is_among("actions") and not is_among("notActions")
