"""What Compute Engine refuses in a request for an instance, beyond its discovery document."""

import re

from tests.emulators.gcp.catalog import MACHINE_TYPES
from tests.emulators.gcp.errors import GcpError, invalid, not_found
from tests.emulators.gcp.project import name_in, region_of

_HYPERDISK_ONLY = ("a3-ultra", "a4-", "g4-")
_GVNIC_ONLY = ("a3-", "a4-", "g4-")
_SPOT_ONLY = r"a3-highgpu-[124]g|a3-ultra.*|a4-.*"
_MOST_CPUS = {
    "nvidia-tesla-t4": {1: 48, 2: 48, 4: 96},
    "nvidia-tesla-p4": {1: 24, 2: 48, 4: 96},
    "nvidia-tesla-v100": {1: 12, 2: 24, 4: 48, 8: 96},
}
_LONGEST_METADATA_VALUE = 256 * 1024


def metadata_of(vm):
    return {each["key"]: each["value"] for each in vm.get("metadata", {}).get("items", ())}


def check_launch(project, zone, body):
    name = _named_in_zone(zone, "machineTypes", body["machineType"])
    if not project.catalog.sells(zone, name):
        raise invalid(f"Machine type with name '{name}' does not exist in zone '{zone}'.")
    for attached in body.get("guestAccelerators", ()):
        gpu = _named_in_zone(zone, "acceleratorTypes", attached["acceleratorType"])
        if not project.catalog.sells(zone, gpu):
            raise not_found(f"{project.path}/zones/{zone}/acceleratorTypes/{gpu}")
        most_cpus = _MOST_CPUS.get(gpu, {}).get(attached["acceleratorCount"], 0)
        if not name.startswith("n1-") or MACHINE_TYPES[name][0] > most_cpus:
            raise _incompatible(name, gpu)
    _check_scheduling(name, body)
    _check_notice(project.conditions, body.get("scheduling", {}))
    [disk] = body["disks"]
    disk_type = _named_in_zone(zone, "diskTypes", disk["initializeParams"]["diskType"])
    if disk_type != ("hyperdisk-balanced" if name.startswith(_HYPERDISK_ONLY) else "pd-balanced"):
        raise _incompatible(disk_type, name)
    [interface] = body["networkInterfaces"]
    if name.startswith(_GVNIC_ONLY) and interface.get("nicType") != "GVNIC":
        raise _incompatible("VIRTIO_NET", name)
    if f"/regions/{region_of(zone)}/" not in project.get(interface["subnetwork"])["selfLink"]:
        raise invalid("Scope of the specified subnetwork doesn't match the scope of the instance.")
    if any(len(value) > _LONGEST_METADATA_VALUE for value in metadata_of(body).values()):
        raise invalid("A metadata value is too large.")
    _check_rights(project, body, interface)
    _check_policies(project, body, interface)


def _check_scheduling(name, body):
    scheduling = body.get("scheduling", {})
    is_spot = scheduling.get("provisioningModel") == "SPOT"
    terminates = scheduling.get("onHostMaintenance") == "TERMINATE"
    if (is_spot or MACHINE_TYPES[name][2] or body.get("guestAccelerators")) and not terminates:
        raise invalid("Scheduling must have onHostMaintenance be one of: [TERMINATE].")
    if name.startswith("e2-") and terminates and not is_spot:
        raise invalid("e2 instances do not support TERMINATE unless they are preemptible.")
    if is_spot and scheduling.get("automaticRestart", True):
        raise invalid("Scheduling must have automaticRestart be false for a Spot VM.")
    if re.fullmatch(_SPOT_ONLY, name) and not is_spot:
        raise invalid(f"{name} is not sold with the standard provisioning model.")


def _check_notice(conditions, scheduling):
    if notice := scheduling.get("preemptionNoticeDuration"):
        is_taken = conditions.takes_notice_duration and scheduling["provisioningModel"] == "SPOT"
        if not is_taken or int(notice["seconds"]) not in (0, 120):
            raise invalid("Invalid value for field 'resource.scheduling'.")


def _check_rights(project, body, interface):
    needs = {
        "disks.create": True,
        "subnetworks.use": True,
        "subnetworks.useExternalIp": interface.get("accessConfigs"),
        "disks.setLabels": body["disks"][0]["initializeParams"].get("labels"),
        "instances.setLabels": body.get("labels"),
        "instances.setMetadata": body.get("metadata"),
        "instances.setTags": body.get("tags", {}).get("items"),
        "instances.setServiceAccount": body.get("serviceAccounts"),
    }
    project.require(*(f"compute.{name}" for name, applies in needs.items() if applies))


def _check_policies(project, body, interface):
    switches = {key: value.upper() for key, value in metadata_of(body).items()}
    is_os_login_off = switches.get("enable-oslogin") == "FALSE"
    has_secure_boot = body.get("shieldedInstanceConfig", {}).get("enableSecureBoot")
    has_attributes = switches.get("enable-guest-attributes") == "TRUE"
    violations = {
        "compute.requireOsLogin": is_os_login_off and project.conditions.refuses_os_login_off,
        "compute.managed.requireOsLogin": is_os_login_off,
        "compute.vmExternalIpAccess": interface.get("accessConfigs"),
        "compute.requireShieldedVm": not has_secure_boot,
        "compute.disableGuestAttributesAccess": False,  # this one refuses their reading
        "compute.managed.disableGuestAttributesAccess": has_attributes,
    }
    for constraint in sorted(project.conditions.constraints):
        if violations[constraint]:
            raise violation(project, constraint)


def violation(project, constraint):
    message = f"Constraint constraints/{constraint} violated for project {project.id}."
    if ".managed." in constraint:
        message = f'Operation denied by org policy: ["constraints/{constraint}": "Not allowed."].'
    return GcpError(412, "conditionNotMet", message)


def _named_in_zone(zone, collection, link):
    if not re.search(f"(^|/)zones/{zone}/{collection}/[^/]+$", link):
        raise invalid(f"Invalid value: '{link}'. The URL is malformed, or in another zone.")
    return name_in(link)


def _incompatible(*features):
    message = f"[{', '.join(features)}] features are not compatible for creating instance."
    return GcpError(400, "badRequest", message)
