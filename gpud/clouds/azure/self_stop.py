"""The identity with which a VM deallocates itself.

A role can be assigned only on what exists, and must work from the VM's first boot. So it is
assigned on the resource group, and one identity serves every machine there.
"""

import json
import logging
import shlex
import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from gpud.clouds.azure.connection import Connection, Record
from gpud.clouds.azure.failures import Denied, Exists
from gpud.clouds.azure.records import id_in
from gpud.clouds.azure.rights import OF_THE_IDENTITY, TO_MAKE_THE_IDENTITY, lacking, not_granted
from gpud.clouds.errors import CloudError, Invalid, NotFound
from gpud.clouds.shared_fetch import SharedFetch

log = logging.getLogger(__name__)

IDENTITY_NAME = "gpud-self-stop"
UNFIT = (
    "it could not stop itself, as this login may not assign roles; `gpud doctor` gives the "
    "command for an administrator, or set daily_shutdown under [clouds.azure]"
)
_AUTHORIZATION = "/providers/Microsoft.Authorization"


class Identity(Struct, frozen=True):
    id: str
    client_id: str


class SelfStopMeans(Struct, frozen=True):
    identity: Identity | None = None  # an identity that already has its role
    can_make: bool = False


class SelfStop:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self.means = SharedFetch(self._look, lasts_s=20)
        self._is_repaired = False

    def choose(self) -> SelfStopMeans:
        """Finds how the next VM will stop itself, and raises `Invalid` if it could not."""
        means = self.means.get(afresh=True)
        if self.is_blocked(means):
            raise Invalid(f"No Azure VM was made: {UNFIT}.")
        return means

    def is_blocked(self, means: SelfStopMeans) -> bool:
        return not (means.identity or means.can_make or self._connection.settings.daily_shutdown)

    def make(self, region: str) -> Identity:
        """Creates the identity, its role and the assignment, or whichever is missing."""
        rest, group, own_id = self._connection.rest, self._connection.group, self._own_id()
        with self._lock:
            record = rest.find(own_id) or rest.read("PUT", own_id, {"location": region})
            principal = record["properties"]["principalId"]
            role = self._find_role() or self._put_role(_guid(group), OF_THE_IDENTITY)
            assignment = {
                "roleDefinitionId": id_in(role),
                "principalId": principal,
                "principalType": "ServicePrincipal",  # spares the wait for a new one to spread
            }
            with suppress(Exists):
                path = f"{group}{_AUTHORIZATION}/roleAssignments/{_guid(group + principal)}"
                rest.call("PUT", path, {"properties": assignment})
        return _identity(record)

    def repair(self) -> None:
        """Gives the role any right that it lacks. A failure holds up no launch or start."""
        if self._is_repaired:
            return
        try:
            if role := self.outdated_role():
                self._put_role(role["name"], _actions_of(role))
        except CloudError as error:
            log.warning("The role %s could not be repaired. %s", self._role_name(), error)
            self._is_repaired = isinstance(error, Denied)
        else:
            self._is_repaired = True

    def outdated_role(self) -> Record | None:
        """Returns gpud's role, if the login can see it and it lacks a right."""
        with suppress(Denied, NotFound):
            role = None if self._connection.settings.identity else self._find_role()
            if role and not_granted(role["properties"]["permissions"], OF_THE_IDENTITY):
                return role
        return None

    def repair_command(self, role: Record) -> str:
        definition = self._definition(_actions_of(role))
        account = self._connection.account()
        return f"az role definition update --subscription {account} --role-definition {definition}"

    def administrator_command(self, region: str) -> str:
        """Returns a shell command after which any contributor to the group can launch there."""
        connection = self._connection
        account = f"--subscription {connection.account()}"
        group = shlex.quote(connection.settings.resource_group)
        return (
            f"az role definition create {account} "
            f"--role-definition {self._definition(OF_THE_IDENTITY)}; "
            f"az role assignment create {account} --role {self._role_name()} "
            f"--scope {shlex.quote(connection.group)} --assignee-principal-type ServicePrincipal "
            f'--assignee-object-id "$(az identity create {account} --resource-group {group} '
            f"--name {IDENTITY_NAME} --location {shlex.quote(region)} "
            '--query principalId --output tsv)"'
        )

    def _look(self) -> SelfStopMeans:
        connection, rest = self._connection, self._connection.rest
        if named := connection.settings.identity:
            try:
                return SelfStopMeans(_identity(rest.get(named)))
            except (NotFound, Denied) as error:
                raise Invalid(f"identity under [clouds.azure] cannot be used. {error}") from None
        with suppress(NotFound, Denied):
            record = rest.get(self._own_id())
            mine = {"$filter": f"principalId eq '{record['properties']['principalId']}'"}
            if rest.list(f"{connection.group}{_AUTHORIZATION}/roleAssignments", **mine):
                return SelfStopMeans(_identity(record))
        try:
            return SelfStopMeans(can_make=not lacking(connection, TO_MAKE_THE_IDENTITY))
        except Denied:
            raise Invalid(
                f"This Azure login has no role in the group {connection.settings.resource_group}. "
                "Set resource_group under [clouds.azure] to one in which it may create VMs."
            ) from None

    def _definition(self, actions: Sequence[str]) -> str:
        """Returns the role's definition, quoted as one argument for the Azure CLI."""
        scopes = [self._connection.group]
        role = {"Name": self._role_name(), "Actions": actions, "AssignableScopes": scopes}
        return shlex.quote(json.dumps(role))

    def _find_role(self) -> Record | None:
        path = f"{self._connection.group}{_AUTHORIZATION}/roleDefinitions"
        named = {"$filter": f"roleName eq '{self._role_name()}'"}
        return next(iter(self._connection.rest.list(path, **named)), None)

    def _put_role(self, guid: str, actions: Sequence[str]) -> Record:
        group = self._connection.group
        role = {
            "roleName": self._role_name(),
            "description": "Lets a gpud machine end its own compute billing.",
            "type": "CustomRole",
            "permissions": [{"actions": actions}],
            "assignableScopes": [group],
        }
        path = f"{group}{_AUTHORIZATION}/roleDefinitions/{guid}"
        return self._connection.rest.read("PUT", path, {"properties": role})

    def _own_id(self) -> str:
        kind = "Microsoft.ManagedIdentity/userAssignedIdentities"
        return self._connection.id_of(kind, IDENTITY_NAME)

    def _role_name(self) -> str:
        """Role names are unique in a whole tenant."""
        return f"{IDENTITY_NAME}-{_guid(self._connection.group)[:8]}"


def _actions_of(role: Record) -> list[str]:
    """Returns the actions that the role has, with those that it needs."""
    held = [a for each in role["properties"]["permissions"] for a in each.get("actions", ())]
    return list(dict.fromkeys([*held, *OF_THE_IDENTITY]))


def _identity(record: Record) -> Identity:
    return Identity(record["id"], record["properties"]["clientId"])


def _guid(text: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, text))
