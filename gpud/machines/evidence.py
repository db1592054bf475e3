"""The one gate for deleting, unasked, a disk or snapshot that may hold the only copy of work.

That nobody was seen using a machine proves nothing, as the daemon may have been off and the
database may be old. The evidence is what the machine itself says of its files in its last boot.
"""

import asyncio

from gpud.clouds.interface import Resource
from gpud.machines import gc, intents
from gpud.machines.handle import MachineHandle
from gpud.machines.model import Machine
from gpud.remote.inventory_messages import Inventory
from gpud.remote.messages import Report

FRESH_S = 60
# A cloud may date a stop at its end. A later date than this could be another boot's.
LONGEST_STOP_S = 5 * 60


async def set_baseline(handle: MachineHandle) -> None:
    """Marks the machine's files as gpud's own. After a first use, that would hide a user's work."""
    if not handle.machine.status.used:
        await handle.ask_inventory("begin")


def was_never_opened(handle: MachineHandle) -> bool:
    """Only the daemon that made a machine can know this, as a record may be from a backup."""
    machine = handle.machine
    has_no_disk = not (machine.disks or machine.instance or machine.attempt)
    return has_no_disk or (handle.is_made_here and not machine.status.used)


def is_empty(inventory: Inventory | None) -> bool:
    return inventory is not None and inventory.files is not None and not inventory.files.count


def is_stop_after_listing(machine: Machine) -> bool:
    """Whether the cloud shows that the machine has not booted since it listed no new files."""
    disposal, instance = machine.disposal, machine.instance
    if not (disposal and disposal.listed_at and machine.launch.generation == disposal.generation):
        return False
    if instance is None:
        return disposal.has_lost_instance
    if instance.state != "stopped" or instance.stopped_at is None:
        return False
    if disposal.stopped_at is not None:
        return instance.stopped_at == disposal.stopped_at
    return abs(instance.stopped_at - disposal.listed_at) < LONGEST_STOP_S


def remove_if_proven(handle: MachineHandle, inventory: Inventory | None = None) -> bool:
    """Asks for the removal if the disk provably holds no work. `inventory` must be brand new."""
    is_at_rest = handle.observed.is_fresh or handle.machine.instance is None
    is_proven = (
        was_never_opened(handle)
        or is_empty(inventory)
        or (is_at_rest and is_stop_after_listing(handle.machine))
    )
    if is_proven:
        handle.proven_at = handle.clock(), asyncio.get_running_loop().time()
        intents.ask_removal(handle, is_unasked=True)
    return is_proven


def still_holds(handle: MachineHandle, resources: list[Resource]) -> bool:
    """Rechecks the evidence before each deletion, as a crash or a sleep may have come since."""
    machine = handle.machine
    if machine.disposal is None:
        return True
    own = [each for each in resources if each.tags.machine_id == machine.id]
    later = (each.tags.token for each in own if each.tags.generation > machine.launch.generation)
    if set(later) - set(machine.cleanup.discarded) and not was_never_opened(handle):
        return False
    can_run = any(each.kind == "instance" for each in own) and not machine.launch.is_being_deleted
    if not can_run or was_never_opened(handle):
        return True
    if handle.proven_at is None:
        return False
    now = handle.clock(), asyncio.get_running_loop().time()
    return all(abs(at - then) < FRESH_S for at, then in zip(now, handle.proven_at, strict=True))


def drop_replaced_disks(machine: Machine, report: Report) -> None:
    """Discards each old disk whose marker, written at its last stop, is on the new disk."""
    for disk in [each for each in machine.old_disks if each.token in report.earlier_instances]:
        gc.discard_old_disk(machine, disk)
