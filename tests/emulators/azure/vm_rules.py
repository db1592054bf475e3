"""Why Azure refuses a request for a VM at once."""

import base64
import re

from tests.emulators.azure.wire import ArmError


def _require(is_met, message, code="InvalidParameter", status=400):
    if not is_met:
        raise ArmError(code, message, status)


def check_size(catalog, vm):
    name, region = vm["properties"]["hardwareProfile"]["vmSize"], vm["location"]
    _require(name in catalog.sizes, f"The VM size {name} is not available in the current region.")
    zones = set(vm.get("zones", ()))
    _require(zones <= set(catalog.zones(region)), "No such zone.", "AvailabilityZoneNotSupported")
    closed = catalog.restricted.get((region, name), [])
    is_open = closed is not None and not zones & set(closed)
    _require(is_open, f"{name} is currently not available in '{region}'.", "SkuNotAvailable", 409)
    return catalog.sizes[name]


def check_disk(size, vm, disk):
    """`disk` is the record that the system disk has, or would have."""
    storage, held = vm["properties"]["storageProfile"], disk["properties"]
    _require(
        size.takes_premium_disk or disk["sku"]["name"] != "Premium_LRS",
        "The VM size does not support the storage account type Premium_LRS.",
    )
    _require(held["hyperVGeneration"] in size.generations, "Wrong generation.", "BadRequest")
    controller = storage.get("diskControllerType", "SCSI")
    _require(
        controller in size.controllers
        and controller in held["supportedCapabilities"]["diskControllerTypes"],
        "The VM size cannot boot with the OS image or disk's controller types.",
    )
    _require(
        _is_trusted_launch(held) == _is_trusted_launch(vm["properties"]),
        "Security type of VM is not compatible with the security type of attached OS Disk.",
        "BadRequest",
    )
    _require(disk.get("zones") == vm.get("zones"), "The disk is in another zone.", "BadRequest")
    _require(not disk.get("managedBy"), "The disk is in use.", "OperationNotAllowed", 409)
    wanted_gb = storage["osDisk"].get("diskSizeGB", held["diskSizeGB"])
    _require(held["diskSizeGB"] <= wanted_gb <= 4095, "Bad disk size.", "OperationNotAllowed", 409)


def check_security(conditions, size, vm, image):
    """`image` holds the properties of a gallery image's definition, if the VM boots one."""
    properties = vm["properties"]
    security, is_trusted = properties.get("securityProfile", {}), _is_trusted_launch(properties)
    _require(
        is_trusted
        or {"name": "SecurityType", "value": "TrustedLaunch"} not in image.get("features", ()),
        "The provided gallery image only supports VMs with 'TrustedLaunch' security type.",
        "BadRequest",
    )
    _require(
        not (is_trusted and size.capabilities.get("TrustedLaunchDisabled")),
        "The VM size is not supported for 'TrustedLaunch' security type.",
        "BadRequest",
    )
    _require(
        not (conditions.refuses_standard_security and security.get("securityType") == "Standard"),
        "The value 'Standard' is not available for property 'securityType' until the feature "
        "Microsoft.Compute/UseStandardSecurityType is registered for the subscription.",
        "BadRequest",
    )
    is_unsigned = security.get("uefiSettings", {}).get("secureBootEnabled") is False
    _require(
        not (conditions.needs_secure_boot and is_unsigned),
        "The attached disk needs 'uefiSettings.secureBootEnabled'.",
        "BadRequest",
    )


def _is_trusted_launch(properties):
    return properties.get("securityProfile", {}).get("securityType") == "TrustedLaunch"


def check_guest(vm, image):
    properties = vm["properties"]
    profile = properties.get("osProfile")
    is_attached = properties["storageProfile"]["osDisk"]["createOption"] == "Attach"
    if is_attached or image.get("osState") == "Specialized":
        _require(not profile, "Parameter 'osProfile' is not allowed.")
    else:
        _require(profile, "Required parameter 'osProfile' is missing (null).")
        _require(re.fullmatch(r"[A-Za-z0-9.-]{1,64}", profile["computerName"]), "Bad host name.")
        for key in profile["linuxConfiguration"]["ssh"]["publicKeys"]:
            _require(
                key["keyData"].startswith(("ssh-rsa ", "ssh-ed25519 ")),
                "The value of parameter linuxConfiguration.ssh.publicKeys.keyData is invalid.",
            )
    _require(
        len(base64.b64decode(properties.get("userData", ""))) <= 65536, "userData is too long."
    )
    is_spot = properties.get("priority") == "Spot"
    _require(is_spot or "evictionPolicy" not in properties, "Only Spot VMs are evicted.")
