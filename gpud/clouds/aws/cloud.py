"""AWS behind the `Cloud` interface."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from gpud.clouds.aws import instances, resources
from gpud.clouds.aws.access import Access, read_sent_keys_command
from gpud.clouds.aws.adoption import Adoption
from gpud.clouds.aws.checks import Checks
from gpud.clouds.aws.connection import Connection
from gpud.clouds.aws.firewalls import Firewalls
from gpud.clouds.aws.images import BootImages
from gpud.clouds.aws.launch import SCRATCH_PATH, Launcher
from gpud.clouds.aws.networks import Networks
from gpud.clouds.aws.peers import Peers
from gpud.clouds.aws.prices import Prices
from gpud.clouds.aws.quotas import Quotas
from gpud.clouds.aws.saving import Saver
from gpud.clouds.aws.settings import AwsSettings
from gpud.clouds.interface import Cloud, Instance, LaunchSpec, Resource, StopRecord, Traits
from pricing.offers import Fees
from pricing.regions import GROUPS, plain_name


class AwsCloud(Cloud):
    name = "aws"
    traits = Traits(
        fees=Fees(disk_gb_month=0.08, ip_per_hour=0.005, image_gb=75),  # as in us-east-1
        poll_s=2,
        listing_lag_s=90,
        scratch_path=SCRATCH_PATH,
    )

    def __init__(self, settings: AwsSettings, folder: Path, login: Mapping[str, str]) -> None:
        """`login` holds the AWS_* variables to follow. Those of this process are not read."""
        self._settings = settings
        command = read_sent_keys_command(settings.vm_metadata_url)
        self.traits = msgspec.structs.replace(self.traits, read_sent_keys=command)
        self._connection = connection = Connection(settings, folder, login)
        self._firewalls = Firewalls(settings.allow_from)
        boot_images, networks = BootImages(connection), Networks(connection)
        self.pricing = prices = Prices(connection, boot_images, networks)
        self.images = self._saver = Saver(connection, boot_images)
        self.quotas = Quotas(connection)
        self.disks = instances.Disks(connection)
        self.peers = Peers(connection)
        self.keys = self._access = Access(connection)
        self.recovery = resources.Recovery(connection)
        self.adoption = Adoption(connection)
        self.checks = Checks(connection, networks, boot_images, prices)
        self._launcher = Launcher(connection, networks, boot_images, self._firewalls, self._saver)

    def account(self) -> str:
        return self._connection.account()

    def regions(self) -> list[str]:
        named = dict.fromkeys(map(plain_name, self._settings.regions))
        if named and named.keys().isdisjoint(GROUPS):
            return list(named)
        with self._connection.ec2(self._connection.home_region()) as ec2:
            return sorted(region["RegionName"] for region in ec2.describe_regions()["Regions"])

    def launch(self, spec: LaunchSpec) -> Instance:
        return self._launcher.launch(spec)

    def instances(self, region: str, owner: str) -> list[Instance]:
        with self._connection.ec2(region) as ec2:
            return instances.list_instances(ec2, owner, self._settings.public_ip)

    def start(self, instance: Instance) -> None:
        with self._connection.ec2(instance.region) as ec2:
            instances.start(ec2, instance)

    def stop(self, instance: Instance) -> None:
        with self._connection.ec2(instance.region) as ec2:
            instances.stop(ec2, instance)

    def host_keys(self, instance: Instance) -> list[str]:
        return self._access.host_keys(instance)

    def stop_record(self, instance: Instance) -> StopRecord | None:
        return self._access.stop_record(instance)

    def resources(self, region: str, owner: str) -> list[Resource]:
        with self._connection.ec2(region) as ec2:
            return resources.list_resources(ec2, owner)

    def delete(self, resource: Resource) -> None:
        self._firewalls.forget(resource.id)
        self._saver.forget(resource.id)
        with self._connection.ec2(resource.region) as ec2:
            resources.delete(ec2, resource)
