"""Azure behind the `Cloud` interface."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpud.clouds.azure import providers
from gpud.clouds.azure.adoption import Adoption
from gpud.clouds.azure.agent import Agent
from gpud.clouds.azure.checks import Checks
from gpud.clouds.azure.connection import Connection
from gpud.clouds.azure.grid import DriverRefused
from gpud.clouds.azure.groups import Groups
from gpud.clouds.azure.images import Images
from gpud.clouds.azure.instances import Instances
from gpud.clouds.azure.launch import Launcher
from gpud.clouds.azure.prices import Prices
from gpud.clouds.azure.quotas import Quotas
from gpud.clouds.azure.records import SCRATCH_PATH, is_adopted, region_of
from gpud.clouds.azure.resources import Resources
from gpud.clouds.azure.self_stop import SelfStop
from gpud.clouds.azure.settings import AzureSettings
from gpud.clouds.boot import host_keys_from_console, stop_record_from_console
from gpud.clouds.errors import Invalid, NotFound, OutcomeUnknown, Throttled
from gpud.clouds.interface import Cloud, Instance, LaunchSpec, Resource, StopRecord, Traits
from gpud.clouds.versions import prices_version
from pricing.azure import FEES

log = logging.getLogger(__name__)

# A new VM should print its keys within this time, so the agent is asked only afterwards. That still
# leaves the slowest agent time to answer before gpud gives up on the boot.
_LOG_COMES_WITHIN_S = 150
_SET_UP_WITHIN_S = 20 * 60


class AzureCloud(Cloud):
    name = "azure"
    traits = Traits(fees=FEES, poll_s=3, listing_lag_s=60, scratch_path=SCRATCH_PATH)

    def __init__(self, settings: AzureSettings, folder: Path, login: Mapping[str, str]) -> None:
        """`login` holds the AZURE_* variables to follow. Nothing needs keeping in `folder`."""
        self._connection = connection = Connection(settings, login)
        self._self_stop = self_stop = SelfStop(connection)
        self.pricing = prices = Prices(connection, self_stop, prices_version(settings, login))
        self.quotas = Quotas(connection, prices)
        self.images = Images(connection)
        self.disks = self._instances = instances = Instances(connection)
        self.peers = groups = Groups(connection, instances)
        self.keys = self._agent = Agent(connection)
        self.recovery = self._resources = Resources(connection, instances, groups)
        self.adoption = Adoption(connection, instances, self._agent)
        self.checks = Checks(connection, prices, self_stop)
        self._launcher = Launcher(connection, prices, self_stop, instances, self._resources, groups)

    def account(self) -> str:
        return self._connection.account()

    def regions(self) -> list[str]:
        connection = self._connection
        provider = connection.rest.get(f"{connection.scope}/providers/Microsoft.Compute")
        return sorted(
            region_of({"location": name})
            for each in provider["resourceTypes"]
            if each["resourceType"] == "virtualMachines"
            for name in each["locations"]
        )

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
        """Reads the keys from the VM's serial log, or else from Azure's agent in it."""
        logs = self._instances.logs
        if instance.state != "running":
            return host_keys_from_console(logs.read(instance.id))
        try:  # No login can precede this call, so here a launch that was cut short is completed.
            self._launcher.finish(instance.id)
        except DriverRefused as refusal:  # Its guard then finds no GPU, and it is stopped.
            log.warning("%s: %s", instance.short_id, refusal)
        age_s = time.time() - self._instances.created_at(instance.id)
        if age_s < _LOG_COMES_WITHIN_S and not is_adopted(instance.id, instance.tags):
            return host_keys_from_console(logs.read(instance.id))
        with suppress(Invalid, Throttled):  # Its log may be in storage that is closed to the login.
            if keys := host_keys_from_console(logs.read(instance.id)):
                return keys
        with suppress(Invalid, NotFound, OutcomeUnknown, Throttled):
            return self._agent.host_keys(instance.id, is_new=age_s < _SET_UP_WITHIN_S)
        return []

    def stop_record(self, instance: Instance) -> StopRecord | None:
        return stop_record_from_console(self._instances.logs.read(instance.id), instance.tags.token)

    def resources(self, region: str, owner: str) -> list[Resource]:
        return self._resources.listed(region, owner)

    def delete(self, resource: Resource) -> None:
        self._resources.delete(resource.kind, resource.id)
