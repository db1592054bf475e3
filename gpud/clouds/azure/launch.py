"""Creating a VM, at most once for each token."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpud.clouds.azure import compute, grid, images, networks, tagging
from gpud.clouds.azure.connection import VERDICT_WAIT_S, Connection, Headers, Record
from gpud.clouds.azure.failures import Denied, Exists, SecurityRefused, failure
from gpud.clouds.azure.groups import Groups
from gpud.clouds.azure.instances import Instances
from gpud.clouds.azure.prices import Prices
from gpud.clouds.azure.records import SHUTDOWN_TAG, dig, disk_id_for, id_in, region_of, vm_id_of
from gpud.clouds.azure.resources import Resources
from gpud.clouds.azure.rights import TO_SCHEDULE_SHUTDOWNS, lacking
from gpud.clouds.azure.self_stop import SelfStop
from gpud.clouds.errors import CloudError, Invalid, NoCapacity, OutcomeUnknown, Throttled
from gpud.clouds.interface import Instance, LaunchSpec

if TYPE_CHECKING:
    from azure.mgmt.compute.models import VirtualMachine

    from gpud.clouds.azure.vm_request import Plan

log = logging.getLogger(__name__)

_CLEANING_WAIT_S = 20


@dataclass
class Launcher:
    _connection: Connection
    _prices: Prices
    _self_stop: SelfStop
    _instances: Instances
    _resources: Resources
    _groups: Groups
    # There is one lock for each machine, as its attempts share a network.
    _locks: dict[str, threading.Lock] = field(default_factory=dict)
    _finished: set[str] = field(default_factory=set)
    _may_list: bool = False

    def launch(self, spec: LaunchSpec) -> Instance:
        deadline = time.monotonic() + VERDICT_WAIT_S
        vm_id = vm_id_of(self._connection, spec.tags)
        starting = replace(spec.as_starting(vm_id), disk_id=disk_id_for(vm_id))
        joining = self._groups.joining(spec) if spec.group else nullcontext()
        with self._locks.setdefault(spec.tags.machine_id, threading.Lock()), joining:
            if vm := compute.find(self._connection, vm_id):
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
        """Adds what needs the VM to exist: its daily shutdown, disk tags and GRID driver."""
        if vm_id not in self._finished and (vm := compute.find(self._connection, vm_id)):
            self._schedule_shutdown(vm)
            tagging.tag_disk(self._connection, vm)
            grid.install(self._connection, vm)
            if dig(vm, "properties", "provisioningState") != "Creating":  # Its disk exists.
                self._finished.add(vm_id)

    def _create(self, spec: LaunchSpec, vm_id: str, deadline: float) -> Headers:
        connection, region = self._connection, spec.offer.region
        plan = self._plan(spec, vm_id)
        if not self._may_list:  # A VM that no listing shows would bill unseen.
            compute.vms(connection)
            self._may_list = True
        networks.check(connection, region)
        if spec.group:
            self._groups.check(region)
        means = self._self_stop.choose()
        is_scheduled = not (means.identity or means.can_make)
        if is_scheduled and (missing := lacking(connection, TO_SCHEDULE_SHUTDOWNS)):
            raise Denied(f"daily_shutdown under [clouds.azure] needs the right {missing[0]}.")

        connection.ensure_group(region)
        identity = self._self_stop.make(region) if means.can_make else means.identity
        self._self_stop.repair()
        if spec.group:
            subnet_id, group_id = self._groups.ensure(spec, deadline)
        else:
            subnet_id, group_id = networks.ensure(connection, region, spec.tags, deadline)
        network = plan.network(subnet_id, group_id, connection.settings.public_ip)
        *preferred, last = (
            plan.vm(connection, identity, network, each) for each in plan.security_choices()
        )
        with self._disk_for(plan, deadline):
            for vm in preferred:
                with suppress(SecurityRefused):
                    return self._begin(vm_id, vm)
            return self._begin(vm_id, last)

    def _begin(self, vm_id: str, vm: "VirtualMachine") -> Headers:
        from azure.core import MatchConditions

        if_missing = {"match_condition": MatchConditions.IfMissing}
        return compute.begin(self._connection, "create_or_update", vm_id, vm, **if_missing)

    @contextmanager
    def _disk_for(self, plan: "Plan", deadline: float) -> Iterator[None]:
        """Makes a bootable disk from a snapshot, and deletes it if the VM is refused."""
        if plan.source.reference:
            yield
            return
        disk_id, disk = disk_id_for(plan.vm_id), plan.restored_disk()
        try:
            headers = compute.begin(self._connection, "create_or_update", disk_id, disk)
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
        """The VM exists by now, so an error is raised only after its deletion has begun."""
        error = None
        with suppress(CloudError):
            error = self._connection.rest.outcome(headers, deadline)
        if error:
            self._remove(spec, vm_id)
            raise failure(error)
        if error is None:
            self._instances.creations[vm_id] = headers
        try:
            if vm := compute.find(self._connection, vm_id):
                self._schedule_shutdown(vm)
        except Invalid as refusal:
            self._remove(spec, vm_id)
            raise Invalid(f"Check daily_shutdown and time_zone. {refusal}") from None
        except CloudError as problem:
            log.warning("The daily shutdown of %s is not set yet. %s", vm_id, problem)
        try:
            self.finish(vm_id)
        except grid.DriverRefused:
            self._remove(spec, vm_id)
            raise
        except CloudError as problem:
            log.info("%s will be finished before its first login. %s", vm_id, problem)

    def _remove(self, spec: LaunchSpec, vm_id: str) -> None:
        """Deletes a failed VM. Cleanup finds whatever remains by the attempt's tags."""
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
