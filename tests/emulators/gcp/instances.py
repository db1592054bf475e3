"""The life of an instance, the guest behind it, and its metadata service."""

import re
import time
from dataclasses import dataclass, field
from functools import partial

import asyncssh

from tests.emulators.agent_vm import AgentVm
from tests.emulators.gcp.catalog import GPUS, MACHINE_TYPES
from tests.emulators.gcp.errors import GcpError, invalid, not_found, not_ready
from tests.emulators.gcp.launch_rules import check_launch, metadata_of, violation
from tests.emulators.gcp.project import LINK, fingerprint, name_in, region_of, timestamp
from tests.emulators.vm import Guest, Hardware, loopback_address

_CLIENT = "127.0.0.1"  # where logins come from, as far as a firewall can tell
_ACT_AS = "iam.serviceAccounts.actAs"
# Compute Engine presses the power button, and cuts the power this much later.
_STOP_PATIENCE_S, _PREEMPTION_PATIENCE_S = 120, 30
_WITHOUT_OPEN_MODULE = ("nvidia-tesla-p4", "nvidia-tesla-v100")  # it drives Turing and later
_OLD_HOST_KEYS = (
    "-----BEGIN SSH HOST KEY KEYS-----\r\n"
    f"{asyncssh.generate_private_key('ssh-ed25519').export_public_key().decode()}"
    "-----END SSH HOST KEY KEYS-----\r\n"
)


@dataclass
class Instance:
    record: dict = field(repr=False)
    disk: dict = field(repr=False)
    guest: Guest = field(repr=False)
    attributes: dict = field(default_factory=dict)
    is_preempted: bool = False
    noticed_at: float | None = None  # while a preemption's shutdown is still to come
    boots: int = 0
    console_read_at: float | None = None  # for the first time
    agent_s_keys: list = field(default_factory=list)  # those that Google's agent has put in

    @property
    def id(self):
        return f"{self.zone}/{self.record['name']}"

    @property
    def zone(self):
        return name_in(self.record["zone"])

    @property
    def region(self):
        return region_of(self.zone)

    @property
    def state(self):
        """In the words of the other emulators: Google's word for stopped is TERMINATED."""
        status = self.record["status"].lower()
        return {"terminated": "stopped", "staging": "pending"}.get(status, status)

    @property
    def metadata(self):
        return metadata_of(self.record)


