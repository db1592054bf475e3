"""The methods that move a machine's disk to another offer, or park it."""

from msgspec.structs import replace

from gpud import api
from gpud.errors import GpudError, UsageError
from gpud.machines import gc, intents, planning
from gpud.machines.boot_source import boot_source_of, query_for
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event, MoveRequest, Terms
from gpud.machines.rpc import Api
from gpud.machines.rpc.machines import catch_up
from gpud.machines.up_request import parse_wait_for_room
from gpud.machines.views import machine_view, plan_view
from gpud.offers.query import apply_filters
from gpud.runtime.methods import SocketMethod
from gpud.util.wording import hourly
from pricing.offers import Offer, Requirements


class MovesApi(Api):
    @SocketMethod()
    async def plan_move(self, name: str, options: api.MoveOptions) -> api.Plan:
        await catch_up([handle := self._reconciler.named(name)])
        services, target = self._services, _target(handle, options)
        parse_wait_for_room(options.get("wait"))
        machine = handle.machine
        assert machine.disk and machine.offer
        home, old = machine.disk.place, machine.offer
        await services.market.book.load(await handle.open_cloud(home))
        draft = machine.copy()
        draft.spec.requirements = target
        draft.goal = MoveRequest(
            asked_at=0, expires_at=0, waits=False, accounts={}, round_at=0, terms=Terms(target, 0)
        )
        boot_source = boot_source_of(services, draft)
        query = query_for(services, draft, boot_source, [home.cloud])
        proposal = await planning.propose_launch(services, query, boot_source, home.accounts)
        if proposal.offer.key == old.key and machine.instance:
            raise GpudError(f"{name} is already on the best offer that matches.")
        if objection := services.budget_objection(machine, proposal.offer):
            raise GpudError(objection)
        once, _ = boot_source.copy_cost(proposal.offer.region) or (0, 0)
        is_up = machine.may_be_billing
        first = "It is stopped, which ends its programs, then" if is_up else "It is"
        notes = [
            f"{first} copied and started. The old disk goes once the new one has been checked.",
            _payback(old, proposal.offer, once),
        ]
        return plan_view(services, draft, query, replace(proposal, action="move"), notes)

    @SocketMethod()
    async def move(self, name: str, options: api.MoveOptions, price: float) -> api.MachineView:
        handle = self._reconciler.named(name)
        terms = Terms(_target(handle, options), price)
        intents.ask_move(handle, terms, parse_wait_for_room(options.get("wait")))
        return machine_view(handle)

    @SocketMethod()
    async def park(self, name: str) -> api.MachineView:
        await catch_up([handle := self._reconciler.named(name)])
        intents.ask_park(handle)
        return machine_view(handle)

    @SocketMethod()
    async def drop_old_disks(self, name: str) -> api.MachineView:
        handle = self._reconciler.named(name)
        machine = handle.machine
        if not machine.old_disks:
            raise GpudError(f"{name} keeps no old disk.")
        if machine.request:
            raise GpudError(f"{name}'s new disk has not been checked yet. Wait until it is ready.")
        for disk in list(machine.old_disks):
            gc.discard_old_disk(machine, disk)
        handle.commit(Event("asked", "asked to delete its old disk"))
        handle.wake_up.set()
        return machine_view(handle)


def _target(handle: MachineHandle, options: api.MoveOptions) -> Requirements:
    """Builds a move's requirements: the machine's present ones, changed by the filters."""
    machine, filters = handle.machine, options.get("filters", {})
    intents.require_replaceable(handle)
    name, disk, offer = machine.name, machine.disk, machine.offer
    if not (disk and offer) or machine.removing or machine.attempt:
        raise GpudError(f"{name} has no disk to move now. See `gpud why {name}`.")
    if not (filters or options.get("cheapest")):
        raise UsageError("Say where to: --gpu, --region, --market or --cheapest.")
    regions = () if options.get("cheapest") else (disk.place.region,)
    base = replace(machine.spec.requirements, clouds=(), regions=regions)
    if "gpu" in filters or "vram_gb" in filters:
        # The size limits and the price cap are dropped, as they were chosen for the old GPU.
        base = Requirements(regions=regions, market=base.market, arch=base.arch)
    elif base.gpu is None and offer.gpu_count >= 1:
        base = apply_filters(base, {"gpu": f"{offer.gpu}:{offer.gpu_count:g}"})
    if "market" in filters:
        base = replace(base, max_price=None)
    target = apply_filters(base, filters)
    if others := [cloud for cloud in target.clouds if cloud != disk.place.cloud]:
        raise UsageError(
            f"A disk stays within its cloud, {disk.place.cloud}. To go to {others[0]}, set a new "
            f"machine up from a recipe and copy the files: `gpud up {name}-2 --cloud {others[0]} "
            f"--recipe RECIPE`, then `gpud sync {name}: {name}-2:`."
        )
    return target


def _payback(old: Offer, new: Offer, once: float) -> str:
    saving = old.price_per_hour - new.price_per_hour
    if saving <= 0:
        return f"It then costs {hourly(abs(saving))} more than now."
    when = f"for itself after {once / saving:.0f} hours of running" if once else "at once"
    return f"It then costs {hourly(saving)} less than now, so the move pays {when}."
