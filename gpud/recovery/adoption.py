"""Adopts a VM that gpud did not create, and releases it again."""

import asyncio
import contextlib
import math
import shlex
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable

from gpud.clouds import adopted_boot
from gpud.clouds.boot import launch_settings
from gpud.clouds.errors import CloudError, NotFound
from gpud.clouds.interface import Instance
from gpud.clouds.settings import CloudSettings
from gpud.errors import GpudError, UsageError
from gpud.machines import adoption as stages
from gpud.machines.handle import MachineHandle
from gpud.machines.health import describe_link_error
from gpud.machines.links import route_to
from gpud.machines.reconciler import Reconciler
from gpud.machines.steps.cleanup import drop_record
from gpud.recovery.candidates import Candidate
from gpud.recovery.duplicates import identify
from gpud.remote.command import LockedOut
from gpud.remote.connection import Target
from gpud.remote.keys import ANY_GPUD_KEY, add_key_command, remove_keys_command
from gpud.runtime.record_loop import poll
from gpud.vm.common.host import Launch

GUARD_WAIT_S = 45

RunThere = Callable[[Target, str, str], Awaitable[str]]  # It takes a command and its input.


class Adopter:
    def __init__(self, reconciler: Reconciler, run_there: RunThere) -> None:
        self.run_there = run_there
        self._reconciler = reconciler
        self._services = reconciler.services
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._adopting = asyncio.Lock()  # Otherwise two adoptions could each find one VM unguarded.

    async def begin(self, candidate: Candidate) -> MachineHandle:
        """Records and tags the VM, and asks its cloud for host keys. Its disk is not touched."""
        machine, vm = candidate.draft, candidate.vm
        handle = MachineHandle(machine, self._services)
        assert machine.place
        tags = machine.tags(str(uuid.uuid4()), 1)
        seen = None
        if vm:
            seen = Instance(id=vm.id, tags=tags, region=vm.region, zone=vm.zone, state=vm.state)
        stages.note_asked(handle, seen)
        self._reconciler.track(handle)
        if vm is None:
            return handle
        try:
            instance = await handle.call(
                machine.place, lambda cloud: cloud.required.adoption.adopt(vm, tags)
            )
        except CloudError:
            await self.undo(handle)
            raise
        stages.note_tagged(handle, instance)
        with contextlib.suppress(CloudError):  # If this fails, a person must vouch for a key.
            keys = await handle.call(machine.place, lambda cloud: cloud.host_keys(instance))
            stages.pin_host_keys(handle, keys)
        return handle

    async def finish(self, handle: MachineHandle, host_keys: list[str]) -> None:
        machine, adoption = handle.machine, handle.machine.adoption
        assert adoption
        if machine.instance is None or adoption.is_guarded:
            raise GpudError(f"{machine.name} is not being adopted.")
        stages.pin_host_keys(handle, host_keys)
        async with self._locks[machine.id], self._adopting:
            same_as, is_clone = await identify(handle, self._reconciler.everything(), self.as_root)
            if same_as:
                raise UsageError(_already_ours(same_as))
            await self._install(handle, is_clone)
        stages.note_adopted(handle)
        if not await poll(lambda: handle.guard_agrees, GUARD_WAIT_S, 0.05):
            if link_error := handle.observed.link_error:
                raise GpudError(describe_link_error(machine, link_error))
            raise GpudError("Its guard is silent.")

    async def reinstall(self, handle: MachineHandle) -> None:
        async with self._locks[handle.machine.id]:
            if handle.link:  # A machine with no link may have been released meanwhile.
                await self._install(handle, is_clone=False)

    async def launch_of(self, handle: MachineHandle, gpus: int = 0) -> Launch:
        """Builds the guard's settings from the machine's record."""
        machine = handle.machine
        instance, offer = machine.instance, machine.offer
        if not (instance and offer and machine.place):
            raise GpudError(f"{machine.name} has no instance.")
        scratch = (await handle.open_cloud(machine.place)).traits.scratch_path
        launch = launch_settings(
            instance.tags.token,
            machine.policy_in_force,
            max(math.ceil(offer.gpu_count), gpus),
            [scratch] if offer.scratch_gb and scratch else [],
        )._replace(
            cloud=machine.place.cloud,
            is_adopted=machine.adoption is not None,
            may_power_off=machine.provider.controls_power and not machine.would_lose_disk,
        )
        if isinstance(table := self._services.settings().clouds.table(launch.cloud), CloudSettings):
            launch = launch._replace(metadata_url=table.vm_metadata_url)
        return launch

    async def _install(self, handle: MachineHandle, is_clone: bool) -> None:
        examine = f"is_clone={'yes' * is_clone}\n{adopted_boot.EXAMINE}"
        counted = (await self.as_root(handle, examine)).split()[-1:]
        gpus = int(counted[0]) if counted and counted[0].isdecimal() and len(counted[0]) < 3 else 0
        await self._run(handle, add_key_command(self._services.public_key))
        launch = await self.launch_of(handle, gpus)
        await self.as_root(handle, adopted_boot.adoption_script(launch))

    async def release(self, handle: MachineHandle, force: bool) -> list[str]:
        """Releases the VM, and returns a sentence for each thing that had to be left on it."""
        async with self._locks[handle.machine.id]:
            return await self._release(handle, force)

    async def _release(self, handle: MachineHandle, force: bool) -> list[str]:
        machine, left = handle.machine, []
        adoption = machine.adoption
        assert adoption and machine.place
        was_guarded = adoption.is_guarded
        stages.begin_release(handle)
        try:
            if machine.instance and machine.launch.host_keys:
                await self._uninstall(handle, was_guarded)
        except GpudError as error:
            if was_guarded and not force:
                stages.note_guarded(handle)
                raise GpudError(
                    f"{error} Its guard cannot be removed, so it was not released. "
                    "--force releases it with the guard still on it."
                ) from None
            left.append(
                f"Its guard {'is' if was_guarded else 'may be'} still on it, and may stop it when "
                "idle. To end that, run there: sudo systemctl disable --now gpud"
            )
        stages.note_unguarded(handle)
        if (await handle.open_cloud(machine.place)).adoption:
            vm = machine.instance or adoption.instance
            with contextlib.suppress(NotFound):
                await handle.call(machine.place, lambda cloud: cloud.required.adoption.release(vm))
        drop_record(handle, "released: gpud no longer looks after it")
        return left

    async def _uninstall(self, handle: MachineHandle, was_guarded: bool) -> None:
        """Removes the guard and the login keys, unless another machine is the same VM."""
        async with self._adopting:
            same_as, _ = await identify(handle, self._reconciler.everything(), self.as_root)
            if same_as is None:
                await self.as_root(handle, adopted_boot.RELEASE)
        if same_as and not await self._has_own_home(handle, same_as):
            return
        # After a refused adoption, other gpud keys may belong to the VM's real owner.
        keys = ANY_GPUD_KEY if was_guarded else self._services.public_key
        await self._run(handle, remove_keys_command(keys))

    async def _has_own_home(self, handle: MachineHandle, other: MachineHandle) -> bool:
        """Whether the two logins on one VM have separate authorized_keys files."""
        with contextlib.suppress(GpudError):
            where = 'ls -iL "$HOME/.ssh/authorized_keys"'
            ours, theirs = [(await self._run(each, where)).split()[:1] for each in (handle, other)]
            return ours != theirs
        return False

    async def undo(self, handle: MachineHandle) -> None:
        """Undoes a failed adoption. If that fails too, an alert says how to release the VM."""
        with contextlib.suppress(GpudError):
            await self.release(handle, force=True)

    async def as_root(self, handle: MachineHandle, script: str) -> str:
        owner = shlex.quote(handle.machine.owner)
        return await self._run(handle, adopted_boot.AS_ROOT, f"owner={owner}\n{script}")

    async def _run(self, handle: MachineHandle, command: str, script: str = "") -> str:
        machine = handle.machine
        target = route_to(handle)
        if target is None or not target.host_keys:
            lack = "is not running, or has no address" if target is None else "has no host key"
            raise GpudError(f"{machine.name} {lack}.")
        try:
            return await self.run_there(target, command, script)
        except LockedOut:
            if not machine.provider.manages_keys:
                raise
        try:
            await handle.authorize_key(target.user, self._services.public_key)
            return await self.run_there(target, command, script)
        except (LockedOut, CloudError) as error:
            advice = "Give its login with --user, and its key with --key."
            raise GpudError(f"{error} {advice}") from None


def _already_ours(handle: MachineHandle) -> str:
    name = handle.machine.name
    if handle.observed.live_report or not handle.machine.adoption:
        return f"That is already your machine {name}."
    return (
        f"That has the guard of your machine {name}, which gpud cannot reach. If its address has "
        f"changed, run `gpud release {name} --force` first. If this is a clone, start {name}."
    )