class Instances:
    def __init__(self, project, storage, networks, quotas, identity, metadata_url):
        self.by_number = {}
        self.guest_kind = Guest
        self._project = project
        self._storage = storage
        self._networks = networks
        self._quotas = quotas
        self._identity = identity
        self._metadata_url = metadata_url

    def insert(self, call):
        project, zone, body = self._project, call.places["zone"], call.body
        path = f"{call.path}/{body['name']}"
        project.check_new(path, body)
        check_launch(project, zone, body)
        parameters = body["disks"][0]["initializeParams"]
        disk_path = f"zones/{zone}/disks/{parameters.get('diskName', body['name'])}"
        disk = self._storage.create_disk(
            disk_path, parameters, self._storage.source_for(parameters)
        )
        record = project.add(path, self._describe(zone, body, disk))
        disk["users"] = [record["selfLink"]]
        instance = self.by_number[record["id"]] = Instance(record, disk, self._guest(record, disk))
        instance.guest.instance, instance.guest.disk_gb = instance, int(disk["sizeGb"])

        def finish():
            try:
                self._boot(instance)
            except GcpError:
                record["disks"][0]["autoDelete"] = True
                self._erase(instance)
                raise

        return project.operate("insert", record, finish, "transition")

    def _describe(self, zone, body, disk):
        project, name = self._project, name_in(body["machineType"])
        _, _, gpu, count, ssds = MACHINE_TYPES[name]
        place = f"{LINK}{project.path}/zones/{zone}"
        boot = {
            "type": "PERSISTENT",
            "boot": True,
            "deviceName": "persistent-disk-0",
            "autoDelete": body["disks"][0].get("autoDelete", False),
            "source": disk["selfLink"],
            "diskSizeGb": disk["sizeGb"],
        }
        local = {"type": "SCRATCH", "autoDelete": True, "diskSizeGb": "375"}
        [interface] = body["networkInterfaces"]
        network = project.get(interface["subnetwork"])["network"]
        record = {
            **body,
            "status": "STAGING",
            "metadata": {**body.get("metadata", {}), "fingerprint": fingerprint()},
            "machineType": f"{place}/machineTypes/{name}",
            "disks": [boot, *[local] * ssds],
            "networkInterfaces": [
                {**interface, "network": network, "networkIP": loopback_address()}
            ],
        }
        if gpu:
            built_in = {"acceleratorType": f"{place}/acceleratorTypes/{gpu}"}
            record["guestAccelerators"] = [{**built_in, "acceleratorCount": count}]
        return record

    def _guest(self, record, disk):
        has_scratch = len(record["disks"]) > 1 and self._project.conditions.mounts_local_ssd
        scratch_path = "/mnt/scratch" if has_scratch else None
        hardware = Hardware(scratch_path=scratch_path)
        for attached in record.get("guestAccelerators", ()):
            gpu = name_in(attached["acceleratorType"])
            if gpu not in _WITHOUT_OPEN_MODULE or disk["id"] not in self._storage.with_open_module:
                name, mib, _ = GPUS[gpu]
                hardware = Hardware(name, attached["acceleratorCount"], mib, scratch_path)
        parts = self._storage.folder(disk), hardware, metadata_of(record).get("user-data", "")
        user = next(iter(self._accounts(record)), "ubuntu")  # an emulated VM has only one
        guest = self.guest_kind(*parts, user)
        guest.metadata_url = f"{self._metadata_url}/{record['id']}"
        return guest

    def _boot(self, instance):
        record, conditions = instance.record, self._project.conditions
        record["status"] = "TERMINATED"
        self._quotas.check(record)
        if {instance.zone, instance.region} & conditions.full:
            message = f"The zone '{instance.zone}' does not have enough resources available."
            raise GcpError(503, "ZONE_RESOURCE_POOL_EXHAUSTED", message)
        [interface] = record["networkInterfaces"]
        is_open = self._networks.lets_in(record, _CLIENT, 22)
        if "accessConfigs" in interface:
            address = conditions.next_addresses.pop(0) if conditions.next_addresses else None
            interface["accessConfigs"][0]["natIP"] = instance.guest.boot(address, is_open)
        else:
            instance.guest.boot(interface["networkIP"], is_open)
        record |= {"status": "RUNNING", "lastStartTimestamp": timestamp()}
        instance.is_preempted, instance.noticed_at = False, None
        instance.boots += 1

    def start(self, call):
        instance = self._find(call)
        if instance.record["status"] == "RUNNING":
            return self._project.operate("start", instance.record)
        if instance.record["status"] != (
            "SUSPENDED" if "resume" in call.operation else "TERMINATED"
        ):
            raise not_ready(call.path)
        instance.record["status"] = "STAGING"
        return self._project.operate(
            "start", instance.record, lambda: self._boot(instance), "transition"
        )

    def stop(self, call):
        instance = self._find(call)
        has_ssd = any(disk["type"] == "SCRATCH" for disk in instance.record["disks"])
        if has_ssd and "discardLocalSsd" not in call.query:
            raise invalid("VM has a Local SSD attached but an undefined value for discardLocalSsd.")
        if instance.record["status"] == "STAGING":
            raise not_ready(call.path)
        operation = self.shut_down(instance, "stop")
        if (
            _is_set_to_delete(instance)
            and not self._project.conditions.stop_spares_vms_set_to_delete
        ):
            self._erase(instance)
        return operation

    def preempt(self, instance):
        assert instance.record["scheduling"]["provisioningModel"] == "SPOT"
        instance.is_preempted, instance.noticed_at = True, time.monotonic()
        self._end_notice(instance)

    def _end_notice(self, instance):
        conditions = self._project.conditions
        duration = instance.record["scheduling"].get("preemptionNoticeDuration", {})
        has_notice = int(duration.get("seconds", 0)) and conditions.gives_notice_duration
        if has_notice and time.monotonic() - instance.noticed_at < conditions.delays.notice:
            return
        instance.noticed_at = None
        self.shut_down(instance, "compute.instances.preempted")
        if _is_set_to_delete(instance):
            self._erase(instance)

    def shut_down(self, instance, kind):
        record = instance.record
        if record["status"] != "RUNNING":
            return self._project.operate(kind, record)
        record["status"] = "STOPPING"

        def finish():
            instance.guest.halt()
            for config in record["networkInterfaces"][0].get("accessConfigs", ()):
                del config["natIP"]
            if kind == "suspend":
                record.update(status="SUSPENDED", lastSuspendedTimestamp=timestamp())
            else:
                record.update(status="TERMINATED", lastStopTimestamp=timestamp())

        patience_s = _PREEMPTION_PATIENCE_S if instance.is_preempted else _STOP_PATIENCE_S
        is_down = partial(instance.guest.has_shut_down, patience_s)
        return self._project.operate(kind, record, finish, "transition", is_down)

    def delete(self, call):
        instance = self._find(call)
        if instance.record["status"] in ("STAGING", "STOPPING"):
            raise not_ready(call.path)
        if instance.record.get("deletionProtection"):
            raise invalid("Resource cannot be deleted if it's protected against deletion.")
        instance.record["status"] = "STOPPING"

        return self._project.operate(
            "delete", instance.record, lambda: self._erase(instance), "transition"
        )

    def _erase(self, instance):
        instance.guest.halt()
        for attached in instance.record["disks"]:
            if attached["type"] == "PERSISTENT":
                disk = self._project.get(attached["source"])
                disk.pop("users", None)
                if attached["autoDelete"]:
                    self._storage.erase(disk)
        self._project.remove(instance.record)
        del self.by_number[instance.record["id"]]

    def attach_disk(self, instance, name):
        fields = {"sizeGb": "500", "status": "READY", "users": [instance.record["selfLink"]]}
        disk = self._project.add(f"zones/{instance.zone}/disks/{name}", fields)
        attached = {"type": "PERSISTENT", "deviceName": name, "autoDelete": True}
        instance.record["disks"].append({**attached, "source": disk["selfLink"]})

    def set_metadata(self, call):
        record = self._find(call).record
        if call.body.get("fingerprint") != record["metadata"]["fingerprint"]:
            message = "Supplied fingerprint does not match current metadata fingerprint."
            raise GcpError(412, "conditionNotMet", message)
        record["metadata"]["fingerprint"] = changed = fingerprint()

        def finish():
            if record.get("serviceAccounts") and _ACT_AS in self._project.conditions.denied:
                message = "Ask a project owner to grant you the iam.serviceAccountUser role."
                raise GcpError(400, "SERVICE_ACCOUNT_ACCESS_DENIED", message)
            record["metadata"] = {**call.body, "fingerprint": changed}

        return self._project.operate("setMetadata", record, finish)

    def set_disk_auto_delete(self, call):
        self._project.require("compute.disks.update")
        record = self._find(call).record
        [disk] = [d for d in record["disks"] if d.get("deviceName") == call.query["deviceName"]]
        disk["autoDelete"] = call.query["autoDelete"] == "true"
        return self._project.operate("setDiskAutoDelete", record)

    def serial_output(self, call):
        instance = self._find(call)
        if instance.record["status"] != "RUNNING":
            raise not_ready(call.path)
        conditions, text = self._project.conditions, instance.guest.console().decode()
        instance.console_read_at = instance.console_read_at or time.monotonic()
        since_s = time.monotonic() - instance.console_read_at
        if instance.boots == 1 and since_s < conditions.delays.old_host_keys:
            text = _OLD_HOST_KEYS
        return {"contents": text} if text and conditions.has_console else {}

    def _publish_host_keys(self, instance):
        """Google's agent does so at the first boot only."""
        is_enabled = instance.metadata.get("enable-guest-attributes", "").upper() == "TRUE"
        if is_enabled and instance.boots == 1 and instance.record["status"] == "RUNNING":
            printed = instance.guest.console().decode().rpartition("BEGIN SSH HOST KEY KEYS")[2]
            for kind, key in re.findall(r"((?:ssh|ecdsa)-\S+) (AAAA\S+)", printed):
                instance.attributes.setdefault(f"hostkeys/{kind}", key)

    def guest_attributes(self, call):
        instance, conditions = self._find(call), self._project.conditions
        if (policy := "compute.disableGuestAttributesAccess") in conditions.constraints:
            raise violation(self._project, policy)
        if instance.record["status"] != "RUNNING" and not conditions.has_attributes_while_stopped:
            raise not_ready(call.path)
        self._publish_host_keys(instance)
        namespace = call.query["queryPath"].removesuffix("/")
        items = [
            {"namespace": namespace, "key": name_in(path), "value": value}
            for path, value in instance.attributes.items()
            if path.startswith(f"{namespace}/")
        ]
        if not items:
            raise not_found(call.query["queryPath"])
        return {"queryValue": {"items": items}}

    def settle(self):
        for instance in list(self.by_number.values()):
            instance.record["disks"][0]["diskSizeGb"] = instance.disk["sizeGb"]
            instance.guest.disk_gb = int(instance.disk["sizeGb"])
            if instance.record["status"] == "RUNNING" and instance.guest.has_powered_off():
                self.shut_down(instance, "compute.instances.guestTerminate")
            if instance.record["status"] == "RUNNING" and isinstance(instance.guest, AgentVm):
                self._run_agent(instance)
            if instance.noticed_at is not None:
                self._end_notice(instance)

    def _run_agent(self, instance):
        """It replaces the keys that it put in, and leaves the others."""
        guest = instance.guest
        wanted = self._accounts(instance.record).get(guest.user, [])
        if wanted != instance.agent_s_keys:
            guest.authorize(
                [k for k in guest.authorized() if k not in instance.agent_s_keys] + wanted
            )
            instance.agent_s_keys = list(wanted)

    def _accounts(self, record):
        """The keys of each user. OS Login shuts out those in metadata."""
        own, shared = metadata_of(record), self._project.conditions.project_metadata
        if {**shared, **own}.get("enable-oslogin", "").upper() == "TRUE":
            return {self._identity.username: self._identity.ssh_keys}
        is_blocked = own.get("block-project-ssh-keys", "").upper() == "TRUE"
        accounts = {}
        for source in (own, {} if is_blocked else shared):
            for line in source.get("ssh-keys", "").splitlines():
                user, _, key = line.partition(":")
                accounts.setdefault(user, []).append(key)
        return accounts

    def _find(self, call):
        path = f"zones/{call.places['zone']}/instances/{call.places['instance']}"
        return self.by_number[self._project.get(path)["id"]]


def _is_set_to_delete(instance):
    return instance.record["scheduling"].get("instanceTerminationAction") == "DELETE"
