"""AWS behind the `Cloud` interface."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from gpud.clouds.aws import access, adoption, instances, peers, quotas, resources
from gpud.clouds.aws.advisor import Advisor
from gpud.clouds.aws.checks import Examination
from gpud.clouds.aws.connection import Connection
from gpud.clouds.aws.firewalls import Firewalls
from gpud.clouds.aws.images import BootImages
from gpud.clouds.aws.launch import SCRATCH_PATH, Launcher
from gpud.clouds.aws.networks import Networks
from gpud.clouds.aws.prices import Prices
from gpud.clouds.aws.saving import Saver
from gpud.clouds.aws.settings import AwsSettings
from gpud.clouds.errors import CloudError
from gpud.clouds.interface import (
    Finding,
    Image,
    Instance,
    LaunchSpec,
    QuotaRequest,
    Resource,
    StopRecord,
    Traits,
    UnmanagedVm,
)
from gpud.clouds.tags import Tags
from gpud.util.logins import without_secrets
from pricing import aws_quotas
from pricing.offers import Fees, Offer
from pricing.quotas import Need, Quota
from pricing.regions import GROUPS, plain_name


class AwsCloud:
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
        command = access.read_sent_keys_command(settings.vm_metadata_url)
        self.traits = msgspec.structs.replace(self.traits, read_sent_keys=command)
        chosen = msgspec.json.encode([settings, without_secrets(login)], order="sorted")
        self._version = hashlib.sha256(chosen).hexdigest()[:16]
        self._connection = Connection(settings, login)
        self._prices = Prices(self._connection, folder, self._version)
        self._images = BootImages(self._connection, folder)
        self._advisor = Advisor(self._connection, folder, settings.advisor_url)
        self._networks = Networks(self._connection, settings, folder, self._version)
        self._firewalls = Firewalls(settings.allow_from)
        self._saver = Saver()
        self._launcher = Launcher(
            self._connection, settings, self._networks, self._images, self._firewalls, self._saver
        )

    def account(self) -> str:
        return self._connection.account()

    def prices_version(self) -> str:
        return self._version

    def regions(self) -> list[str]:
        named = dict.fromkeys(map(plain_name, self._settings.regions))
        if named and named.keys().isdisjoint(GROUPS):
            return list(named)
        with self._connection.ec2(self._connection.home_region()) as ec2:
            return sorted(region["RegionName"] for region in ec2.describe_regions()["Regions"])

    def offers(self, region: str) -> list[Offer]:
        self._advisor.refresh()
        offers = self._prices.read(region).offers
        # A launch that needs the image or the network will say what is wrong.
        with suppress(CloudError):
            self._images.refresh(region)
        with suppress(CloudError):
            if network := self._networks.refresh(region):
                offers = network.judge(offers)
        return self._advisor.rate(offers)

    def reprice(self, offer: Offer) -> list[Offer]:
        network = self._networks.last_seen(offer.region)
        if network and offer.unfit == network.objection(offer.zone):  # of that zone alone
            offer = msgspec.structs.replace(offer, unfit=None)
        offers = self._prices.reprice(offer)
        return network.judge(offers) if network else offers

    def quotas(self, region: str) -> list[Quota]:
        return quotas.quotas_or_unknown(self._connection, region)

    def needs(self, offer: Offer, quotas: Sequence[Quota]) -> list[Need]:
        return aws_quotas.needs(offer, quotas)

    def request_quota(self, quota: Quota, new_limit: float) -> QuotaRequest:
        return quotas.request_increase(self._connection, quota, new_limit)

    def follow_quota_request(self, request: QuotaRequest) -> QuotaRequest:
        return quotas.follow(self._connection, request)

    def examine(self, region: str, owner: str) -> list[Finding]:
        parts = self._connection, self._settings, self._networks, self._images, self._prices
        return Examination(*parts, region, owner).findings()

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
        return access.host_keys(self._connection, instance)

    def farewell(self, instance: Instance) -> StopRecord | None:
        return access.farewell(self._connection, instance)

    def save_disk(self, region: str, disk_id: str, arch: str, tags: Tags) -> Image:
        with self._connection.ec2(region) as ec2:
            return self._saver.save(ec2, disk_id, arch, tags)

    def copy_image(self, image: Image, source: str, region: str, tags: Tags) -> Image:
        with self._connection.ec2(region) as ec2:
            return self._saver.copy(ec2, image, source, tags)

    def find_image(self, region: str, reference: str) -> Image:
        return self._images.find(region, reference)

    def grow_disk(self, instance: Instance, size_gb: int) -> None:
        with self._connection.ec2(instance.region) as ec2:
            instances.grow_disk(ec2, instance, size_gb)

    def admit(self, instance: Instance, addresses: Sequence[str]) -> None:
        with self._connection.ec2(instance.region) as ec2:
            peers.admit(ec2, instance, addresses)

    def let_in(self, instance: Instance, public_key: str) -> None:
        access.let_in(self._connection, instance, public_key)

    def write_memo(self, resource: Resource, memo: str) -> None:
        with self._connection.ec2(resource.region) as ec2:
            resources.write_memo(ec2, resource, memo)

    def owners(self, region: str) -> list[str]:
        with self._connection.ec2(region) as ec2:
            return adoption.owners(ec2)

    def strangers(self, region: str, owner: str) -> list[UnmanagedVm]:
        with self._connection.ec2(region) as ec2:
            return adoption.strangers(ec2, owner)

    def adopt(self, stranger: UnmanagedVm, tags: Tags) -> Instance:
        with self._connection.ec2(stranger.region) as ec2:
            return adoption.adopt(ec2, stranger.id, tags, self._settings.public_ip)

    def release(self, instance: Instance) -> None:
        with self._connection.ec2(instance.region) as ec2:
            adoption.release(ec2, instance)

    def resources(self, region: str, owner: str) -> list[Resource]:
        with self._connection.ec2(region) as ec2:
            return resources.list_resources(ec2, owner)

    def delete(self, resource: Resource) -> None:
        self._firewalls.forget(resource.id)
        self._saver.forget(resource.id)
        with self._connection.ec2(resource.region) as ec2:
            resources.delete(ec2, resource)
