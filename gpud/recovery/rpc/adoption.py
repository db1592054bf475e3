"""The methods that adopt a VM or a box, and release it."""

from gpud import api
from gpud.errors import GpudError, UsageError
from gpud.machines.handle import MachineHandle
from gpud.machines.links import route_to
from gpud.machines.model import Machine
from gpud.machines.reconciler import Reconciler
from gpud.machines.rpc import Api
from gpud.machines.rpc.machines import catch_up
from gpud.machines.views import machine_view
from gpud.recovery.adoption import Adopter
from gpud.recovery.candidates import Candidate, find_candidate
from gpud.runtime.methods import Login, SocketMethod
from gpud.util.wording import hourly


class AdoptionApi(Api):
    def __init__(self, reconciler: Reconciler, adopter: Adopter) -> None:
        super().__init__(reconciler)
        self._adopter = adopter

    @SocketMethod(creates=True)
    async def plan_adoption(self, login: Login, options: api.AdoptOptions) -> api.AdoptionPlan:
        candidate = await self._candidate(login, options)
        draft, vm = candidate.draft, candidate.vm
        settled = options | {"name": draft.name}
        if vm and draft.place:
            settled |= {"target": vm.id, "cloud": draft.place.cloud, "region": vm.region}
        return {"options": settled, "lines": _describe(candidate)}

    @SocketMethod()
    async def begin_adoption(self, login: Login, options: api.AdoptOptions) -> api.Entrance:
        handle = await self._adopter.begin(await self._candidate(login, options))
        if (target := route_to(handle)) is None:
            await self._adopter.undo(handle)
            raise GpudError("It has no address that gpud can reach, so it was not adopted.")
        return {
            "address": target.address,
            "port": target.port,
            "user": target.user,
            "host_keys": list(target.host_keys),
            "proxy_command": target.proxy_command,
            "public_key": self._services.public_key,
        }

    @SocketMethod()
    async def finish_adoption(self, name: str, host_keys: list[str]) -> api.MachineView:
        await self._adopter.finish(handle := self._adopted(name), host_keys)
        return machine_view(handle)

    @SocketMethod()
    async def release(self, name: str, force: bool = False) -> list[str]:
        await catch_up([handle := self._adopted(name)])
        return await self._adopter.release(handle, force)

    def _adopted(self, name: str) -> MachineHandle:
        handle = self._reconciler.named(name)
        if handle.machine.adoption is None:
            raise UsageError(f"gpud created {name}, so there is nobody to give it back to.")
        return handle

    async def _candidate(self, login: Login, options: api.AdoptOptions) -> Candidate:
        self._refuse_own(options.get("target"))
        candidate = await find_candidate(self._services, login, options)
        draft, vm = candidate.draft, candidate.vm or candidate.draft.instance
        self._refuse_own(vm.id if vm else None, _proxy_of(draft))
        if self._reconciler.get(draft.name):
            raise UsageError(f"There is already a machine called {draft.name}. Give a --name.")
        return candidate

    def _refuse_own(self, instance_id: str | None, proxy_command: str | None = None) -> None:
        """Refuses a VM that is a machine. Behind another jump host, an address is another VM."""
        for handle in self._reconciler.everything():
            machine = handle.machine
            instance = machine.instance or (machine.adoption and machine.adoption.instance)
            if instance and (instance.id, _proxy_of(machine)) == (instance_id, proxy_command):
                raise UsageError(f"That is already your machine {machine.name}.")


def _proxy_of(machine: Machine) -> str | None:
    return machine.adoption.proxy_command if machine.adoption else None


def _describe(candidate: Candidate) -> list[str]:
    draft, vm, offer = candidate.draft, candidate.vm, candidate.draft.offer
    assert offer and draft.place
    changes = "gets gpud's SSH key, and the guard as a root service"
    if vm is None:
        assert draft.adoption
        command = draft.adoption.stop_command
        stops = f"by running `{command}` on it, and in no other way" if command else "never"
        return [
            f"{draft.adoption.instance.id} will be adopted as {draft.name}.",
            f"  Changes:  it {changes}",
            f"  Stops:    {stops}",
            *[f"  Idle:     {draft.spec.policy.describe()}"] * bool(command),
            f"  `gpud release {draft.name}` undoes all of this.",
        ]
    price = hourly(offer.price_per_hour) if offer.price_per_hour else "at an unknown price"
    scratch = (
        f"  A stop erases its {offer.scratch_gb:g} GB local disk, which gpud saves only at the "
        "cloud's usual path. So it has idle stops only if you give --idle."
    )
    return [
        f"{vm.name or vm.id} will be adopted as {draft.name}: {vm.id}, {vm.instance_type}, "
        f"{vm.market}, {price}, in {draft.place.cloud} {vm.region}",
        f"  Changes:  it and its disk are tagged; it {changes}",
        f"  Idle:     {draft.spec.policy.describe()}",
        "  A stop ends its programs. If a stop would destroy it or its disk, it is never stopped.",
        *[scratch] * bool(offer.scratch_gb),
        f"  gpud never deletes it. `gpud release {draft.name}` undoes all of this.",
    ]
