"""Finds an instance's host keys: as its cloud reports them, or else by a challenge through it."""

import logging

from gpud.clouds.errors import CloudError, Invalid
from gpud.machines.handle import MachineHandle
from gpud.machines.links import route_to
from gpud.remote.keys import usable_host_keys

log = logging.getLogger(__name__)

POLLS_BEFORE_CHALLENGE = 4


async def find_host_keys(handle: MachineHandle) -> tuple[str, ...]:
    """Returns no keys if neither way gives one yet."""
    try:
        keys = await _reported(handle)
    except Invalid:
        if keys := await _challenged(handle, may_be_reported=False):
            return keys
        raise
    return keys or await _challenged(handle, may_be_reported=True)


async def _reported(handle: MachineHandle) -> tuple[str, ...]:
    place, instance = handle.machine.place, handle.machine.instance
    assert place and instance
    return usable_host_keys(await handle.call(place, lambda cloud: cloud.host_keys(instance)))


async def _challenged(handle: MachineHandle, may_be_reported: bool) -> tuple[str, ...]:
    machine, target = handle.machine, route_to(handle)
    assert machine.place
    command = (await handle.open_cloud(machine.place)).traits.read_sent_keys
    is_due = handle.clock() - machine.status.since > POLLS_BEFORE_CHALLENGE * handle.observed.poll_s
    # Each login looks like use to the VM, so challenges end when the start request does.
    if not (command and target and is_due and machine.request) or machine.adoption:
        return ()

    async def send(public_key: str) -> bool:
        try:
            # A VM reports its keys at about the time that it begins to answer.
            if may_be_reported and await _reported(handle):
                return False
            await handle.authorize_key(target.user, public_key)
        except CloudError as error:
            log.warning("%s: its host key cannot be challenged: %s", machine.name, error)
            return False
        return True

    proven = await handle.services.challenge(target, command, send)
    return usable_host_keys([proven]) if proven else ()
