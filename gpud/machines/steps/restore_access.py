"""The steps that restore a login key and a policy, after this computer's files were lost."""

import contextlib
import shlex

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpud.clouds.errors import Invalid, Throttled
from gpud.errors import UsageError
from gpud.machines.handle import MachineHandle
from gpud.machines.links import drop_link
from gpud.machines.model import Event, Machine, Unread
from gpud.machines.observed import Step
from gpud.policy.keys import HOOKS
from gpud.policy.model import Policy
from gpud.remote.keys import KEY_ADDED, add_key_command
from gpud.settings import Settings
from gpud.settings.policies import Value, changed_keys, keys_between

AUTHORIZE_AGAIN_S = 60


class _Launch(Struct):
    policy: Policy


async def authorize_key(handle: MachineHandle) -> None:
    assert handle.link
    await handle.authorize_key(handle.link.target.user, handle.services.public_key)
    handle.observed.has_temporary_key = True
    handle.pause(Step.AUTHORIZE_KEY, AUTHORIZE_AGAIN_S)
    drop_link(handle)  # A new link tries the key at once.


async def keep_key(handle: MachineHandle) -> None:
    """Adds the key to authorized_keys, as a cloud may accept it for only a minute."""
    key = handle.services.public_key
    if not await handle.run_says(add_key_command(key), KEY_ADDED):
        raise Throttled("This computer's key could not be added to ~/.ssh/authorized_keys on it.")
    handle.machine.launch.public_key, handle.observed.has_temporary_key = key, False
    handle.commit(Event("guard", "it now takes this computer's SSH key"))


async def read_policy(handle: MachineHandle) -> None:
    machine, report = handle.machine, handle.observed.report
    assert machine.instance and handle.link and report
    output = await handle.link.run(_read_command(machine.instance.tags.token))
    if output is None:
        raise Throttled("The policy on its disk could not be read.")
    if (unread := machine.unread) is None:
        return
    on_disk = _latest_in(output)
    if report.policy_revision > max(unread.revision, on_disk.revision if on_disk else 0):
        raise Invalid("The policy on its disk cannot be read. It stays in force as it is.")
    if on_disk:
        try:
            _merge(machine, unread, on_disk, handle.services.settings())
        except UsageError as error:
            raise Invalid(f"The policy on its disk stays in force, unread: {error}") from None
    machine.unread = None
    handle.commit(Event("policy", f"its policy is recovered: it {machine.spec.policy.describe()}"))


def _merge(machine: Machine, unread: Unread, on_disk: Policy, settings: Settings) -> None:
    """Restores the guard's policy, with whatever a person has set since the recovery on top."""
    own = machine.spec.own_policy
    since = {k: own.get(k) for k in unread.own | own if own.get(k) != unread.own.get(k)}
    is_renamed = machine.spec.policy_name != unread.name
    name = machine.spec.policy_name if machine.spec.policy_name in settings.policies else None
    pins: dict[str, Value] = dict(keys_between(settings.policy(name, unread.own), on_disk))
    if on_disk.revision <= unread.revision or is_renamed:
        pins = {key: value for key, value in pins.items() if key in HOOKS}
    own = changed_keys(unread.own | pins, since)
    policy = settings.policy(name, own)
    is_same = not keys_between(policy, on_disk)
    revision = max(machine.spec.policy.revision, on_disk.revision + (not is_same))
    machine.spec.policy_name, machine.spec.own_policy = name, own
    machine.spec.policy = replace(policy, revision=revision)


def _read_command(token: str) -> str:
    saved = shlex.quote(f"policy-{token}.json")
    return (
        f'cd "$GPUD_ROOT/var/lib/gpud" && {{ cat launch.json; echo; '
        f"cat {saved} || sudo -n cat {saved}; echo; }} 2>/dev/null"
    )


def _latest_in(output: str) -> Policy | None:
    """Returns the policy that the guard saved, or else the waits that it was launched with."""
    found = None
    for line in output.splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            found = msgspec.json.decode(line, type=_Launch).policy
        with contextlib.suppress(ValueError, RecursionError):
            found = msgspec.json.decode(line, type=Policy)
    return found
