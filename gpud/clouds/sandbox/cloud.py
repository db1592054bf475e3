"""The sandbox behind the interface that every cloud has."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from gpud.clouds.boot import host_keys_from_console, stop_record_from_console
from gpud.clouds.errors import Invalid, NotFound, OutcomeUnknown, Throttled
from gpud.clouds.interface import (
    Cloud,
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
from gpud.clouds.sandbox import images, launching, power
from gpud.clouds.sandbox.checks import run_checks
from gpud.clouds.sandbox.conditions import take_fault
from gpud.clouds.sandbox.disk import CONSOLE, SCRATCH_PATH
from gpud.clouds.sandbox.prices import NAME, PriceList
from gpud.clouds.sandbox.quotas import increase_status, needs, read_quotas, request_increase
from gpud.clouds.sandbox.settings import SandboxSettings
from gpud.clouds.sandbox.state import DiskRecord, ImageRecord, Record, State, VmRecord
from gpud.clouds.tags import Tags
from gpud.vm.guard.scratch.backup import STATED_ROOM
from pricing.offers import Fees, Offer
from pricing.quotas import Need, Quota

KEY_LASTS_S = 90


class SandboxCloud(Cloud):
    """It implements every optional part itself, so that `controls.fail_next` reaches them all."""

    name = NAME
    traits = Traits(
        scratch_path=SCRATCH_PATH,
        fees=Fees(disk_gb_month=0.08, ip_per_hour=0.005, image_gb=0),
        poll_s=0.1,
        listing_lag_s=0,
    )

    def __init__(self, settings: SandboxSettings, folder: Path, login: object = None) -> None:
        self._state = State(folder)
        self._prices = PriceList(settings.catalog)
        self.pricing = self.quotas = self.images = self.disks = self.peers = self
        self.keys = self.recovery = self.adoption = self.checks = self

    def account(self) -> str:
        with self._call("account"):
            return NAME

    def prices_version(self) -> str:
        return self._prices.version()

    def regions(self) -> list[str]:
        with self._call("regions"):
            return sorted(self._prices.by_region())

    def offers(self, region: str) -> list[Offer]:
        with self._call("offers"):
            return list(self._prices.by_region().get(region, ()))

    def reprice(self, offer: Offer) -> list[Offer]:
        with self._call("reprice"):
            return self._in_every_zone(offer)

    def read_quotas(self, region: str) -> list[Quota]:
        with self._call("read_quotas"):
            return read_quotas(self._state, region)

    def needs(self, offer: Offer, quotas: Sequence[Quota]) -> list[Need]:
        return needs(offer, quotas)

    def request_quota(self, quota: Quota, new_limit: float) -> QuotaRequest:
        with self._call("request_quota"):
            return request_increase(self._state, quota, new_limit)

    def follow_quota_request(self, request: QuotaRequest) -> QuotaRequest:
        with self._call("follow_quota_request"):
            return increase_status(self._state, request.quota, request.new_limit)

    def run_checks(self, region: str, owner: str) -> list[Finding]:
        with self._call("run_checks"):
            return run_checks(self._state)

    def launch(self, spec: LaunchSpec) -> Instance:
        vm_id = VmRecord.id_for(spec.tags.token)
        with self._call("launch"):
            self._state.create()
            with self._state.locked(vm_id):
                vm = power.settled(self._state, vm_id) or self._new_vm(spec)
                return _instance(vm, vm.tags or spec.tags)

    def instances(self, region: str, owner: str) -> list[Instance]:
        with self._call("instances"):
            vms = power.existing_vms(self._state, region)
            return [_instance(vm, tags) for vm in vms if (tags := _tags_if_owned(vm, owner))]

    def start(self, instance: Instance) -> None:
        with self._call("start"), self._locked_vm(instance.id) as vm:
            launching.start(self._state, vm)

    def stop(self, instance: Instance) -> None:
        with self._call("stop"), self._locked_vm(instance.id) as vm:
            if vm.is_ephemeral:
                raise Invalid(f"{vm.id} cannot be stopped, as its disk would be lost.")
            power.ask_to_stop(self._state, vm, "api")

    def host_keys(self, instance: Instance) -> list[str]:
        with self._call("host_keys"):
            return host_keys_from_console(self._console(instance))

    def stop_record(self, instance: Instance) -> StopRecord | None:
        with self._call("stop_record"):
            return stop_record_from_console(self._console(instance), instance.tags.token)

    def save_disk(self, region: str, disk_id: str, arch: str, tags: Tags) -> Image:
        with self._call("save_disk"):
            return images.make_image(self._state, DiskRecord, (region, disk_id), region, tags, arch)

    def copy_image(self, image: Image, source: str, region: str, tags: Tags) -> Image:
        with self._call("copy_image"):
            if image.id in images.STOCK or source == region:
                return images.find_image(self._state, region, image.id)
            return images.make_image(self._state, ImageRecord, (source, image.id), region, tags)

    def find_image(self, region: str, reference: str) -> Image:
        with self._call("find_image"):
            return images.find_image(self._state, region, reference)

    def grow_disk(self, instance: Instance, size_gb: int) -> None:
        with self._call("grow_disk"), self._locked_vm(instance.id) as vm:
            disk = self._state.read(DiskRecord, vm.disk_id)
            if disk is None:
                raise NotFound(f"{vm.region} has no disk {vm.disk_id}.")
            if size_gb < disk.size_gb:
                raise Invalid(f"{disk.id} has {disk.size_gb} GB, and a disk cannot shrink.")
            room = self._state.root(vm.disk_id) / STATED_ROOM.lstrip("/")
            # Only a disk whose free space a test has stated has this file.
            with suppress(OSError, ValueError):
                room.write_text(str(int(room.read_text()) + (size_gb - disk.size_gb) * 10**9))
            disk.size_gb = vm.disk_gb = size_gb
            self._state.write(disk)
            self._state.write(vm)

    def allow_peers(self, instance: Instance, addresses: Sequence[str]) -> None:
        with self._call("allow_peers"), self._locked_vm(instance.id) as vm:
            if vm.group is None:
                raise Invalid(f"{vm.id} was not launched as one of a group.")
            vm.admitted = tuple(addresses)
            self._state.write(vm)

    def authorize_key(self, instance: Instance, public_key: str) -> None:
        with self._call("authorize_key"), self._locked_vm(instance.id) as vm:
            if (state := power.vm_state(vm)) != "running":
                error = Throttled if state == "starting" else Invalid
                raise error(f"{vm.id} is {state}, and only a running VM can be given a key.")
            vm.let_in_until[public_key] = time.time() + KEY_LASTS_S
            self._state.write(vm)

    def write_memo(self, resource: Resource, memo: str) -> None:
        with self._call("write_memo"):
            # This raises `NotFound` first, as a missing record has no lock to take.
            self._record(resource.id)
            with self._state.locked(resource.id):
                self._state.write(replace(self._record(resource.id), memo=memo))

    def owners(self, region: str) -> list[str]:
        with self._call("owners"):
            here = [each for each in self._state.everything() if _exists_in(each, region)]
            return sorted({each.tags.owner for each in here if each.tags})

    def unmanaged_vms(self, region: str, owner: str) -> list[UnmanagedVm]:
        with self._call("unmanaged_vms"):
            vms = power.existing_vms(self._state, region)
            return [_unmanaged_vm(vm) for vm in vms if not _tags_if_owned(vm, owner)]

    def adopt(self, unmanaged: UnmanagedVm, tags: Tags) -> Instance:
        with self._call("adopt"), self._locked_vm(unmanaged.id) as vm:
            self._tag(vm, tags)
            return _instance(vm, tags)

    def release(self, instance: Instance) -> None:
        with self._call("release"), self._locked_vm(instance.id) as vm:
            self._tag(vm, None)

    def resources(self, region: str, owner: str) -> list[Resource]:
        with self._call("resources"):
            return [
                Resource(
                    kind=record.kind,
                    id=record.id,
                    region=region,
                    tags=tags,
                    size_gb=None if isinstance(record, VmRecord) else record.size_gb,
                    memo=record.memo,
                )
                for record in self._state.everything()
                if _exists_in(record, region) and (tags := _tags_if_owned(record, owner))
            ]

    def delete(self, resource: Resource) -> None:
        with self._call("delete"):
            if self._state.find(resource.id) is None:
                return
            with self._state.locked(resource.id):
                record = self._state.find(resource.id)
                if isinstance(record, DiskRecord):
                    vm = power.settled(self._state, VmRecord.id_beside(record.id))
                    if vm and not vm.gone:
                        raise Throttled(f"{record.id} is still attached to {vm.id}.")
                if record:
                    power.destroy(self._state, record)

    @contextmanager
    def _call(self, name: str) -> Iterator[None]:
        """Raises a fault from `controls.fail_next`, and turns OS errors into `Invalid`."""
        try:
            fault = take_fault(self._state, name)
            if fault and not isinstance(fault, OutcomeUnknown):
                raise fault
            yield
        except OSError as error:
            raise Invalid(f"The sandbox cannot work in {self._state.folder}: {error}") from None
        if fault:
            raise fault

    def _new_vm(self, spec: LaunchSpec) -> VmRecord:
        offer = spec.offer
        if all(sold.zone != offer.zone for sold in self._in_every_zone(offer)):
            raise Invalid(f"{offer.zone} does not sell {offer.market} {offer.instance_type}.")
        return launching.launch(self._state, spec)

    def _tag(self, vm: VmRecord, tags: Tags | None) -> None:
        """Sets or removes the tags. The VM is last, so an interrupted call shows as unfinished."""
        for record in filter(None, (self._state.read(DiskRecord, vm.disk_id), vm)):
            if record.tags != tags:
                record.tags, record.memo = tags, ""
                self._state.write(record)

    def _console(self, instance: Instance) -> str:
        console = self._state.root(self._vm(instance.id).disk_id) / CONSOLE
        return console.read_text(errors="replace") if console.exists() else ""

    def _in_every_zone(self, offer: Offer) -> list[Offer]:
        return [
            sold
            for sold in self._prices.by_region().get(offer.region, ())
            if sold.instance_type == offer.instance_type and sold.market == offer.market
        ]

    def _record(self, record_id: str) -> Record:
        record = self._state.find(record_id)
        if record is None or not _exists_in(record, record.region):
            raise NotFound(f"The sandbox has no {record_id}.")
        return record

    def _vm(self, vm_id: str) -> VmRecord:
        vm = self._state.read(VmRecord, vm_id)
        if vm is None or vm.gone:
            raise NotFound(f"The sandbox has no instance {vm_id}.")
        return vm

    @contextmanager
    def _locked_vm(self, vm_id: str) -> Iterator[VmRecord]:
        self._vm(vm_id)  # This raises `NotFound` first, as a missing VM has no lock to take.
        with self._state.locked(vm_id):
            power.settled(self._state, vm_id)
            yield self._vm(vm_id)


def _exists_in(record: Record, region: str) -> bool:
    return record.region == region and not (isinstance(record, VmRecord) and record.gone)


def _tags_if_owned(record: Record, owner: str) -> Tags | None:
    return record.tags if record.tags and record.tags.owner == owner else None


def _unmanaged_vm(vm: VmRecord) -> UnmanagedVm:
    return UnmanagedVm(
        id=vm.id,
        name=vm.name or vm.machine,
        region=vm.region,
        zone=vm.offer.zone,
        instance_type=vm.offer.instance_type,
        market=vm.offer.market,
        state=power.vm_state(vm),
        has_gpu=vm.offer.gpu is not None,
        owner=vm.tags.owner if vm.tags else None,
    )


def _instance(vm: VmRecord, tags: Tags) -> Instance:
    state = power.vm_state(vm)
    return Instance(
        id=vm.id,
        tags=tags,
        region=vm.region,
        zone=vm.offer.zone,
        state=state,
        cause=vm.cause,
        stopped_at=vm.stopped_at,
        address="127.0.0.1" if state == "running" else None,
        port=vm.port,
        disk_id=vm.disk_id,
        disk_gb=vm.disk_gb,
        can_stop=not vm.is_ephemeral,
        disk_outlives=not vm.is_ephemeral,
        instance_type=vm.offer.instance_type,
        market=vm.offer.market,
        private_address="127.0.0.1" if state == "running" else None,
        memo=vm.memo,
    )
