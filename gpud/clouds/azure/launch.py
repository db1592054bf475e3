"""Creating a VM, at most once for each token."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpud.clouds.azure import compute, images, networks, tagging
from gpud.clouds.azure.compute import begin
from gpud.clouds.azure.connection import VERDICT_WAIT_S, Connection, Headers, Record
from gpud.clouds.azure.failures import Denied, Exists, failure
from gpud.clouds.azure.groups import Groups
from gpud.clouds.azure.instances import Instances
from gpud.clouds.azure.names import INSTALL_TAG, SHUTDOWN_TAG, disk_id_for, vm_id_of
from gpud.clouds.azure.prices import Prices
from gpud.clouds.azure.records import dig, id_in, region_of, size_of
from gpud.clouds.azure.resources import Resources
from gpud.clouds.azure.rights import TO_SCHEDULE_SHUTDOWNS, lacking
from gpud.clouds.azure.self_stop import SelfStop
from gpud.clouds.errors import CloudError, Invalid, NoCapacity, OutcomeUnknown, Throttled
from gpud.clouds.interface import Instance, LaunchSpec

if TYPE_CHECKING:
    from gpud.clouds.azure.vm_request import Plan

log = logging.getLogger(__name__)

_CLEANING_WAIT_S = 20
_GRID_EXTENSION = "NvidiaGpuDriverLinux"
# This is vGPU 20.2. The extension's default, 18.6, drives neither an A10 nor an RTX PRO 6000.
_GRID_VERSION = "595.91.07"


class Launcher:
    def __init__(
        self,
        connection: Connection,
        prices: Prices,
        self_stop: SelfStop,
        instances: Instances,
        resources: Resources,
        groups: Groups,
    ) -> None:
        self._connection = connection
        self._prices = prices
        self._self_stop = self_stop
        self._instances = instances
        self._resources = resources
        self._groups = groups
        self._locks: dict[str, threading.Lock] = {}  # by machine, whose attempts share a network
        self._finished: set[str] = set()

    def launch(self, spec: LaunchSpec) -> Instance:
        deadline = time.monotonic() + VERDICT_WAIT_S
        vm_id = vm_id_of(self._connection, spec.tags)
        starting = Instance(
            id=vm_id,
            tags=spec.tags,
            region=spec.offer.region,
            zone=spec.offer.zone,
            state="starting",
            disk_id=disk_id_for(vm_id),
            instance_type=spec.offer.instance_type,
            market=spec.offer.market,
            memo=spec.memo,
        )
        joining = self._groups.joining(spec) if spec.group else nullcontext()
        with self._locks.setdefault(spec.tags.machine_id, threading.Lock()), joining:
            if vm := self._instances.find(vm_id):
                with suppress(CloudError):
                    return self._instances.read(vm, spec.tags)
                return starting
            if self._has_had_a_vm(disk_id_for(vm_id)):
                return replace(starting, state="gone")
            try:
                headers = self._create(spec, vm_id, deadline)
            except Exists:
                return starting
            self._await_verdict(spec, vm_id, headers, deadline)
            return starting

    def finish(self, vm_id: str) -> None:
        """Adds what can only follow the VM. Safe to repeat."""
        if vm_id not in self._finished and (vm := self._instances.find(vm_id)):
            self._schedule_shutdown(vm)
            tagging.tag_disk(self._connection, vm)
            self._install_driver(vm)
            if dig(vm, "properties", "provisioningState") != "Creating":  # Its disk exists.
                self._finished.add(vm_id)

    def _create(self, spec: LaunchSpec, vm_id: str, deadline: float) -> Headers:
        from azure.core import MatchConditions

        connection, region = self._connection, spec.offer.region
        plan = self._plan(spec, vm_id)
        networks.check(connection, region)
        if spec.group:
            self._groups.check(region)
        standing = self._self_stop.choose()
        is_scheduled = not (standing.identity or standing.can_make)
        if is_scheduled and (missing := lacking(connection, TO_SCHEDULE_SHUTDOWNS)):
            raise Denied(f"daily_shutdown under [clouds.azure] needs the right {missing[0]}.")

        connection.ensure_group(region)
        identity = self._self_stop.make(region) if standing.can_make else standing.identity
        self._self_stop.repair()
        if spec.group:
            subnet_id, group_id = self._groups.ensure(spec, deadline)
        else:
            subnet_id, group_id = networks.ensure(connection, region, spec.tags, deadline)
        network = plan.network(subnet_id, group_id, connection.settings.public_ip)
        body = plan.vm(connection, identity, network)
        with self._disk_for(plan, deadline), connection.compute() as client:
            create = client.virtual_machines.begin_create_or_update
            return begin(create, vm_id, body, match_condition=MatchConditions.IfMissing)

    @contextmanager
    def _disk_for(self, plan: "Plan", deadline: float) -> Iterator[None]:
        """A snapshot boots only as a disk, which is made first and goes if the VM is refused."""
        if plan.source.reference:
            yield
            return
        disk_id = disk_id_for(plan.vm_id)
        try:
            with self._connection.compute() as client:
                headers = begin(client.disks.begin_create_or_update, disk_id, plan.restored_disk())
            self._connection.rest.wait(headers, deadline)
            yield
        except (Exists, OutcomeUnknown, Throttled):
            raise  # a repeat goes on from what is there
        except CloudError:
            with suppress(CloudError):
                self._resources.delete("disk", disk_id)
            raise

    def _plan(self, spec: LaunchSpec, vm_id: str) -> "Plan":
        from gpud.clouds.azure.vm_request import Plan  # It loads the SDK.

        offer = spec.offer
        if (sku := self._prices.skus(offer.region).get(offer.instance_type)) is None:
            raise NoCapacity(f"Azure no longer sells {offer.instance_type} in {offer.region}.")
        source = images.default_source(offer)
        if spec.image_id:
            source = images.find_source(self._connection, offer.region, spec.image_id)
        if not source.image.ready:
            raise Throttled(f"Azure is still copying {source.image.id}.")
        plan = Plan(spec=spec, sku=sku, source=source, vm_id=vm_id)
        plan.check()
        return plan

    def _await_verdict(
        self, spec: LaunchSpec, vm_id: str, headers: Headers, deadline: float
    ) -> None:
        """The VM exists by now, so an error may only leave here once it is being deleted."""
        error = None
        with suppress(CloudError):
            error = self._connection.rest.outcome(headers, deadline)
        if error:
            self._remove(spec, vm_id)
            raise failure(error)
        try:
            if vm := self._instances.find(vm_id):
                self._schedule_shutdown(vm)
        except Invalid as refusal:
            self._remove(spec, vm_id)
            raise Invalid(f"Check daily_shutdown and time_zone. {refusal}") from None
        except CloudError as trouble:
            log.warning("The daily shutdown of %s is not set yet. %s", vm_id, trouble)
        with suppress(CloudError):  # it is repeated before the first login
            self.finish(vm_id)

    def _remove(self, spec: LaunchSpec, vm_id: str) -> None:
        """What is not gone in time carries the attempt's tags, and is tidied later."""
        try:
            headers = self._resources.delete("instance", vm_id)
        except CloudError as error:
            raise OutcomeUnknown(f"A failed VM could not be deleted yet. {error}") from None
        with suppress(CloudError):
            self._connection.rest.wait(headers, time.monotonic() + _CLEANING_WAIT_S)
            for each in self._resources.listed(spec.offer.region, spec.tags.owner):
                if each.tags == spec.tags and each.kind in ("disk", "interface", "address"):
                    self._resources.delete(each.kind, each.id)

    def _has_had_a_vm(self, disk_id: str) -> bool:
        """Azure forgets a deleted VM, but its disk remembers having been attached."""
        disk = dig(compute.find(self._connection, disk_id), "properties") or {}
        is_a_vm_s_own = dig(disk, "creationData", "createOption") == "FromImage"
        return is_a_vm_s_own or "LastOwnershipUpdateTime" in disk

    def _schedule_shutdown(self, vm: Record) -> None:
        if not (time_of_day := dig(vm, "tags", SHUTDOWN_TAG)):
            return
        group = id_in(vm).partition("/providers/")[0]
        path = f"{group}/providers/microsoft.devtestlab/schedules/shutdown-computevm-{vm['name']}"
        if self._connection.rest.find(path):
            return
        hour, _, minute = time_of_day.partition(":")
        properties = {
            "status": "Enabled",
            "taskType": "ComputeVmShutdownTask",
            "dailyRecurrence": {"time": f"{hour:0>2}{minute or '00'}"},
            "timeZoneId": self._connection.settings.time_zone,
            "targetResourceId": vm["id"],
        }
        body = {"location": region_of(vm), "tags": vm["tags"], "properties": properties}
        self._connection.rest.call("PUT", path, body)

    def _install_driver(self, vm: Record) -> None:
        from azure.mgmt.compute import models

        installed = {id_in(each).rpartition("/")[2] for each in vm.get("resources") or ()}
        if dig(vm, "tags", INSTALL_TAG) != "grid" or _GRID_EXTENSION.lower() in installed:
            return
        if dig(vm, "properties", "provisioningState") == "Creating":
            raise Throttled(f"Azure is still creating {vm['name']}.")
        settings: Record = {"driverVersion": _GRID_VERSION}
        if size_of(vm).lower().startswith("standard_nc"):  # These get the CUDA driver otherwise.
            settings["installGridNC"] = True
        extension = models.VirtualMachineExtension(
            location=region_of(vm),
            properties=models.VirtualMachineExtensionProperties(
                publisher="Microsoft.HpcCompute",
                type=_GRID_EXTENSION,
                type_handler_version="1.6",
                auto_upgrade_minor_version=True,
                settings=settings,
            ),
        )
        with self._connection.compute() as client:
            add = client.virtual_machine_extensions.begin_create_or_update
            begin(add, id_in(vm), _GRID_EXTENSION, extension)
