"""The parameters of `RunInstances`, for a launch and for its dry run."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from gpud.clouds.aws.boot_modes import BOOT_MODE_KEY
from gpud.clouds.aws.images import BootImage
from gpud.clouds.aws.networks import Network
from gpud.clouds.aws.settings import AwsSettings
from gpud.clouds.aws.tagging import tag_at_creation
from gpud.clouds.tags import Tags
from pricing.offers import Market

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import (
        InstanceNetworkInterfaceSpecificationTypeDef,
        RunInstancesRequestTypeDef,
    )

# An expiry ends a stopped instance, and AWS's texts disagree on whether there is one by default.
_REQUEST_LIFETIME = timedelta(days=3650)


def client_tokens(token: str) -> tuple[str, str]:
    """Returns a launch's two idempotency tokens.

    The second is for the retry without `ValidUntil`, as AWS may have tied the first to the refused
    request.
    """
    return token, f"{token}-no-end"


def launch_request(
    settings: AwsSettings,
    tags: Tags,
    image: BootImage,
    network: Network,
    *,
    instance_type: str,
    zone: str,
    market: Market,
    asked_at: float,
    memo: str = "",
) -> "RunInstancesRequestTypeDef":
    """Builds the whole request but for its user data. The disk gets the size of `image`."""
    labels = tag_at_creation(tags, "instance", memo=memo)
    labels += tag_at_creation(tags, "volume", memo=memo, more={BOOT_MODE_KEY: image.boot_mode})
    labels += tag_at_creation(tags, "network-interface")
    interface: InstanceNetworkInterfaceSpecificationTypeDef = {
        "DeviceIndex": 0,
        "SubnetId": network.subnets[zone],
        "Groups": network.group_ids,
        "AssociatePublicIpAddress": settings.public_ip,
        "DeleteOnTermination": True,
    }
    request: RunInstancesRequestTypeDef = {
        "ClientToken": tags.token,
        "MinCount": 1,
        "MaxCount": 1,
        "ImageId": image.id,
        "InstanceType": instance_type,  # type: ignore[typeddict-item]
        "Placement": {"AvailabilityZone": zone},
        "NetworkInterfaces": [interface],
        "BlockDeviceMappings": [
            {
                "DeviceName": image.root_device,
                "Ebs": {
                    "VolumeType": "gp3",
                    "VolumeSize": image.size_gb,
                    "Encrypted": True,
                    "DeleteOnTermination": False,
                },
            }
        ],
        "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required"},
    }
    if profile := settings.instance_profile:
        is_arn = profile.startswith("arn:")
        request["IamInstanceProfile"] = {"Arn": profile} if is_arn else {"Name": profile}
    if market == "spot":
        # A power-off stops it because the request is persistent; spot has no setting for that.
        request["InstanceMarketOptions"] = {
            "MarketType": "spot",
            "SpotOptions": {
                "SpotInstanceType": "persistent",
                "InstanceInterruptionBehavior": "stop",
                "ValidUntil": datetime.fromtimestamp(int(asked_at), UTC) + _REQUEST_LIFETIME,
            },
        }
        labels += tag_at_creation(tags, "spot-instances-request")
    else:
        request["InstanceInitiatedShutdownBehavior"] = "stop"
    request["TagSpecifications"] = labels
    return request
