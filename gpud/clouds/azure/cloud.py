"""Azure behind the `Cloud` interface."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from gpud.clouds.azure import compute, host_keys, images, providers, tagging
from gpud.clouds.azure.adoption import Adoption
from gpud.clouds.azure.agent import Agent
from gpud.clouds.azure.checks import Checks
from gpud.clouds.azure.connection import Connection
from gpud.clouds.azure.copy_order import CopyOrder
from gpud.clouds.azure.grid import DriverRefused
from gpud.clouds.azure.groups import Groups
from gpud.clouds.azure.instances import Instances
from gpud.clouds.azure.launch import Launcher
from gpud.clouds.azure.names import SCRATCH_PATH
from gpud.clouds.azure.prices import Prices
from gpud.clouds.azure.quotas import Quotas, needs
from gpud.clouds.azure.records import region_of
from gpud.clouds.azure.resources import Resources
from gpud.clouds.azure.self_stop import SelfStop
from gpud.clouds.azure.settings import AzureSettings
from gpud.clouds.boot import stop_record_from_console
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
from pricing.azure import FEES
from pricing.offers import Offer
from pricing.quotas import Need, Quota

log = logging.getLogger(__name__)


class AzureCloud:
    name = "azure"
    traits = Traits(fees=FEES, poll_s=3, listing_lag_s=60, scratch_path=SCRATCH_PATH)

    def __init__(self, settings: AzureSettings, folder: Path, login: Mapping[str, str]) -> None:
        """`login` holds the AZURE_* variables to follow. Nothing needs keeping in `folder`."""
        chosen = msgspec.json.encode([settings, without_secrets(login)], order="sorted")
        self._version = hashlib.sha256(chosen).hexdigest()[:16]
        self._connection = connection = Connection(settings, login)
        self._self_stop = self_stop = SelfStop(connection)
        self._copy_order = CopyOrder(connection)
        self._prices = Prices(connection, self_stop)
        self._quotas = Quotas(connection, self._prices)
        self._checks = Checks(connection, self._prices, self_stop)
        self._instances = Instances(connection)
        self._groups = Groups(connection)
        self._agent = Agent(connection)
        self._adoption = Adoption(connection, self._instances, self._agent)
        self._resources = Resources(connection, self._instances, self._groups)
        self._launcher = Launcher(
            connection, self._prices, self_stop, self._instances, self._resources, self._groups
        )

    def account(self) -> str:
        return self._connection.account()

    def prices_version(self) -> str:
        return self._version

    def regions(self) -> list[str]:
        connection = self._connection
        provider = connection.rest.get(f"{connection.scope}/providers/Microsoft.Compute")
        return sorted(
            region_of({"location": name})
            for each in provider["resourceTypes"]
            if each["resourceType"] == "virtualMachines"
            for name in each["locations"]
        )

    def offers(self, region: str) -> list[Offer]:
        return self._prices.offers(region)

    def reprice(self, offer: Offer) -> list[Offer]:
        return self._prices.reprice(offer)

    def quotas(self, region: str) -> list[Quota]:
        return self._quotas.read(region)

    def needs(self, offer: Offer, quotas: Sequence[Quota]) -> list[Need]:
        size = self._prices.size(offer.region, offer.instance_type)
        return needs(offer, size.family if size else "", quotas)

    def request_quota(self, quota: Quota, new_limit: float) -> QuotaRequest:
        with providers.registering(self._connection, providers.FOR_QUOTAS):
            return self._quotas.request(quota, new_limit)

    def follow_quota_request(self, request: QuotaRequest) -> QuotaRequest:
        return self._quotas.follow(request)

    def examine(self, region: str, owner: str) -> list[Finding]:
        return self._checks.examine(region)

    def launch(self, spec: LaunchSpec) -> Instance:
        with providers.registering(self._connection, providers.for_launches(self._connection)):
            return self._launcher.launch(spec)

    def instances(self, region: str, owner: str) -> list[Instance]:
        return self._instances.listed(region, owner)

    def start(self, instance: Instance) -> None:
        self._instances.start(instance)
        self._self_stop.repair()

    def stop(self, instance: Instance) -> None:
        self._instances.stop(instance)

    def host_keys(self, instance: Instance) -> list[str]:
        # No login can precede this call, so here a launch that was cut short is completed.
        if instance.state == "running":
            try:
                self._launcher.finish(instance.id)
            except DriverRefused as refusal:  # Its guard then finds no GPU, and it is stopped.
                log.warning("%s: %s", instance.short_id, refusal)
        return host_keys.read(self._instances, self._agent, instance)

    def farewell(self, instance: Instance) -> StopRecord | None:
        return stop_record_from_console(self._instances.logs.read(instance.id), instance.tags.token)

    def save_disk(self, region: str, disk_id: str, arch: str, tags: Tags) -> Image:
        return images.save(self._connection, region, disk_id, tags)

    def copy_image(self, image: Image, source: str, region: str, tags: Tags) -> Image:
        return images.copy(self._connection, self._copy_order, image, source, region, tags)

    def find_image(self, region: str, reference: str) -> Image:
        return images.find_source(self._connection, region, reference).image

    def grow_disk(self, instance: Instance, size_gb: int) -> None:
        self._instances.grow_disk(instance, size_gb)

    def admit(self, instance: Instance, addresses: Sequence[str]) -> None:
        interface = self._instances.interface(compute.get(self._connection, instance.id))
        self._groups.admit(instance, interface, addresses)

    def let_in(self, instance: Instance, public_key: str) -> None:
        self._agent.let_in(instance, public_key)

    def write_memo(self, resource: Resource, memo: str) -> None:
        with self._instances.staying_stopped(resource.id):
            tagging.write_memo(self._connection, resource, memo)

    def owners(self, region: str) -> list[str]:
        return self._resources.owners(region)

    def strangers(self, region: str, owner: str) -> list[UnmanagedVm]:
        return self._adoption.strangers(region, owner)

    def adopt(self, stranger: UnmanagedVm, tags: Tags) -> Instance:
        return self._adoption.adopt(stranger, tags)

    def release(self, instance: Instance) -> None:
        self._adoption.release(instance)

    def resources(self, region: str, owner: str) -> list[Resource]:
        return self._resources.listed(region, owner)

    def delete(self, resource: Resource) -> None:
        self._resources.delete(resource.kind, resource.id)
