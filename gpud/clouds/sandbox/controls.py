"""Looks at the sandbox and makes things happen in it. None of this needs the daemon."""

import math
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from gpud.clouds.errors import CloudError
from gpud.clouds.interface import InstanceState, StopCause
from gpud.clouds.sandbox import images, launching, power
from gpud.clouds.sandbox.conditions import Fault, changing_conditions, read_conditions
from gpud.clouds.sandbox.disk import GPU_USE, PREEMPTION_HANDLED, PREEMPTION_NOTICE
from gpud.clouds.sandbox.prices import PriceList
from gpud.clouds.sandbox.state import DiskRecord, State, VmRecord
from gpud.errors import GpudError, UsageError, suggestion
from gpud.util.files import write_atomically
from pricing.offers import Market, Offer

NOTICE_S = 4
CONSOLE_DISK_GB = 30
_POLL_S = 0.02


class VmView(Struct, frozen=True, kw_only=True):
    id: str
    machine: str  # or its name in the console, if gpud has not tagged it
    owner: str | None
    region: str
    zone: str
    state: InstanceState  # "running" or "stopped": whether it would be billed
    cause: StopCause | None
    instance_type: str
    market: Market
    gpu: str | None
    gpu_count: float
    gpu_percent: int | None
    port: int | None
    pid: int | None
    root: str  # the folder that is its disk
    admitted: tuple[str, ...]  # the addresses of its group


def list_vms(folder: Path) -> list[VmView]:
    state = State(folder)
    return [_view(state, vm) for vm in _vms(state)]


def set_gpu_use(folder: Path, machine: str, percent: int) -> None:
    """Make all the machine's GPUs show this use, until it is set again or the VM stops."""
    if not 0 <= percent <= 100:
        raise UsageError(f"GPU use is a percentage from 0 to 100, not {percent}.")
    state = State(folder)
    vm = _running_vm(state, machine)
    if not vm.offer.gpu:
        raise GpudError(f"{machine} has no GPU.")
    write_atomically(state.root(vm.disk_id) / GPU_USE, b"%d\n" % percent)


def preempt(folder: Path, machine: str, notice_s: float = NOTICE_S) -> None:
    """Give notice, take the machine's spot VM away, and return once it has stopped.

    The VM ends as soon as its guard has handled the notice. Its disk stays.
    """
    state = State(folder)
    vm = _running_vm(state, machine)
    if vm.offer.market != "spot":
        raise GpudError(f"{machine} is on-demand, and a cloud preempts only spot VMs.")
    try:
        _give_notice(state, vm, notice_s)
    finally:  # The VM stops even if the caller is interrupted after the notice.
        with _changing(state, vm) as vm:
            power.ask_to_stop(state, vm, "preempted")
    _wait_while(state, vm, "stopping")


def create_vm(
    folder: Path,
    name: str,
    public_key: str,
    instance_type: str = "l4.small",
    region: str = "sim-east",
    market: Market = "on-demand",
    *,
    is_ephemeral: bool = False,
    catalog: str = "",
) -> VmView:
    """Make a VM as a person would, with no tags and no boot script, and return once it runs.

    An ephemeral one cannot be stopped: when its power goes, so do it and its disk.
    """
    state = State(folder)
    if any(vm.machine == name for vm in _vms(state)):
        raise UsageError(f"The sandbox already has a VM called {name!r:.70}.")
    offer = _sold(catalog, region, instance_type, market)
    token = secrets.token_hex()
    vm = VmRecord(
        id=VmRecord.id_for(token),
        region=region,
        tags=None,
        name=name,
        offer=offer,
        public_key=public_key,
        disk_id=DiskRecord.id_for(token),
        disk_gb=CONSOLE_DISK_GB,
        is_ephemeral=is_ephemeral,
    )
    state.create()
    with state.locked(vm.id):
        launching.create(state, vm, images.STOCK[images.DEFAULT], script=None)
    return _view(state, _wait_while(state, vm, "starting"))


def stop_vm(folder: Path, machine: str) -> None:
    """Stop the machine's VM as its console would, and return once it has stopped."""
    state = State(folder)
    with _changing(state, _latest_vm(state, machine)) as vm:
        if vm.is_ephemeral:
            raise GpudError(f"{machine} cannot be stopped, as its disk would be lost.")
        power.ask_to_stop(state, vm, "api")
    _wait_while(state, vm, "stopping")


def start_vm(folder: Path, machine: str) -> None:
    """Start the machine's VM unasked by gpud, and return once it runs.

    A person does so in the console, and AWS does so to a VM that it has preempted.
    """
    state = State(folder)
    with _changing(state, _wait_while(state, _latest_vm(state, machine), "stopping")) as vm:
        launching.start(state, vm)
    _wait_while(state, vm, "starting")


def resize_vm(folder: Path, machine: str, instance_type: str, *, catalog: str = "") -> None:
    """Give a stopped VM another type."""
    state = State(folder)
    with _changing(state, _latest_vm(state, machine)) as vm:
        offer = _sold(catalog, vm.region, instance_type, vm.offer.market, vm.offer.zone)
        if vm.boot:
            raise GpudError(f'Only a stopped VM can be resized. Run "gpud sandbox stop {machine}".')
        vm.offer = offer
        state.write(vm)


