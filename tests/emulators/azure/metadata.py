"""What each VM's instance metadata service answers, and the WireServer beside it."""

import time
import uuid
from email.utils import formatdate

from tests.emulators.azure.wire import Reply

_GOAL_STATE = b"""\
<GoalState><Incarnation>1</Incarnation><Container><ContainerId>container</ContainerId>
<RoleInstanceList><RoleInstance><InstanceId>instance</InstanceId></RoleInstance></RoleInstanceList>
</Container></GoalState>
"""


def answer(call, path, machine, access):
    if path == "machine":  # Here cloud-init fetches the goal state, and reports that it is ready.
        return Reply(_GOAL_STATE if call.method == "GET" else None)
    if call.headers["Metadata"] != "true" or "api-version" not in call.query:
        return _refusal("Required metadata header or api-version not specified")
    if path == "metadata/instance":
        return Reply({"compute": _compute(machine), "network": {"interface": []}})
    if path == "metadata/scheduledevents":
        return Reply({"DocumentIncarnation": len(machine.events), "Events": machine.events})
    if path != "metadata/identity/oauth2/token":
        return Reply({"error": "Not found"}, 404)
    if "resource" not in call.query:
        return _refusal("Required audience parameter not specified")
    for each in machine.record.get("identity", {}).get("userAssignedIdentities", {}).values():
        if call.query.get("client_id", each["clientId"]) == each["clientId"]:
            return Reply(
                {
                    "access_token": access.issue(access.identities[each["principalId"]]),
                    "expires_in": "86399",
                    "expires_on": str(int(time.time()) + 86399),
                    "token_type": "Bearer",
                }
            )
    return _refusal("Identity not found")


def _compute(machine):
    """A VM that was made from a disk has no osProfile, and these fields are then empty."""
    properties = machine.record["properties"]
    profile = properties.get("osProfile", {})
    linux = profile.get("linuxConfiguration", {})
    return {
        "name": machine.record["name"],
        "location": machine.record["location"],
        "osProfile": {name: profile.get(name, "") for name in ("adminUsername", "computerName")},
        "publicKeys": linux.get("ssh", {}).get("publicKeys", []),
        "userData": properties.get("userData", ""),
    }


def eviction_notice(machine, lead_s):
    return {
        "EventId": str(uuid.uuid4()).upper(),
        "EventStatus": "Scheduled",
        "EventType": "Preempt",
        "ResourceType": "VirtualMachine",
        "Resources": [machine.record["name"]],
        "NotBefore": formatdate(time.time() + lead_s, usegmt=True),
        "EventSource": "Platform",
    }


def _refusal(text):
    return Reply({"error": "invalid_request", "error_description": text}, 400)
