"""Google Cloud behind the `Cloud` interface."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from gpud.clouds.gcp import (
    access,
    adoption,
    checks,
    groups,
    images,
    labels,
    quota_requests,
    resources,
    wire,
)
from gpud.clouds.gcp.api import Api, if_whole
from gpud.clouds.gcp.guest_output import GuestOutput
from gpud.clouds.gcp.instances import Instances
from gpud.clouds.gcp.launch import Launcher
from gpud.clouds.gcp.prices import Prices
from gpud.clouds.gcp.quotas import Quotas, needs
from gpud.clouds.gcp.saving import Saver
from gpud.clouds.gcp.settings import GcpSettings
from gpud.clouds.gcp.startup import SCRATCH_PATH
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
from pricing.offers import Fees, Offer
from pricing.quotas import Need, Quota


class GcpCloud:
    name = "gcp"
    traits = Traits(
        # As in us-central1. The address of a spot machine costs half of this.
        fees=Fees(disk_gb_month=0.10, ip_per_hour=0.005, image_gb=20, egress_gb=0.12),
        poll_s=2,
        listing_lag_s=30,
        scratch_path=SCRATCH_PATH,
    )

    def __init__(self, settings: GcpSettings, folder: Path, login: Mapping[str, str]) -> None:
        """`login` holds the variables to follow. Those of this process are not read."""
        chosen = msgspec.json.encode([settings, without_secrets(login)], order="sorted")
        self._version = hashlib.sha256(chosen).hexdigest()[:16]
        self._api = Api(settings, login)
        self._prices = Prices(self._api)
        self._quotas = Quotas(self._api)
        self._instances = Instances(self._api)
        self._output = GuestOutput(self._api)
        self._saver = Saver(self._api)
        self._launcher = Launcher(self._api, self._instances, self.traits.fees.image_gb)

    def account(self) -> str:
        return self._api.project

    def prices_version(self) -> str:
        return self._version

    def regions(self) -> list[str]:
        listed = self._api.items("regions", wire.Region)
        return sorted(region.name for region in listed if region.status == "UP")

    def offers(self, region: str) -> list[Offer]:
        return self._prices.offers(region)

    def reprice(self, offer: Offer) -> list[Offer]:
        return self._prices.reprice(offer)

    def quotas(self, region: str) -> list[Quota]:
        return self._quotas.quotas(region)

    def needs(self, offer: Offer, quotas: Sequence[Quota]) -> list[Need]:
        return needs(offer, quotas)

    def request_quota(self, quota: Quota, new_limit: float) -> QuotaRequest:
        with self._quotas.changing():
            return quota_requests.request_quota(self._api, quota, new_limit)

    def follow_quota_request(self, request: QuotaRequest) -> QuotaRequest:
        with self._quotas.changing():
            return quota_requests.follow(self._api, request)

    def examine(self, region: str, owner: str) -> list[Finding]:
        return checks.examine(self._api, self._prices, self._quotas, region)

    def launch(self, spec: LaunchSpec) -> Instance:
        with self._quotas.changing():
            return self._launcher.launch(spec)

    def instances(self, region: str, owner: str) -> list[Instance]:
        listed, unreachable = self._instances.listed(region, owner)
        late = self._launcher.unlisted(region, owner, listed, unreachable)
        return if_whole(listed + late, unreachable)

    def start(self, instance: Instance) -> None:
        with self._quotas.changing():
            self._instances.start(instance)

    def stop(self, instance: Instance) -> None:
        with self._quotas.changing():
            self._instances.stop(instance)

    def host_keys(self, instance: Instance) -> list[str]:
        return self._output.host_keys(instance)

    def farewell(self, instance: Instance) -> StopRecord | None:
        return self._output.farewell(instance)

    def save_disk(self, region: str, disk_id: str, arch: str, tags: Tags) -> Image:
        return self._saver.save_disk(region, disk_id, arch, tags)

    def copy_image(self, image: Image, source: str, region: str, tags: Tags) -> Image:
        return images.find_image(self._api, image.id)

    def find_image(self, region: str, reference: str) -> Image:
        return images.find_image(self._api, reference)

    def grow_disk(self, instance: Instance, size_gb: int) -> None:
        self._instances.grow_disk(instance, size_gb)

    def admit(self, instance: Instance, addresses: Sequence[str]) -> None:
        groups.admit(self._api, instance, addresses)

    def let_in(self, instance: Instance, public_key: str) -> None:
        access.let_in(self._api, instance, public_key)

    def write_memo(self, resource: Resource, memo: str) -> None:
        labels.write_memo(self._api, resources.path_of(resource), resource.tags.owner, memo)

    def owners(self, region: str) -> list[str]:
        return resources.owners(self._api, region)

    def strangers(self, region: str, owner: str) -> list[UnmanagedVm]:
        return adoption.strangers(self._api, region, owner)

    def adopt(self, stranger: UnmanagedVm, tags: Tags) -> Instance:
        return adoption.adopt(self._api, self._instances, stranger, tags)

    def release(self, instance: Instance) -> None:
        adoption.release(self._api, instance)

    def resources(self, region: str, owner: str) -> list[Resource]:
        return resources.list_resources(self._api, region, owner)

    def delete(self, resource: Resource) -> None:
        with self._quotas.changing():
            resources.delete(self._api, self._instances, resource)
