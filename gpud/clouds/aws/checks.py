"""What `gpud doctor` finds out about a region, by reading and by dry runs."""

import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from botocore import xform_name
from botocore.exceptions import ClientError

from gpud.clouds.aws.calls import CALLS
from gpud.clouds.aws.connection import Connection, EC2Client
from gpud.clouds.aws.failures import POLICY, code_of, explain, kind_of
from gpud.clouds.aws.firewalls import new_group, ssh_from
from gpud.clouds.aws.images import BootImage, BootImages
from gpud.clouds.aws.launch_request import launch_request
from gpud.clouds.aws.networks import Network, Networks
from gpud.clouds.aws.prices import Prices
from gpud.clouds.aws.quotas import fetch_quotas
from gpud.clouds.aws.saving import registration
from gpud.clouds.aws.tagging import tag_list
from gpud.clouds.errors import Invalid, LoginFailed
from gpud.clouds.findings import Verdict, run_check
from gpud.clouds.interface import Finding, Topic
from gpud.clouds.tags import Tags
from pricing.aws_quotas import CPU_ONLY

_TRIAL_TYPE = "g4dn.xlarge"  # the GPU type that the most regions sell
_MOST_NAMED = 12
_ONLY_FOR_OWN_GROUPS = (
    "AuthorizeSecurityGroupIngress",
    "CreateSecurityGroup",
    "DeleteSecurityGroup",
    "RevokeSecurityGroupIngress",
)
# gpud works without these calls, apart from the feature named beside each.
_OPTIONAL = {
    "AuthorizeSecurityGroupEgress": "`--nodes` with `security_groups`",
    "DeleteTags": "`gpud release`",
    "DescribeInstanceAttribute": "`gpud adopt`",
    "RevokeSecurityGroupEgress": "`--nodes` with `security_groups`",
}


@dataclass
class Checks:
    connection: Connection
    networks: Networks
    images: BootImages
    prices: Prices

    def run_checks(self, region: str, owner: str) -> list[Finding]:
        return _RegionChecks(self, region, owner).findings()


