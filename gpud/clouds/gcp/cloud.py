"""Google Cloud behind the `Cloud` interface."""

from collections.abc import Mapping
from pathlib import Path

from gpud.clouds.gcp import access, adoption, checks, groups, resources, wire
from gpud.clouds.gcp.api import Api, if_whole
from gpud.clouds.gcp.guest_output import GuestOutput
from gpud.clouds.gcp.instances import Instances
from gpud.clouds.gcp.launch import Launcher
from gpud.clouds.gcp.prices import Prices
from gpud.clouds.gcp.quotas import Quotas
from gpud.clouds.gcp.saving import Saver
from gpud.clouds.gcp.settings import GcpSettings
from gpud.clouds.gcp.startup import SCRATCH_PATH
from gpud.clouds.gcp.vm_request import IMAGE_GB
from gpud.clouds.interface import Cloud, Instance, LaunchSpec, Resource, StopRecord, Traits
from gpud.clouds.versions import prices_version
from pricing.offers import Fees


class GcpCloud(Cloud):
    name = "gcp"
    traits = Traits(
        # As in us-central1. The address of a spot machine costs half of this.
        fees=Fees(disk_gb_month=0.10, ip_per_hour=0.005, image_gb=IMAGE_GB, egress_gb=0.12),
        poll_s=2,
        listing_lag_s=30,
        scratch_path=SCRATCH_PATH,
    )

    def __init__(self, settings: GcpSettings, folder: Path, login: Mapping[str, str]) -> None:
        """`login` holds the variables to follow. Those of this process are not read."""
        self._api = api = Api(settings, login)
        self.pricing = prices = Prices(api, prices_version(settings, login))
        self.quotas = self._quotas = Quotas(api)
        self.images = Saver(api)
        self.disks = self._instances = Instances(api)
        self.peers = groups.Peers(api)
        self.keys = access.Keys(api)
        self.recovery = self._resources = resources.Resources(api, self._instances)
        self.adoption = adoption.Adoption(api, self._instances)
        self.checks = checks.Checks(api, prices, self._quotas)
        self._output = GuestOutput(api)
        self._launcher = Launcher(api, self._instances)

    def account(self) -> str:
        return self._api.project

    def regions(self) -> list[str]:
        listed = self._api.items("regions", wire.Region)
        return sorted(region.name for region in listed if region.status == "UP")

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

    def stop_record(self, instance: Instance) -> StopRecord | None:
        return self._output.stop_record(instance)

    def resources(self, region: str, owner: str) -> list[Resource]:
        return self._resources.listed(region, owner)

    def delete(self, resource: Resource) -> None:
        with self._quotas.changing():
            self._resources.delete(resource)
