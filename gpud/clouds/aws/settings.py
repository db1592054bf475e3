"""The [clouds.aws] table of the settings."""

from msgspec import field

from gpud.clouds.settings import CloudSettings


class AwsSettings(CloudSettings, frozen=True, kw_only=True):
    profile: str = ""
    endpoint_url: str = ""
    advisor_url: str = ""  # empty: AWS's own, unless another endpoint is in use

    # These two map a region to ids, which are separated by commas.
    networks: dict[str, str] = field(default_factory=dict)  # a VPC, or some of its subnets
    security_groups: dict[str, str] = field(default_factory=dict)  # in place of gpud's own
    instance_profile: str = ""  # a name or an ARN
