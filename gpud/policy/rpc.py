"""The methods that change when a machine stops."""

from gpud import api
from gpud.errors import GpudError, UsageError
from gpud.machines import intents, updates
from gpud.machines.health import why_unstoppable
from gpud.machines.model import Event
from gpud.machines.rpc import Api
from gpud.machines.rpc.machines import catch_up
from gpud.machines.views import machine_view
from gpud.policy.keys import WAITS
from gpud.runtime.methods import Login, SocketMethod
from gpud.settings import LARGEST_DISK_GB
from gpud.settings.policies import changed_keys
from gpud.util.durations import format_duration, parse_duration

LONGEST_HOLD_S = 30 * 86400

_STOPPING_KEYS = (*WAITS, "longest_run", "stop_at", "budget")


class PolicyApi(Api):
    @SocketMethod(read_only=lambda params: not params["changes"] and params.get("policy") is None)
    async def set_policy(
        self, login: Login, name: str, changes: dict[str, str | None], policy: str | None = None
    ) -> api.PolicyView:
        handle = self._reconciler.named(name)
        machine = handle.machine
        if changes or policy is not None:
            policy_name = machine.spec.policy_name if policy is None else policy or None
            own = changed_keys(machine.spec.own_policy, changes)
            unset = {key for key in ("finished", "attended") if changes.get(key, "") is None}
            if "idle" in own and unset - machine.spec.own_policy.keys():
                raise UsageError(f"--idle set that wait. Run `gpud set {name} --unset idle`.")
            values = (changes.get(key) or "off" for key in _STOPPING_KEYS)
            if machine.would_lose_disk and any(each.strip().lower() != "off" for each in values):
                raise GpudError(f"{name} is never stopped, as {why_unstoppable(machine)}.")
            intents.set_policy(handle, policy_name, own, login)
            await handle.until(lambda _: handle.guard_agrees)
        return {
            "name": machine.spec.policy_name,
            "own": {key: str(value) for key, value in machine.spec.own_policy.items()},
            "in_force": machine.policy_in_force.in_words(),
            "is_on_the_machine": handle.guard_agrees,
        }

    @SocketMethod(essential=True)
    async def hold(self, name: str, duration: str) -> api.MachineView:
        seconds = 0 if duration.strip().lower() == "off" else parse_duration(duration)
        if seconds > LONGEST_HOLD_S:
            raise UsageError(f"A hold lasts 30d at most. For longer: gpud set {name} --idle off")
        await catch_up([handle := self._reconciler.named(name)])
        answer = await handle.link.hold(seconds) if handle.link else None
        if answer is None or not answer.go:
            view = machine_view(handle)
            why = answer.reason if answer else f"it is {view['state']} ({view['reason']})"
            raise GpudError(f"The hold did not reach {name}: {why}.")
        message = f"held for {format_duration(seconds)}" if seconds else "its hold was ended"
        handle.commit(Event("policy", message))
        await handle.until(lambda report: bool(report.hold_s) == bool(seconds))
        return machine_view(handle)

    @SocketMethod()
    async def grow_disk(self, name: str, size_gb: int) -> api.MachineView:
        handle = self._reconciler.named(name)
        machine = handle.machine
        instance, place, disk = machine.instance, machine.place, machine.disk
        if not (instance and place and disk and disk.size_gb):
            raise GpudError(f"{name} has no instance whose disk could grow. Run `gpud up {name}`.")
        if not disk.size_gb < size_gb <= LARGEST_DISK_GB:
            raise UsageError(
                f"Its disk has {disk.size_gb} GB, and can only grow, up to {LARGEST_DISK_GB}."
            )
        await handle.call(place, lambda cloud: cloud.required.disks.grow_disk(instance, size_gb))
        updates.note_disk_size(handle, disk, size_gb)
        return machine_view(handle)
