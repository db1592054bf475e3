"""Where in a region machines go: the default VPC or a chosen one, checked before any is made."""

import re
import time
from pathlib import Path

from msgspec import Struct, structs

from gpud.clouds.aws.cache import is_fresh, recall, remember
from gpud.clouds.aws.connection import Connection, EC2Client
from gpud.clouds.aws.firewalls import admits_ssh
from gpud.clouds.aws.listing import Record, describe
from gpud.clouds.aws.tagging import where
from gpud.clouds.errors import Invalid
from pricing.offers import Offer

_GROUP = re.compile(r"sg-[0-9a-f]+")
_NETWORK = re.compile(r"vpc-[0-9a-f]+|subnet-[0-9a-f]+( subnet-[0-9a-f]+)*")


class Network(Struct, frozen=True, kw_only=True):
    vpc_id: str
    is_chosen: bool
    subnets: dict[str, str]  # a usable subnet's id, by zone
    group_ids: list[str]  # from the settings
    version: str
    checked_at: float

    def objection(self, zone: str) -> str | None:
        if zone in self.subnets:
            return None
        if self.is_chosen:
            return f"`networks` in [clouds.aws] gives no usable subnet in {zone}"
        return f"No default subnet in {zone} is usable"

    def mark_unfit(self, offers: list[Offer]) -> list[Offer]:
        return [structs.replace(o, unfit=o.unfit or self.objection(o.zone)) for o in offers]


class Networks:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._settings = connection.settings

    def get(self, region: str) -> Network:
        known = self.last_seen(region)
        return known if known and is_fresh(known.checked_at) else self.check(region)

    def last_seen(self, region: str) -> Network | None:
        known = recall(self._path(region), Network)
        return known if known and known.version == self._connection.version else None

    def refresh(self, region: str) -> Network | None:
        """Checks a network that was chosen or used before, so that a launch seldom has to."""
        is_wanted = region in self._settings.networks or self._path(region).exists()
        return self.check(region) if is_wanted else None

    def forget(self, region: str) -> None:
        self._path(region).unlink(missing_ok=True)

    def check(self, region: str) -> Network:
        try:
            with self._connection.ec2(region) as ec2:
                subnets = self._subnets(ec2, region)
                vpc_id = subnets[0]["VpcId"]
                if self._settings.public_ip:
                    subnets = self._routed(ec2, region, subnets)
                group_ids = self._groups(ec2, region, vpc_id)
        except Invalid:
            self.forget(region)
            raise
        # The order is fixed, as a repeated launch must name the same subnet.
        subnets.sort(key=lambda subnet: subnet["SubnetId"])
        network = Network(
            vpc_id=vpc_id,
            is_chosen=region in self._settings.networks,
            subnets={subnet["AvailabilityZone"]: subnet["SubnetId"] for subnet in subnets},
            group_ids=group_ids,
            version=self._connection.version,
            checked_at=time.time(),
        )
        remember(self._path(region), network)
        return network

    def _subnets(self, ec2: EC2Client, region: str) -> list[Record]:
        if region not in self._settings.networks:
            if subnets := describe(ec2, "subnet", where("default-for-az", "true")):
                return subnets
            raise Invalid(
                f"AWS {region} has no default VPC with subnets. Name a VPC in `networks` in "
                f"[clouds.aws], or run `aws ec2 create-default-vpc --region {region}`."
            )
        setting = f"`networks.{region}` in [clouds.aws]"
        ids = _ids(self._settings.networks[region])
        if not _NETWORK.fullmatch(" ".join(ids)):
            raise Invalid(f'{setting} must be like "vpc-0a1b" or "subnet-0a1b, subnet-2c3d".')
        by = "vpc-id" if ids[0].startswith("vpc-") else "subnet-id"
        subnets = describe(ec2, "subnet", where(by, *ids))
        found = {subnet[field] for subnet in subnets for field in ("VpcId", "SubnetId")}
        if missing := [each for each in ids if each not in found]:
            raise Invalid(f"AWS {region} finds no subnet for {missing[0]}. Correct {setting}.")
        if len({subnet["VpcId"] for subnet in subnets}) > 1:
            raise Invalid(f"The subnets of {setting} must be in one VPC.")
        return subnets

    def _routed(self, ec2: EC2Client, region: str, subnets: list[Record]) -> list[Record]:
        """Returns the subnets that have a route to the internet."""
        vpc_id = subnets[0]["VpcId"]
        tables = describe(ec2, "route table", where("vpc-id", vpc_id))
        routes = {
            "main" if link.get("Main") else link.get("SubnetId"): table["Routes"]
            for table in tables
            for link in table.get("Associations", [])
        }
        routed = [
            subnet
            for subnet in subnets
            if any(map(_leads_out, routes.get(subnet["SubnetId"], routes.get("main", []))))
        ]
        if routed:
            return routed
        # Stand-ins for AWS, such as moto, give their default VPC no routes beyond the local one.
        # They speak plain HTTP, unlike AWS's own FIPS and private endpoints.
        is_bare = all(r.get("GatewayId") == "local" for table in tables for r in table["Routes"])
        is_default = region not in self._settings.networks
        if is_bare and is_default and self._connection.custom_endpoint().startswith("http:"):
            return subnets
        raise Invalid(
            f"In AWS {region}, {self._settings.networks.get(region, 'the default VPC')} has no "
            "route to an internet gateway, so a public address there could not be reached. In "
            "[clouds.aws], name a public subnet in `networks`, or set `public_ip = false`, with "
            "`jump` or `proxy_command` unless this computer reaches the VPC."
        )

    def _groups(self, ec2: EC2Client, region: str, vpc_id: str) -> list[str]:
        setting = f"`security_groups.{region}` in [clouds.aws]"
        ids = _ids(self._settings.security_groups.get(region, ""))
        if not ids:
            return []
        if not all(map(_GROUP.fullmatch, ids)):
            raise Invalid(f'{setting} must be like "sg-0a1b" or "sg-0a1b, sg-2c3d".')
        groups = describe(ec2, "firewall", where("group-id", *ids) + where("vpc-id", vpc_id))
        if missing := sorted(set(ids) - {group["GroupId"] for group in groups}):
            raise Invalid(f"The VPC {vpc_id} has no group {missing[0]}. Correct {setting}.")
        # A proxy command, such as Session Manager's, may need no open port.
        if not (self._settings.proxy_command or any(map(admits_ssh, groups))):
            raise Invalid(f"No group of {setting} lets SSH in. Open TCP port 22 in one of them.")
        return ids

    def _path(self, region: str) -> Path:
        return self._connection.folder / f"network-{region}.json"


def _ids(text: str) -> list[str]:
    return list(dict.fromkeys(text.replace(",", " ").split()))


def _leads_out(route: Record) -> bool:
    """Says whether a route reaches the internet, by a gateway or a firewall appliance."""
    is_everywhere = route.get("DestinationCidrBlock") == "0.0.0.0/0"
    gateway = route.get("GatewayId", "")
    is_gateway = gateway.startswith("igw-") or (is_everywhere and gateway.startswith("vpce-"))
    return is_gateway and "DestinationCidrBlock" in route and route.get("State") != "blackhole"
