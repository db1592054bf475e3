"""Records each stage of adopting or releasing a VM. `recovery/adoption.py` does the work."""

from gpud.clouds.interface import Instance
from gpud.machines.handle import MachineHandle
from gpud.machines.links import drop_link
from gpud.machines.model import Adoption, Disk, Event
from gpud.remote.keys import usable_host_keys


def note_asked(handle: MachineHandle, instance: Instance | None) -> None:
    if instance:
        handle.machine.adoption = Adoption(instance=instance)
    handle.commit(Event("asked", "asked to adopt it"))


def note_tagged(handle: MachineHandle, instance: Instance) -> None:
    machine = handle.machine
    assert machine.place and machine.launch.image
    machine.instance, machine.adoption = instance, Adoption(instance=instance)
    machine.disk = Disk(token=instance.tags.token, place=machine.place, facts=machine.launch.image)
    machine.disk.id, machine.disk.size_gb = instance.disk_id, instance.disk_gb
    handle.commit()
    handle.invalidate()


def pin_host_keys(handle: MachineHandle, keys: list[str]) -> None:
    """Keys that the cloud has already vouched for are not replaced."""
    handle.machine.launch.host_keys = handle.machine.launch.host_keys or usable_host_keys(keys)
    handle.commit()


def note_adopted(handle: MachineHandle) -> None:
    machine = handle.machine
    machine.status.was_ready, machine.launch.public_key = True, handle.services.public_key
    note_guarded(handle, Event("ready", f"adopted: it {machine.policy_in_force.describe()}"))


def note_guarded(handle: MachineHandle, *events: Event) -> None:
    assert handle.machine.adoption
    handle.machine.adoption.is_guarded = True
    handle.commit(*events)
    handle.invalidate()


def begin_release(handle: MachineHandle) -> None:
    """An open link would install the guard again while it is being removed."""
    assert handle.machine.adoption
    handle.machine.adoption.is_guarded = False
    drop_link(handle)


def note_unguarded(handle: MachineHandle) -> None:
    handle.machine.goal = handle.machine.stop = None
    handle.commit()
