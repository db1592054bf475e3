"""A region's instances and spot requests over time. moto holds their disks, interfaces and tags."""

import base64
import gzip
import math
import re
import time
from datetime import UTC, datetime, timedelta

from tests.emulators.aws.instance_connect import KEY_LASTS_S
from tests.emulators.aws.launch_rules import (
    check_fit,
    check_network,
    check_plan,
    check_request,
    firmware_for,
    group_ids,
    spot_options,
)
from tests.emulators.aws.queries import tags_for
from tests.emulators.aws.records import BY_API, BY_GUEST, Ec2Instance, SpotRequest
from tests.emulators.aws.storage import new_id, root_mapping
from tests.emulators.aws.wire import AwsError
from tests.emulators.vm import loopback_address

_STATE_CODES = {
    "pending": 0,
    "running": 16,
    "shutting-down": 32,
    "terminated": 48,
    "stopping": 64,
    "stopped": 80,
}
_STARTABLE = ("disabled", "instance-stopped-by-user")
_REAL_NOTICE_S = 120
_MOST_GROUPS = 5
_SHUTDOWN_PATIENCE_S = 240  # EC2 cuts the power after "a few minutes".


class Compute:
    def __init__(self, region, moto, storage, quotas, catalog, conditions, guests):
        self._region, self._moto, self._storage, self._quotas = region, moto, storage, quotas
        self._catalog, self._conditions, self._guests = catalog, conditions, guests
        self.instances = {}
        self.requests = {}
        self._by_token, self._refused = {}, {}

    def unlisted(self):
        """The ids that are too new to be seen."""
        since = time.monotonic() - self._conditions.delays.listing
        return {
            i for each in self.instances.values() if each.launched_at > since for i in each.parts
        }

    def describe(self, ids=()):
        which = {"InstanceIds": ids} if ids else {"MaxResults": 1000}
        reservations = self._moto("DescribeInstances", **which)
        records = [each for group in reservations["Reservations"] for each in group["Instances"]]
        return [self._overlay(record) for record in records]

    def run_instances(self, params):
        check_request(params)
        zone = params.get("Placement", {}).get("AvailabilityZone")
        # A token is idempotent within the zone that a request names, or else within the region.
        token = params.get("ClientToken") and (params["ClientToken"], zone)
        earlier = self._by_token.get(token)
        if (earlier.params if earlier else self._refused.get(token, params)) != params:
            message = "Arguments on this idempotent request are inconsistent with earlier ones."
            raise AwsError("IdempotentParameterMismatch", message)
        if earlier:
            return {"Instances": self.describe([earlier.id])}
        request = None
        if spot := spot_options(params):
            if not self._conditions.has_spot_role:
                message = "The provided credentials cannot create the service-linked role for Spot."
                raise AwsError("AuthFailure.ServiceLinkedRoleCreationNotPermitted", message, 403)
            if "ValidUntil" in spot and (code := self._conditions.valid_until_refusal):
                self._refused[token] = params  # Users have seen a refusal bind its token.
                raise AwsError(code, "The request's time is out of range.")
            life_s = self._conditions.default_request_life_s
            default_end = datetime.now(UTC) + timedelta(seconds=life_s) if life_s else None
            request = SpotRequest(
                id=new_id("sir"),
                is_persistent=spot["SpotInstanceType"] == "persistent",
                valid_until=spot.get("ValidUntil", default_end),
                tags=tags_for("spot-instances-request", params),
            )
        instance = self._launch(params, request)
        if request:
            self.requests[request.id] = request
            instance.parts.add(request.id)
        if token:
            self._by_token[token] = instance
        [record] = self.describe([instance.id])
        return {"Instances": [{**record, "BlockDeviceMappings": []}]}  # they attach a moment later

    def start_instances(self, params):
        for instance in self._named(params):
            request = instance.request
            if instance.state in ("shutting-down", "terminated", "stopping"):
                raise _wrong_state(instance, "started")
            if request and (request.state, request.status) != _STARTABLE:
                message = f"The request of {instance.id} is not in a state to support start."
                raise AwsError("IncorrectSpotRequestState", message)
            if instance.state == "stopped":
                self._check_room(instance.zone, instance.instance_type, instance.market)
                self._resume(instance)
        return {}

    def stop_instances(self, params):
        for instance in self._named(params):
            if instance.state in ("pending", "shutting-down", "terminated"):
                raise _wrong_state(instance, "stopped")
            if not instance.can_stop:
                message = f"You can't stop {instance.id}, for its root device or its request."
                raise AwsError("UnsupportedOperation", message)
            if instance.state == "running":
                self._stop(instance, BY_API)
        return {}

    def terminate_instances(self, params):
        for instance in self._named(params):
            self._terminate(instance, BY_API)
        return {}

    def cancel_spot_instance_requests(self, params):
        ids = params["SpotInstanceRequestIds"]
        for missing in set(ids) - (self.requests.keys() - self.unlisted()):
            raise AwsError("InvalidSpotInstanceRequestID.NotFound", f"'{missing}' does not exist")
        for request_id in ids:
            self._cancel(self.requests[request_id])
        states = [{"SpotInstanceRequestId": i, "State": self.requests[i].state} for i in ids]
        return {"CancelledSpotInstanceRequests": states}

    def get_console_output(self, params):
        [instance] = self._named({"InstanceIds": [params["InstanceId"]]})
        hypervisor = self._catalog.types[instance.instance_type].get("Hypervisor")
        if params.get("Latest") and hypervisor == "xen":
            raise AwsError("UnsupportedOperation", "The latest output needs a Nitro instance.")
        if params.get("Latest") and (code := self._conditions.latest_console_refusal):
            raise AwsError(code, "The latest output is not available.")
        # Without Latest, EC2 gives a copy that it posts after a change of state.
        is_current = params.get("Latest") or instance.state in ("stopped", "terminated")
        text = instance.guest.console() if is_current else instance.posted_console
        if not self._conditions.console_shows_host_keys:
            text = re.sub(
                rb"(?s)-----BEGIN SSH HOST KEY.*?-----END SSH HOST KEY \w+-----", b"", text
            )
        if instance.state == "stopped" and not self._conditions.console_outlasts_stop:
            text = b""
        return {
            "InstanceId": instance.id,
            "Output": base64.b64encode(text[-65_536:]).decode() or None,
        }

    def describe_instance_attribute(self, params):
        [instance] = self._named({"InstanceIds": [params["InstanceId"]]})
        assert params["Attribute"] == "instanceInitiatedShutdownBehavior", "only this is emulated"
        return {"InstanceInitiatedShutdownBehavior": {"Value": instance.shutdown_behavior}}

    def modify_instance_attribute(self, params):
        [instance] = self._named({"InstanceIds": [params["InstanceId"]]})
        if behavior := params.get("InstanceInitiatedShutdownBehavior"):
            instance.shutdown_behavior = behavior["Value"]
        elif new_type := params.get("InstanceType"):
            if instance.state != "stopped":
                raise _wrong_state(instance, "resized")
            instance.instance_type = new_type["Value"]
        elif ids := params.get("Groups"):
            if len(ids) > _MOST_GROUPS:
                raise AwsError("SecurityGroupsPerInterfaceLimitExceeded", "Too many groups")
            instance.groups = self._find_groups(ids)
        else:
            self._moto("ModifyInstanceAttribute", **params)
        return {}

    def modify_volume(self, params):
        reply = self._storage.modify_volume(params)
        for instance in self.instances.values():
            if instance.volume_id == params["VolumeId"] and "Size" in params:
                instance.guest.disk_gb = params["Size"]
        return reply

    def send_ssh_public_key(self, params):
        instance = self.instances.get(params["InstanceId"])
        if instance is None:
            raise AwsError("EC2InstanceNotFoundException", "The instance was not found.")
        if instance.state != "running":
            raise AwsError("EC2InstanceStateInvalidException", "It is not in a valid state.")
        if params["InstanceOSUser"] == "ubuntu":  # any other is accepted, and opens nothing
            instance.guest.lend_key(params["SSHPublicKey"], for_s=KEY_LASTS_S)
        if self._conditions.metadata_shows_sent_keys:
            instance.metadata.add_key(params["InstanceOSUser"], params["SSHPublicKey"])
        return {"RequestId": new_id("request"), "Success": True}

    def rules_in(self, instance):
        groups = self._find_groups(instance.group_ids)
        return [rule for group in groups for rule in group["IpPermissions"]]

    def power_off(self, instance):
        assert instance.state == "running", instance
        if instance.can_stop and instance.shutdown_behavior == "stop":
            self._stop(instance, BY_GUEST)
        else:
            self._terminate(instance, BY_GUEST)

    def interrupt(self, instance):
        assert instance.request and instance.state == "running", instance
        lead_s = self._conditions.delays.notice
        action = "stop" if instance.can_stop else "terminate"
        due_at = time.time() + (lead_s if math.isfinite(lead_s) else _REAL_NOTICE_S)
        instance.metadata.notice, instance.noticed_at = (action, due_at), time.monotonic()
        self.settle()

    def _reclaim(self, instance):
        if instance.can_stop:
            instance.become("stopping", "Server.SpotInstanceShutdown")
            instance.request.state = "disabled"
            instance.request.status = "instance-stopped-no-capacity"
        else:
            self._terminate(instance, "Server.SpotInstanceTermination")

    def restart_interrupted(self):
        waiting = [
            request.instance
            for request in self.requests.values()
            if request.is_live
            and request.status == "instance-stopped-no-capacity"
            and request.instance.state == "stopped"
        ]
        for instance in waiting:
            self._resume(instance)
        return waiting

    def settle(self):
        """Let happen whatever has fallen due."""
        delays = self._conditions.delays
        for instance in list(self.instances.values()):
            is_up = instance.state == "running" and instance.is_guest_on
            if is_up and instance.guest.has_powered_off():
                self.power_off(instance)
            if instance.noticed_at and time.monotonic() - instance.noticed_at >= delays.notice:
                self._reclaim(instance)
            if time.monotonic() - instance.changed_at >= delays.transition:
                self._finish_transition(instance)
        for request in self.requests.values():
            instance = request.instance
            if request.is_live and request.valid_until and request.valid_until < datetime.now(UTC):
                self._expire(request)
            elif request.status == "marked-for-stop" and instance.state == "stopped":
                if time.monotonic() - instance.changed_at >= delays.spot_request:
                    request.state, request.status = "disabled", "instance-stopped-by-user"
            elif (
                request.state == "open"
                and time.monotonic() - instance.changed_at >= delays.relaunch
            ):
                self._replace(request)

    def check_launch(self, params):
        """All but capacity and quota. Gives the type, the image and the zone."""
        check_request(params)
        name = params.get("InstanceType", "m1.small")
        if name not in self._catalog.types:
            raise AwsError("InvalidParameterValue", f"Invalid value '{name}' for InstanceType.")
        check_plan(self._conditions, self._catalog.types[name])
        image = self._storage.image(params["ImageId"])
        check_fit(params, image, self._catalog.types[name])
        zone = params.get("Placement", {}).get("AvailabilityZone", f"{self._region}a")
        check_network(self._moto, params, zone)
        for field_name, profile in params.get("IamInstanceProfile", {}).items():
            if profile.rpartition("/")[2] not in self._conditions.instance_profiles:
                parameter = f"iamInstanceProfile.{field_name.lower()}"
                message = f"Value ({profile}) for parameter {parameter} is invalid."
                raise AwsError("InvalidParameterValue", message)
        if zone not in self._catalog.sold(self._region).get(name, ()):
            message = f"Your requested instance type ({name}) is not supported in {zone}."
            raise AwsError("Unsupported", message)
        return name, image, zone

    def _launch(self, params, request):
        name, image, zone = self.check_launch(params)
        self._check_room(zone, name, "spot" if request else "on-demand")

        device = image["RootDeviceName"]
        root = {**root_mapping(image), **root_mapping(params, device)}
        others = [m for m in params.get("BlockDeviceMappings", []) if m["DeviceName"] != device]
        mappings = [{"DeviceName": device, "Ebs": root}, *others]
        usual = {"NetworkInterfaces": [{"DeviceIndex": 0, "DeleteOnTermination": True}]}
        for_moto = {**usual, **params, "BlockDeviceMappings": mappings}
        for_moto.pop("IamInstanceProfile", None)  # it would look in its own IAM
        reply = self._moto("RunInstances", **for_moto)
        [record] = reply["Instances"]
        interface_id = record["NetworkInterfaces"][0]["NetworkInterfaceId"]
        if tags := tags_for("network-interface", params):
            self._moto("CreateTags", Resources=[interface_id], Tags=tags)
        instance_id, volume_id = record["InstanceId"], root_mapping(record, device)["VolumeId"]
        user_data = base64.b64decode(params.get("UserData", ""))
        if user_data.startswith(b"\x1f\x8b"):  # cloud-init unpacks what is gzipped.
            user_data = gzip.decompress(user_data)
        user_data = user_data.decode()
        needs_token = params.get("MetadataOptions", {}).get("HttpTokens") == "required"
        guest, metadata = self._guests.create(
            volume_id, root.get("SnapshotId"), self._catalog.types[name], user_data, needs_token
        )
        loaders = self._storage.loaders[volume_id] = self._storage.loaders_of(image["ImageId"])
        boot_mode = firmware_for(image, self._catalog.types[name])
        parts = {instance_id, volume_id, interface_id}
        instance = self.instances[instance_id] = Ec2Instance(
            instance_id,
            self._region,
            zone,
            name,
            volume_id,
            params,
            request,
            parts,
            guest,
            metadata,
            groups=self._find_groups(group_ids(params)),
            shutdown_behavior=params.get("InstanceInitiatedShutdownBehavior", "stop"),
            image_boot_mode=image.get("BootMode"),
            boot_mode=boot_mode,
            is_bootable=boot_mode in loaders,
        )
        guest.instance = metadata.instance = instance
        guest.disk_gb = root["VolumeSize"]
        if request:
            request.instance, request.state, request.status = instance, "active", "fulfilled"
        return instance

    def _replace(self, request):
        """A persistent request launches a new instance, which has none of the old one's tags."""
        params = request.instance.params
        params = {k: v for k, v in params.items() if k not in ("TagSpecifications", "ClientToken")}
        try:
            self._launch(params, request)
        except AwsError:
            request.status = "capacity-not-available"

    def _check_room(self, zone, name, market):
        def vcpus(type_name):
            return self._catalog.types[type_name]["VCpuInfo"]["DefaultVCpus"]

        pool = self._quotas.pool_of(name, market)
        limit = pool and self._quotas.limit(pool)
        used = sum(
            vcpus(each.instance_type)
            for each in self.instances.values()
            if self._quotas.pool_of(each.instance_type, each.market) == pool
            and each.state in ("pending", "running")
        )
        if limit is not None and used + vcpus(name) > limit:
            if market == "spot":
                raise AwsError("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
            raise AwsError("VcpuLimitExceeded", f"The request is over your vCPU limit of {limit}.")
        if self._conditions.full & {zone, self._region}:
            message = f"We currently do not have sufficient {name} capacity in {zone}."
            raise AwsError("InsufficientInstanceCapacity", message, 500)

    def _resume(self, instance):
        instance.become("pending")
        self._moto("StartInstances", InstanceIds=[instance.id])
        if instance.request:
            instance.request.state, instance.request.status = "active", "fulfilled"

    def _stop(self, instance, reason):
        instance.become("stopping", reason)
        if instance.request:
            instance.request.status = "marked-for-stop"

    def _terminate(self, instance, reason):
        if instance.state not in ("shutting-down", "terminated"):
            instance.become("shutting-down", reason)

    def _cancel(self, request):
        if request.is_live:
            request.state, request.status = "cancelled", "request-canceled-and-instance-running"
            if request.instance.state in ("stopping", "stopped"):
                request.status = "instance-terminated-by-service"
                self._terminate(request.instance, "Server.SpotInstanceTermination")

    def _expire(self, request):
        if (
            request.instance.state == "stopped"
            and not self._conditions.expiry_ends_stopped_instance
        ):
            request.state = "cancelled"
        else:
            self._cancel(request)

    def _finish_transition(self, instance):
        failure = self._conditions.boot_failures.get(self._region)
        if instance.state == "pending" and failure:
            (self._stop if instance.has_run else self._terminate)(instance, failure)
        elif instance.state == "pending" and not instance.is_bootable:
            instance.address, instance.has_run = loopback_address(), True
            instance.become("running")  # EC2 bills it, though its firmware finds nothing to start.
        elif instance.state == "pending":
            wanted = self._conditions.next_addresses
            address = wanted.pop(0) if wanted else None
            instance.metadata.notice = None
            instance.address = instance.guest.boot(
                address=address if instance.is_public else instance.private_address,
                lets_ssh_in=self._lets_ssh_in(instance),
            )
            instance.is_guest_on = instance.has_run = True
            instance.become("running")
        elif instance.state in ("stopping", "shutting-down"):
            if instance.is_guest_on:
                if not instance.guest.has_shut_down(_SHUTDOWN_PATIENCE_S):
                    return
                instance.guest.halt()
            instance.address, instance.is_guest_on = None, False
            is_ending = instance.state == "shutting-down"
            self._moto(
                "TerminateInstances" if is_ending else "StopInstances", InstanceIds=[instance.id]
            )
            instance.become("terminated" if is_ending else "stopped", instance.reason)
            if is_ending and instance.has_failed and not instance.has_run:
                self._storage.delete_volume({"VolumeId": instance.volume_id})  # EC2 never made it.
            if is_ending and (request := instance.request) and request.is_live:
                request.state = "open" if request.is_persistent else "closed"
                request.status = "instance-terminated-by-user"

    def _find_groups(self, ids):
        return self._moto("DescribeSecurityGroups", GroupIds=ids)["SecurityGroups"] if ids else []

    def _lets_ssh_in(self, instance):
        return any(
            rule["IpProtocol"] == "tcp" and rule["FromPort"] <= 22 <= rule["ToPort"]
            for rule in self.rules_in(instance)
        )

    def _named(self, params):
        ids = params["InstanceIds"]
        for missing in set(ids) - (self.instances.keys() - self.unlisted()):
            raise AwsError("InvalidInstanceID.NotFound", f"The ID '{missing}' does not exist")
        return [self.instances[each] for each in ids]

    def _overlay(self, record):
        instance = self.instances[record["InstanceId"]]
        if instance.state == "terminated":
            record.update(BlockDeviceMappings=[], NetworkInterfaces=[])
        if not instance.has_ebs_root:
            record.update(BlockDeviceMappings=[], RootDeviceType="instance-store")
        if platform := self._storage.images.get(record["ImageId"], {}).get("Platform"):
            record["Platform"] = platform
        if options := instance.params.get("MetadataOptions"):
            record["MetadataOptions"] = options
        return {
            **record,
            "State": {"Name": instance.state, "Code": _STATE_CODES[instance.state]},
            "InstanceType": instance.instance_type,
            "SecurityGroups": instance.groups,  # moto leaves out those given by way of an interface
            "StateReason": instance.state_reason,
            "BootMode": instance.image_boot_mode,
            "CurrentInstanceBootMode": instance.boot_mode,
            "StateTransitionReason": instance.transition_reason,
            "PublicIpAddress": instance.address if instance.is_public else None,
            "PrivateIpAddress": instance.private_address,  # moto's could be a real host's
            "ClientToken": instance.params.get("ClientToken"),
            "SpotInstanceRequestId": instance.request and instance.request.id,
        }


def _wrong_state(instance, verb):
    message = f"The instance '{instance.id}' is not in a state from which it can be {verb}."
    return AwsError("IncorrectInstanceState", message)
