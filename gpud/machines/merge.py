"""Merges a record that was rebuilt from the cloud's tags into the one that the daemon has."""

from msgspec.structs import replace

from gpud.machines.handle import MachineHandle
from gpud.machines.model import Cleanup, Machine
from gpud.policy.keys import HOOKS
from gpud.policy.transfers import TRANSFERS

_NOT_IN_TAGS = (*HOOKS, *TRANSFERS)


def renew(handle: MachineHandle, found: Machine) -> None:
    """Lets the tags overrule the record, as when another computer has had the machine since."""
    machine, spec = handle.machine, handle.machine.spec
    drop_requests(machine)
    _relocate(handle, found)
    if not found.is_policy_unknown and found.spec.policy.revision >= spec.policy.revision:
        assert found.unread
        kept = {key: value for key, value in spec.own_policy.items() if key in _NOT_IN_TAGS}
        untagged = {key: getattr(spec.policy, key) for key in _NOT_IN_TAGS}
        spec.policy = replace(found.spec.policy, **untagged)
        spec.policy_name, spec.own_policy = found.spec.policy_name, found.spec.own_policy | kept
        machine.unread = replace(found.unread, own=spec.own_policy)
        spec.requirements, spec.accepted_price = found.spec.requirements, found.spec.accepted_price
    handle.commit()


def top_up(handle: MachineHandle, found: Machine) -> None:
    """Adds what a region has shown that could not be read before, or that it listed late."""
    machine, spec, cleanup = handle.machine, handle.machine.spec, handle.machine.cleanup
    if machine.goal or machine.attempt:
        return
    is_unseen = found.instance and found.instance.tags.token not in cleanup.retired
    if machine.instance or not (is_unseen or found.launch.generation >= machine.launch.generation):
        machine.old_disks += [x for x in found.old_disks if not x.tokens & machine.known_tokens]
    elif is_unseen or not (cleanup.discarded or cleanup.retired):
        _relocate(handle, found)
        if found.spec.policy.revision > spec.policy.revision:
            spec.policy, spec.policy_name = found.spec.policy, found.spec.policy_name
            spec.own_policy, machine.unread = found.spec.own_policy, found.unread
    handle.commit()


def drop_requests(machine: Machine) -> None:
    """Drops all requests from before a take-over, as they could destroy the other leader's work."""
    machine.goal = machine.stop = machine.attempt = machine.disposal = None
    machine.launch.start_called_at, machine.launch.is_being_deleted = None, False
    machine.purpose.builds = machine.purpose.made_for = None
    machine.cleanup, machine.status.used = Cleanup(), True


def _relocate(handle: MachineHandle, found: Machine) -> None:
    machine, launch = handle.machine, handle.machine.launch
    machine.old_disks = found.old_disks
    if machine.instance and found.instance and machine.instance.id == found.instance.id:
        return
    machine.place, machine.offer = found.place, found.offer
    machine.instance, machine.disk = found.instance, found.disk
    launch.generation, launch.sent_at = found.launch.generation, found.launch.sent_at
    launch.image, launch.host_keys, launch.public_key = found.launch.image, (), ""
    machine.status.failure, machine.status.has_missed_pull = None, True
    handle.invalidate()
