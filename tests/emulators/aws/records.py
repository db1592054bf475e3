"""What EC2 knows of one instance, and of one spot request."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tests.emulators.aws.conditions import KEY_DENIED, KEY_UNUSABLE, VOLUME_LIMIT
from tests.emulators.vm import loopback_address

BY_API = "Client.UserInitiatedShutdown"
BY_GUEST = "Client.InstanceInitiatedShutdown"


@dataclass
class SpotRequest:
    id: str
    is_persistent: bool
    valid_until: datetime | None
    tags: list
    state: str = "active"
    status: str = "fulfilled"
    instance: "Ec2Instance" = None

    @property
    def is_live(self):
        return self.state in ("open", "active", "disabled")

    def describe(self):
        return {
            "SpotInstanceRequestId": self.id,
            "Type": "persistent" if self.is_persistent else "one-time",
            "State": self.state,
            "Status": {"Code": self.status, "UpdateTime": self.instance.changed_on},
            "LaunchSpecification": {"InstanceType": self.instance.instance_type},
            "InstanceId": self.instance.id,
            "ValidUntil": self.valid_until,
            "Tags": self.tags,
        }


@dataclass
class Ec2Instance:
    id: str
    region: str
    zone: str
    instance_type: str
    volume_id: str
    params: dict = field(repr=False)  # of the RunInstances call
    request: SpotRequest | None = field(repr=False)
    parts: set = field(repr=False)  # the ids of all that was created with it
    guest: object = field(repr=False)
    metadata: object = field(repr=False)
    private_address: str = field(default_factory=loopback_address)
    groups: list = field(default_factory=list, repr=False)  # as they were when attached
    shutdown_behavior: str = "stop"
    has_ebs_root: bool = True
    image_boot_mode: str | None = None
    boot_mode: str = "legacy-bios"  # the firmware that it really starts
    is_bootable: bool = True  # whether its disk has a loader for that firmware
    is_guest_on: bool = False
    has_run: bool = False
    posted_console: bytes = b""  # the copy of this boot's, which takes EC2 minutes to post
    noticed_at: float | None = None  # when it was told of an interruption that is still to come
    state: str = "pending"
    reason: str | None = None
    address: str | None = None
    launched_at: float = field(default_factory=time.monotonic)
    changed_at: float = field(default_factory=time.monotonic)
    changed_on: datetime = field(default_factory=lambda: datetime.now(UTC))
    reason_given_on: datetime | None = None

    @property
    def group_ids(self):
        return [group["GroupId"] for group in self.groups]

    @property
    def is_public(self):
        return first_interface(self.params).get("AssociatePublicIpAddress", True)

    @property
    def transition_reason(self):
        if self.reason is None:
            return ""
        if self.reason == BY_GUEST:
            return "User initiated"
        if self.has_failed:
            return "Server.InternalError"
        who = "User" if self.reason == BY_API else "Service"
        return f"{who} initiated ({self.reason_given_on:%Y-%m-%d %H:%M:%S} GMT)"

    @property
    def has_failed(self):
        return self.reason in (KEY_DENIED, KEY_UNUSABLE, VOLUME_LIMIT)

    @property
    def state_reason(self):
        if self.reason is None:
            return None
        is_masked = self.reason in (KEY_DENIED, VOLUME_LIMIT)
        code = "Server.InternalError" if is_masked else self.reason.partition(":")[0]
        return {"Code": code, "Message": self.reason}

    @property
    def market(self):
        return "spot" if self.request else "on-demand"

    @property
    def can_stop(self):
        request = self.request
        return self.has_ebs_root and (not request or (request.is_persistent and request.is_live))

    def become(self, state, reason=None):
        if reason != self.reason:
            self.reason_given_on = datetime.now(UTC)
        self.state, self.reason, self.changed_at = state, reason, time.monotonic()
        self.changed_on = datetime.now(UTC)
        self.noticed_at = None


def first_interface(params):
    return params.get("NetworkInterfaces", [{}])[0]
