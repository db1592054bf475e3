"""Logins, roles and managed identities."""

import base64
import re
import secrets
import uuid
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tests.emulators.azure.wire import ArmError, Reply, only

OWNER = {"actions": ["*"], "notActions": []}
CONTRIBUTOR = {
    "actions": ["*"],
    "notActions": ["Microsoft.Authorization/*/Delete", "Microsoft.Authorization/*/Write"],
}
MFA_CLAIMS = base64.b64encode(
    b'{"access_token":{"acrs":{"essential":true,"values":["c1"]}}}'
).decode()


@dataclass
class Principal:
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    client_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    grants: list = field(default_factory=list)  # pairs of a scope and a role's permissions
    is_expired: bool = False
    mfa_refusal: str | None = None  # the code that its writes get, as it signed in without MFA

    def permissions(self, scope):
        return [role for at, role in self.grants if f"{scope.lower()}/".startswith(f"{at}/")]

    def may(self, action, scope):
        def is_among(patterns):
            return any(fnmatchcase(action.lower(), each.lower()) for each in patterns)

        return any(
            is_among(role["actions"]) and not is_among(role.get("notActions", ()))
            for role in self.permissions(scope)
        )


class Access:
    def __init__(self, account):
        self._account = account
        self.tenant = str(uuid.uuid4())
        self.secret = secrets.token_hex(16)
        self.user = Principal(grants=[(account.scope, OWNER)])
        self.identities = {}  # by principal id
        self.used = set()  # the rights that the user's calls have needed
        self._tokens = {}

    def issue(self, principal):
        token = secrets.token_hex(16)
        self._tokens[token] = principal
        return token

    def authenticate(self, call):
        principal = self._tokens.get((call.headers["Authorization"] or "").removeprefix("Bearer "))
        if principal is None:
            raise ArmError("InvalidAuthenticationToken", "The access token is invalid.", 401)
        if principal.is_expired:
            raise ArmError("ExpiredAuthenticationToken", "The access token has expired.", 401)
        return principal

    def require(self, caller, action, scope, code="AuthorizationFailed"):
        self.note(caller, action)
        if not caller.may(action, scope):
            text = f"The client '{caller.id}' does not have authorization to perform '{action}'."
            raise ArmError(code, text, 403)

    def require_mfa(self, call):
        if call.method == "GET" or not (code := call.caller.mfa_refusal):
            return
        if code == "RequestDisallowedByPolicy":
            text = "It was disallowed by policy: users must use multi-factor authentication."
            raise ArmError(code, text, 403)
        challenge = f'Bearer realm="", error="insufficient_claims", claims="{MFA_CLAIMS}"'
        text = "It was disallowed by Azure, as you tried a change without going through MFA."
        raise ArmError(code, text, 401, {"WWW-Authenticate": challenge})

    def require_link(self, call, action, resource_id):
        """Gives the record of another resource that a request makes use of."""
        self.require(call.caller, action, resource_id, "LinkedAuthorizationFailed")
        return self._account.get(resource_id.lower().partition("/subnets/")[0])

    def note(self, caller, action):
        if caller is self.user:
            self.used.add(action.lower())

    def login_service(self, call, url):
        base = f"{url}/{self.tenant}"
        if call.path == f"/{self.tenant}/v2.0/.well-known/openid-configuration":
            return Reply(
                {
                    "issuer": f"{base}/v2.0",
                    "authorization_endpoint": f"{base}/oauth2/v2.0/authorize",
                    "token_endpoint": f"{base}/oauth2/v2.0/token",
                }
            )
        if call.path != f"/{self.tenant}/oauth2/v2.0/token":
            return Reply({"error": "invalid_tenant", "error_description": "AADSTS90002"}, 400)
        proof = call.body.get("client_secret") or call.body.get("client_assertion")
        is_known = (call.body["client_id"], proof) == (self.user.client_id, self.secret)
        if self.user.is_expired or not is_known:
            text = "AADSTS7000222: The provided client secret keys are expired. Trace ID: 1"
            return Reply({"error": "invalid_client", "error_description": text}, 401)
        assert call.body["scope"] == f"{self._account.url}/.default"
        token = self.issue(self.user)
        return Reply({"token_type": "Bearer", "expires_in": 3599, "access_token": token})

    def put_identity(self, call):
        only(call.body, "Identity", "location", "tags")
        return Reply(self.add_identity(call.path, call.body["location"]), 201)

    def add_identity(self, resource_id, region):
        if known := self._account.records.get(resource_id.lower()):
            return known
        principal = Principal()
        self.identities[principal.id] = principal
        properties = {"principalId": principal.id, "clientId": principal.client_id}
        return self._account.put(resource_id, {"location": region, "properties": properties})

    def put_role(self, call):
        role = only(call.body, "RoleDefinition", "properties")["properties"]
        only(
            role, "properties", "roleName", "description", "type", "permissions", "assignableScopes"
        )
        for other in self._account.all("roledefinitions"):
            is_another = other["id"].lower() != call.id
            if is_another and other["properties"]["roleName"] == role["roleName"]:
                raise ArmError("RoleDefinitionWithSameNameExists", "The name is taken.", 409)
        if known := self._account.records.get(call.id):  # Those who hold it get the change.
            [held], [wanted] = known["properties"]["permissions"], role["permissions"]
            self._account.later(self._account.delays.role, lambda: held.update(wanted))
            return Reply(known, 201)
        return Reply(self._account.put(call.path, call.body), 201)

    def put_assignment(self, call):
        wanted = only(call.body, "RoleAssignment", "properties")["properties"]
        only(wanted, "properties", "roleDefinitionId", "principalId", "principalType")
        scope = call.id.rpartition("/providers/")[0]
        self._account.get(scope)
        if call.id in self._account.records:
            raise ArmError("RoleAssignmentExists", "The role assignment already exists.", 409)
        if wanted.get("principalType") != "ServicePrincipal":  # a new one has not spread yet
            raise ArmError("PrincipalNotFound", "The principal does not exist in the directory.")
        role = self._account.get(wanted["roleDefinitionId"])["properties"]
        grants = self.identities[wanted["principalId"]].grants
        self._account.later(
            self._account.delays.role,
            lambda: grants.extend((scope, each) for each in role["permissions"]),
        )
        return Reply(self._account.put(call.path, call.body), 201)

    def search(self, call, kind):
        self._account.require_group(call.id)
        name, value = re.fullmatch(r"(\w+) eq '(.*)'", call.query["$filter"]).groups()
        return {"value": [r for r in self._account.all(kind) if r["properties"][name] == value]}

    def permissions(self, call, scope):
        is_barred = self._account.conditions.identity_cannot_list_rights
        if is_barred and call.caller is not self.user:
            raise ArmError("AuthorizationFailed", "The client may not list its rights.", 403)
        if not (roles := call.caller.permissions(scope)):
            raise ArmError("AuthorizationFailed", "The client has no role on this scope.", 403)
        if scope != self._account.scope:
            self._account.get(scope)
        return {"value": [{"notActions": [], **role} for role in roles]}
