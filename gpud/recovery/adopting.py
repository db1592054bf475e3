"""Puts a VM that gpud did not create under watch, and gives it back."""

import asyncio
import contextlib
import math
import shlex
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from operator import methodcaller

from msgspec.structs import replace

from gpud.clouds import adopted_boot
from gpud.clouds.boot import launch_settings
from gpud.clouds.errors import CloudError, NotFound
from gpud.clouds.interface import Instance
from gpud.errors import GpudError
from gpud.lifecycle.health import describe_trouble
from gpud.lifecycle.linking import drop_link, route_to
from gpud.lifecycle.reconciler import Reconciler
from gpud.lifecycle.tidying import drop_record
from gpud.lifecycle.tracked import Tracked
from gpud.recovery.candidates import Candidate
from gpud.remote.command import LockedOut
from gpud.remote.connection import Target
from gpud.remote.keys import ANY_GPUD_KEY, add_key_command, remove_keys_command, usable_host_keys
from gpud.settings.cloud import CloudSettings
from gpud.store.machine import Adoption, Disk, Note

GUARD_WAIT_S = 45
MEND_AGAIN_S = 120

RunThere = Callable[[Target, str, str], Awaitable[str]]  # a command, and what it reads


class Adopter:
    def __init__(self, reconciler: Reconciler, run_there: RunThere) -> None:
        self.run_there = run_there
        self._reconciler = reconciler
        self._world = reconciler.world
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._mending: dict[str, tuple[float, asyncio.Task[None]]] = {}

    async def begin(self, candidate: Candidate) -> Tracked:
        """Records it, tags it, and asks its cloud for its host keys. Its disk is not touched."""
        machine, vm = candidate.draft, candidate.stranger
        tracked = Tracked(machine, self._world)
        assert machine.place and machine.boot_facts
        tags = machine.tags(str(uuid.uuid4()), 1)
        if vm:
            seen = Instance(id=vm.id, tags=tags, region=vm.region, zone=vm.zone, state=vm.state)
            machine.adoption = Adoption(instance=seen)
        tracked.commit(Note("asked", "asked to adopt it"))
        self._reconciler.track(tracked)
        if vm is None:
            return tracked
        try:
            instance = await tracked.call(machine.place, methodcaller("adopt", vm, tags))
        except CloudError:
            await self.undo(tracked)
            raise
        machine.instance, machine.adoption = instance, Adoption(instance=instance)
        machine.disk = Disk(token=tags.token, place=machine.place, facts=machine.boot_facts)
        machine.disk.id, machine.disk.size_gb = instance.disk_id, instance.disk_gb
        tracked.commit()
        tracked.stir()
        with contextlib.suppress(CloudError):  # then a person vouches for one
            keys = await tracked.call(machine.place, methodcaller("host_keys", instance))
            machine.host_keys = usable_host_keys(keys)
            tracked.commit()
        return tracked

    async def finish(self, tracked: Tracked, host_keys: list[str]) -> None:
        machine, adoption = tracked.machine, tracked.machine.adoption
        assert adoption
        if machine.instance is None or adoption.is_guarded:
            raise GpudError(f"{machine.name} is not being adopted.")
        keys = machine.host_keys or usable_host_keys(host_keys)
        for other in (each.machine for each in self._reconciler.everything()):
            is_there = other.instance and other.instance.address == machine.instance.address
            if other is not machine and is_there and set(keys) & set(other.host_keys):
                machine.host_keys = ()  # so that undoing this takes nothing off it
                raise GpudError(f"gpud already looks after it, as {other.name}.")
        machine.host_keys = keys
        tracked.commit()
        async with self._turns[machine.id]:
            await self._install(tracked)
        adoption.is_guarded = machine.was_ready = True
        machine.public_key = self._world.public_key
        tracked.commit(Note("ready", f"adopted: it {machine.policy_in_force.describe()}"))
        tracked.stir()
        await self._await_guard(tracked)

    def close(self) -> None:
        for _, task in self._mending.values():
            task.cancel()

    def tend(self) -> None:
        """Puts the guard back where it no longer starts, as on hardware that it does not know."""
        now = self._world.clock()
        for tracked in self._reconciler.everything():
            machine, trouble = tracked.machine, tracked.seen.trouble
            is_needed = machine.adoption and trouble and trouble.kind == "no_guard"
            if is_needed and now > self._mending.get(machine.id, (0,))[0] + MEND_AGAIN_S:
                self._mending[machine.id] = now, asyncio.create_task(self._mend(tracked))

    async def _mend(self, tracked: Tracked) -> None:
        async with self._turns[tracked.machine.id]:
            with contextlib.suppress(GpudError):  # its alert says that it is unprotected
                if tracked.link:
                    await self._install(tracked)
                    drop_link(tracked)
                    tracked.stir()

    async def _install(self, tracked: Tracked) -> None:
        machine, world = tracked.machine, self._world
        instance, offer = machine.instance, machine.offer
        assert instance and offer and machine.place
        counted = (await self._as_root(tracked, adopted_boot.EXAMINE)).split()[-1:]
        gpus = int(counted[0]) if counted and counted[0].isdecimal() and len(counted[0]) < 3 else 0
        await self._run(tracked, add_key_command(world.public_key))
        scratch = (
            "" if machine.is_box else (await tracked.open_cloud(machine.place)).traits.scratch_path
        )
        launch = launch_settings(
            instance.tags.token,
            machine.policy_in_force,
            max(math.ceil(offer.gpu_count), gpus),
            [scratch] if offer.scratch_gb and scratch else [],
        )._replace(
            cloud=machine.place.cloud,
            is_adopted=True,
            may_power_off=not (machine.is_box or machine.would_lose_disk),
        )
        if isinstance(table := world.settings().clouds.table(launch.cloud), CloudSettings):
            launch = launch._replace(metadata_url=table.vm_metadata_url)
        await self._as_root(tracked, adopted_boot.adoption_script(launch))

    async def release(self, tracked: Tracked, force: bool) -> list[str]:
        """Gives what had to be left on it."""
        async with self._turns[tracked.machine.id]:
            return await self._release(tracked, force)

    async def _release(self, tracked: Tracked, force: bool) -> list[str]:
        machine, left = tracked.machine, []
        adoption = machine.adoption
        assert adoption and machine.place
        was_guarded = adoption.is_guarded
        adoption.is_guarded = False  # so that no link puts the guard back
        drop_link(tracked)
        try:
            if machine.instance and machine.host_keys:
                await self._as_root(tracked, adopted_boot.RELEASE)
                # If it was refused, the others may be those of whoever looks after it.
                keys = ANY_GPUD_KEY if was_guarded else self._world.public_key
                await self._run(tracked, remove_keys_command(keys))
        except GpudError as error:
            if was_guarded and not force:
                adoption.is_guarded = True
                tracked.commit()
                tracked.stir()
                raise GpudError(
                    f"{error} Its guard cannot be removed, so it was not released. "
                    "--force releases it with the guard still on it."
                ) from None
            left.append(
                f"Its guard {'is' if was_guarded else 'may be'} still on it, and may stop it when "
                "idle. To end that, run there: sudo systemctl disable --now gpud"
            )
        machine.request = machine.stop = None
        tracked.commit()
        if not machine.is_box:
            with contextlib.suppress(NotFound):
                release = methodcaller("release", machine.instance or adoption.instance)
                await tracked.call(machine.place, release)
        drop_record(tracked, "released: gpud no longer looks after it")
        return left

    async def undo(self, tracked: Tracked) -> None:
        """If this fails too, the record stays, and its alert says how to give it back."""
        with contextlib.suppress(GpudError):
            await self.release(tracked, force=True)

    async def _as_root(self, tracked: Tracked, script: str) -> str:
        owner = shlex.quote(tracked.machine.owner)
        return await self._run(tracked, adopted_boot.AS_ROOT, f"owner={owner}\n{script}")

    async def _run(self, tracked: Tracked, command: str, script: str = "") -> str:
        machine = tracked.machine
        target = route_to(tracked)
        if target is None or not target.host_keys:
            lack = "is not running, or has no address" if target is None else "has no host key"
            raise GpudError(f"{machine.name} {lack}.")
        try:
            return await self.run_there(target, command, script)
        except LockedOut:
            if machine.is_box:
                raise
        assert machine.place and machine.instance
        instance = replace(machine.instance, user=target.user)
        try:
            await tracked.call(
                machine.place, methodcaller("let_in", instance, self._world.public_key)
            )
            return await self.run_there(target, command, script)
        except (LockedOut, CloudError) as error:
            raise GpudError(
                f"{error} Give its login with --user, and its key with --key."
            ) from None

    async def _await_guard(self, tracked: Tracked) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(GUARD_WAIT_S):
                while not tracked.guard_agrees:
                    await asyncio.sleep(0.05)
                return
        trouble = tracked.seen.trouble
        why = describe_trouble(tracked.machine, trouble) if trouble else "Its guard is silent."
        raise GpudError(why)