def delete_vm(folder: Path, machine: str, *, with_disk: bool = False) -> None:
    state = State(folder)
    with _changing(state, _latest_vm(state, machine)) as vm:
        power.destroy(state, vm)
        if with_disk and (disk := state.read(DiskRecord, vm.disk_id)):
            power.destroy(state, disk)


def set_quota(folder: Path, region: str, gpus: int) -> None:
    """Sets how many GPUs may run in each of the region's markets. Open requests are denied."""
    if gpus < 0:
        raise UsageError(f"A quota is a number of GPUs from 0 up, not {gpus}.")
    with changing_conditions(State(folder)) as conditions:
        conditions.gpu_limits[region] = gpus
        conditions.increases = [each for each in conditions.increases if each.region != region]


def set_grant_delay(folder: Path, delay_s: float) -> None:
    """Sets how long requests for quota wait, counting from now for those that are open."""
    with changing_conditions(State(folder)) as conditions:
        conditions.grant_delay_s, now = delay_s, time.time()
        for increase in conditions.increases:
            if increase.granted_at > now:
                increase.granted_at = now + delay_s


def set_capacity(folder: Path, place: str, available: bool) -> None:
    """Sets whether launches and starts find room in a region or zone. Running VMs keep running."""
    with changing_conditions(State(folder)) as conditions:
        if available:
            conditions.full.discard(place)
        else:
            conditions.full.add(place)


def full_places(folder: Path) -> list[str]:
    return sorted(read_conditions(State(folder)).full)


def fail_next(
    folder: Path, error: type[CloudError], call: str | None = None, times: int = 1
) -> None:
    """Make the next calls of the method `call`, or of any, raise `error`.

    `OutcomeUnknown` is raised after the call has had its effect, and any other error before.
    """
    with changing_conditions(State(folder)) as conditions:
        conditions.faults += [Fault(error.__name__, call)] * times


def destroy_all(folder: Path) -> None:
    """End every VM, with all that runs in it, and delete every disk and image."""
    state = State(folder)
    for listed in state.everything():
        with state.locked(listed.id):
            if record := state.find(listed.id):
                power.destroy(state, record)


def _vms(state: State) -> list[VmRecord]:
    vms = power.existing_vms(state)
    return sorted(vms, key=lambda vm: (vm.machine, vm.tags.generation if vm.tags else 0))


def _vms_called(state: State, machine: str) -> list[VmRecord]:
    vms = _vms(state)
    named = [vm for vm in vms if machine in (vm.machine, vm.name or None, vm.id)]
    if not named:
        hint = suggestion(machine, [vm.machine for vm in vms])
        raise UsageError(
            f"The sandbox has no machine called {machine!r:.70}."
            + (hint or ' "gpud sandbox ls" lists its VMs.')
        )
    return named


def _latest_vm(state: State, machine: str) -> VmRecord:
    return _vms_called(state, machine)[-1]


@contextmanager
def _changing(state: State, vm: VmRecord) -> Iterator[VmRecord]:
    with state.locked(vm.id):
        yield power.settled(state, vm.id) or vm


def _sold(catalog: str, region: str, instance_type: str, market: Market, zone: str = "") -> Offer:
    offers = PriceList(catalog).by_region().get(region, [])
    offers = [each for each in offers if each.market == market and zone in ("", each.zone)]
    for offer in offers:
        if offer.instance_type == instance_type:
            return offer
    hint = suggestion(instance_type, [offer.instance_type for offer in offers])
    raise UsageError(f"{zone or region} sells no {market} {instance_type!r:.70}.{hint}")


def _running_vm(state: State, machine: str) -> VmRecord:
    for vm in reversed(_vms_called(state, machine)):
        vm = _wait_while(state, vm, "starting")
        if power.vm_state(vm) == "running":
            return vm
    raise GpudError(f'{machine} is not running. "gpud up {machine}" starts it.')


def _give_notice(state: State, vm: VmRecord, notice_s: float) -> None:
    root = state.root(vm.disk_id)
    deadline = time.monotonic() + notice_s
    write_atomically(root / PREEMPTION_NOTICE, b"%d\n" % math.floor(time.time() + notice_s))
    while time.monotonic() < deadline and power.is_on(state, vm):
        if (root / PREEMPTION_HANDLED).exists():
            return
        time.sleep(_POLL_S)


def _wait_while(state: State, vm: VmRecord, passing: InstanceState) -> VmRecord:
    while power.vm_state(vm) == passing:
        time.sleep(_POLL_S)
        vm = power.current(state, state.read(VmRecord, vm.id) or vm)
    return vm


def _view(state: State, vm: VmRecord) -> VmView:
    is_up = power.vm_state(vm) == "running"
    root = state.root(vm.disk_id)
    gpu_percent = None
    if is_up and vm.offer.gpu:
        with suppress(OSError, ValueError):  # the file is on the disk, where a login may change it
            gpu_percent = int((root / GPU_USE).read_text())
    return VmView(
        id=vm.id,
        machine=vm.machine,
        owner=vm.tags.owner if vm.tags else None,
        region=vm.region,
        zone=vm.offer.zone,
        state="running" if vm.boot else "stopped",
        cause=vm.cause,
        instance_type=vm.offer.instance_type,
        market=vm.offer.market,
        gpu=vm.offer.gpu,
        gpu_count=vm.offer.gpu_count,
        gpu_percent=gpu_percent,
        port=vm.port if is_up else None,
        pid=vm.boot.pid if vm.boot else None,
        root=str(root),
        admitted=vm.admitted,
    )
