"""The refusals that EC2 makes of a launch request as it stands, and that moto leaves out."""

import base64
from datetime import UTC, datetime

from tests.emulators.aws.records import first_interface
from tests.emulators.aws.storage import root_mapping
from tests.emulators.aws.wire import AwsError

_LARGEST_USER_DATA = 16_384
_TAGGABLE = {"instance", "volume", "network-interface"}


def spot_options(params):
    """None for an on-demand launch."""
    market = params.get("InstanceMarketOptions")
    if market is None:
        return None
    defaults = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
    return {**defaults, **market.get("SpotOptions", {})}


def check_request(params):
    if len(params.get("ClientToken", "")) > 64:
        raise AwsError("InvalidParameterValue", "Client tokens hold up to 64 characters")
    if len(base64.b64decode(params.get("UserData", ""), validate=True)) > _LARGEST_USER_DATA:
        raise AwsError("InvalidParameterValue", "User data is limited to 16384 bytes")
    if "NetworkInterfaces" in params and params.keys() & {"SecurityGroupIds", "SecurityGroups"}:
        _refuse("Network interfaces and instance-level security groups may not be combined")
    spot = spot_options(params)
    taggable = _TAGGABLE | {"spot-instances-request"} if spot else _TAGGABLE
    for each in params.get("TagSpecifications", []):
        if each["ResourceType"] not in taggable:
            message = f"'{each['ResourceType']}' is not a taggable resource type for this operation"
            raise AwsError("InvalidParameterValue", message)
        check_tags({tag["Key"]: tag["Value"] for tag in each["Tags"]})
    if spot:
        kind, behavior = spot["SpotInstanceType"], spot["InstanceInterruptionBehavior"]
        if (kind == "persistent") == (behavior == "terminate"):
            _refuse(f"The request with type '{kind}' is not supported with '{behavior}'.")
        if "ValidUntil" in spot and (
            kind != "persistent" or spot["ValidUntil"] < datetime.now(UTC)
        ):
            _refuse("ValidUntil must lie in the future, and needs a persistent request")


def check_tags(tags):
    """All that a resource would have. Those that AWS itself puts on do not count."""
    if sum(not key.startswith("aws:") for key in tags) > 50:
        raise AwsError("TagLimitExceeded", "A resource takes at most 50 tags.")
    if any(len(key) > 128 or len(value) > 256 for key, value in tags.items()):
        raise AwsError("InvalidParameterValue", "A tag's key or value is too long.")


def check_plan(conditions, instance_type):
    if conditions.is_on_free_plan and not instance_type["FreeTierEligible"]:
        _refuse("The specified instance type is not eligible for Free Tier.")


def firmware_for(image, instance_type):
    """An image with no boot mode gets the type's default, which is BIOS wherever there is one."""
    supported = instance_type["SupportedBootModes"]
    if image.get("BootMode") == "uefi-preferred":
        return "uefi" if "uefi" in supported else "legacy-bios"
    return image.get("BootMode") or ("legacy-bios" if "legacy-bios" in supported else "uefi")


def check_fit(params, image, instance_type):
    architectures = instance_type["ProcessorInfo"]["SupportedArchitectures"]
    if image["State"] != "available":
        raise AwsError("InvalidAMIID.Unavailable", f"AMI '{image['ImageId']}' is {image['State']}")
    if image["Architecture"] not in architectures:
        message = f"The architecture '{image['Architecture']}' of the AMI does not match the type"
        raise AwsError("InvalidParameterValue", message)
    if image["VirtualizationType"] != "hvm":
        _refuse("Virtualization type 'hvm' is required for instances of this type")
    if instance_type["NetworkInfo"]["EnaSupport"] == "required" and not image.get("EnaSupport"):
        _refuse("Enhanced networking with the Elastic Network Adapter (ENA) is required")
    if (boot_mode := firmware_for(image, instance_type)) not in instance_type["SupportedBootModes"]:
        _refuse(f"The instance type does not support an AMI with a boot mode of {boot_mode}")
    smallest = root_mapping(image)["VolumeSize"]
    if root_mapping(params, image["RootDeviceName"]).get("VolumeSize", smallest) < smallest:
        message = f"Volume is smaller than snapshot, expect size >= {smallest}GB"
        raise AwsError("InvalidBlockDeviceMapping", message)


def check_network(moto, params, zone):
    vpc_ids = {
        moto("DescribeSecurityGroups", GroupIds=[each])["SecurityGroups"][0]["VpcId"]
        for each in group_ids(params)
    }
    if subnet_id := first_interface(params).get("SubnetId"):
        [subnet] = moto("DescribeSubnets", SubnetIds=[subnet_id])["Subnets"]
        if subnet["AvailabilityZone"] != zone:
            message = f"Value ({zone}) for parameter availabilityZone is not the subnet's."
            raise AwsError("InvalidParameterValue", message)
        if vpc_ids - {subnet["VpcId"]}:
            message = f"Security group and subnet {subnet_id} belong to different networks."
            raise AwsError("InvalidParameter", message)


def group_ids(params):
    in_interfaces = [
        g for each in params.get("NetworkInterfaces", []) for g in each.get("Groups", [])
    ]
    return params.get("SecurityGroupIds", in_interfaces)


def _refuse(message):
    raise AwsError("InvalidParameterCombination", message)