class _RegionChecks:
    def __init__(self, parts: Checks, region: str, owner: str) -> None:
        self._connection, self._settings = parts.connection, parts.connection.settings
        self._networks, self._images, self._prices = parts.networks, parts.images, parts.prices
        self._region = region
        token = str(uuid.uuid4())
        self._tags = Tags(
            owner=owner, machine_id="doctor", machine_name="doctor", generation=1, token=token
        )
        # Earlier checks fill these in for later ones.
        self._network: Network | None = None
        self._image: BootImage | None = None
        self._may_launch = False

    def findings(self) -> list[Finding]:
        checks: dict[Topic, Callable[[], Verdict]] = {
            "network": self._check_network,
            "image": self._check_image,
            "permissions": self._check_permissions,
            "self-stop": self._check_self_stop,
            "quota": self._check_quota,
            "prices": self._check_prices,
        }
        try:
            return [run_check(topic, check) for topic, check in checks.items()]
        except LoginFailed as error:
            return [Finding(topic="login", is_fine=False, detail=str(error))]

    def _check_network(self) -> Verdict:
        network = self._network = self._networks.check(self._region)
        kind = "public" if self._settings.public_ip else "private"
        zones = ", ".join(sorted(network.subnets))
        return Verdict(True, f"{network.vpc_id} takes machines with {kind} addresses in {zones}.")

    def _check_image(self) -> Verdict:
        self._images.refresh(self._region)
        image = self._image = self._images.default(self._region, "x86_64")
        return Verdict(True, f"The Deep Learning AMI is {image.id}, of {image.size_gb} GB.")

    def _check_permissions(self) -> Verdict:
        trials = self._trials()
        with self._connection.ec2(self._region) as ec2:
            verdicts = {call: _dry_run(ec2, call, params) for call, params in trials.items()}
        self._may_launch = bool(verdicts.get("RunInstances"))
        refused = [call for call, verdict in verdicts.items() if verdict is False]
        if denied := [f"ec2:{call}" for call in refused if call not in _OPTIONAL]:
            fix = f"Have an administrator apply {POLICY}."
            if self._settings.instance_profile and "ec2:RunInstances" in denied:
                fix += " With `instance_profile`, a launch also needs iam:PassRole."
            if "ec2:CreateSecurityGroup" in denied:
                fix += " Or name a group in `security_groups` in [clouds.aws]."
            return Verdict(False, f"The login may not use {', '.join(denied)}.", fix)
        detail = f"Dry runs of {sum(map(bool, verdicts.values()))} calls were allowed."
        if unsure := sorted(c for c in {*verdicts, "RunInstances"} if verdicts.get(c) is None):
            detail += f" No verdict could be had on {', '.join(unsure)}."
        if refused:
            needs = ", ".join(f"ec2:{call} (for {_OPTIONAL[call]})" for call in refused)
            detail += f" The login may not use {needs}, which {POLICY} allows."
        return Verdict(self._may_launch or None, detail)

    def _check_self_stop(self) -> Verdict:
        if not self._may_launch:
            return Verdict(None, "No dry run of a launch has passed.")
        detail = "A dry run allowed a spot instance that a power-off stops, with no credential."
        return Verdict(True, detail)

    def _check_quota(self) -> Verdict:
        quotas = [q for q in fetch_quotas(self._connection, self._region) if q.id not in CPU_ONLY]
        if usable := [f"{quota.free:g} of {quota.name}" for quota in quotas if quota.free]:
            return Verdict(True, f"Free vCPUs: {', '.join(usable)}.")
        if any(quota.limit is None for quota in quotas):
            return Verdict(None, "AWS does not give the GPU quotas.")
        fix = f"gpud quota request --gpu L4 --cloud aws --region {self._region}"
        return Verdict(False, f"No GPU quota is free in {self._region}.", fix)

    def _check_prices(self) -> Verdict:
        reading = self._prices.read(self._region)
        if reading.failure:
            raise reading.failure
        detail = f"{len(reading.offers)} offers are priced."
        if unpriced := reading.unpriced:
            more = f" and {len(unpriced) - _MOST_NAMED} more" if unpriced[_MOST_NAMED:] else ""
            detail += f" Left out, with no price: {', '.join(unpriced[:_MOST_NAMED])}{more}."
        return Verdict(bool(reading.offers), detail)

    def _trials(self) -> Mapping[str, Mapping[str, object]]:
        """Returns each dry run's parameters. The ids name nothing, so no call could do harm."""
        tags, network, image = self._tags, self._network, self._image
        instance, volume, snapshot, ami, group, interface, request, vpc = (
            f"{prefix}-{'0' * 17}"
            for prefix in ("i", "vol", "snap", "ami", "sg", "eni", "sir", "vpc")
        )
        name, source = f"gpud-{tags.token}", {"SourceRegion": self._region}
        instances = {"InstanceIds": [instance]}
        rule = {"GroupId": group, "IpPermissions": ssh_from(self._settings.allow_from)}
        trials: dict[str, Mapping[str, object]] = {
            **{call: {} for call in CALLS["ec2"] if call.startswith("Describe")},
            **{f"{verb}Instances": instances for verb in ("Start", "Stop", "Terminate")},
            "AuthorizeSecurityGroupEgress": rule,
            "AuthorizeSecurityGroupIngress": rule,
            "CancelSpotInstanceRequests": {"SpotInstanceRequestIds": [request]},
            "CopyImage": {"Name": name, "SourceImageId": ami, **source},
            "CopySnapshot": {"SourceSnapshotId": snapshot, **source},
            "CreateSecurityGroup": new_group(network.vpc_id if network else vpc, name, tags),
            "CreateSnapshot": {"VolumeId": volume},
            "CreateTags": {"Resources": [volume], "Tags": tag_list(tags)},
            "DeleteNetworkInterface": {"NetworkInterfaceId": interface},
            "DeleteSecurityGroup": {"GroupId": group},
            "DeleteSnapshot": {"SnapshotId": snapshot},
            "DeleteTags": {"Resources": [volume], "Tags": tag_list(tags)},
            "DeleteVolume": {"VolumeId": volume},
            "DeregisterImage": {"ImageId": ami},
            "DescribeInstanceAttribute": {"InstanceId": instance, "Attribute": "instanceType"},
            "GetConsoleOutput": {"InstanceId": instance},
            "ModifyInstanceAttribute": {"InstanceId": instance, "Attribute": "blockDeviceMapping"},
            "ModifyVolume": {"VolumeId": volume, "Size": 100},
            "RegisterImage": registration(name, snapshot, "x86_64", tags),
            "RevokeSecurityGroupEgress": rule,
            "RevokeSecurityGroupIngress": rule,
        }
        if self._region in self._settings.security_groups:
            for call in _ONLY_FOR_OWN_GROUPS:
                del trials[call]
        if network and image:
            trials["RunInstances"] = launch_request(
                self._settings,
                tags,
                image,
                network,
                instance_type=_TRIAL_TYPE,
                zone=min(network.subnets),
                market="spot",
                asked_at=time.time(),
            )
        return trials


def _dry_run(ec2: EC2Client, call: str, params: Mapping[str, object]) -> bool | None:
    """Says whether the login may make the call.

    None if EC2 objects to something else first, such as an id that names nothing.
    """
    try:
        getattr(ec2, xform_name(call))(DryRun=True, **params)
    except ClientError as error:
        verdict = {"DryRunOperation": True, "UnauthorizedOperation": False}.get(code_of(error))
        if verdict is None and kind_of(error) is LoginFailed:
            raise
        if verdict is None and call == "RunInstances" and issubclass(kind_of(error), Invalid):
            raise Invalid(explain(error, ec2.meta.region_name)) from None
        return verdict
    return None
