"""Finds out whether a VM is already one of the machines, under whatever address it was given.

Addresses, host keys and machine ids cannot tell: one VM has many addresses, and the clones of an
image share the rest. So the VM is asked whose guard it has, and a file that is then put on that
machine either shows up on the VM or does not.
"""

import contextlib
import secrets
from collections.abc import Awaitable, Callable, Iterable

from gpud.clouds import adopted_boot
from gpud.errors import GpudError
from gpud.machines.handle import MachineHandle

AsRoot = Callable[[MachineHandle, str], Awaitable[str]]


async def identify(
    candidate: MachineHandle, machines: Iterable[MachineHandle], as_root: AsRoot
) -> tuple[MachineHandle | None, bool]:
    """Returns the machine that the VM is, and whether it is a clone with another's guard on it."""
    said = await as_root(candidate, adopted_boot.IDENTIFY)
    is_clone = adopted_boot.OTHER_HARDWARE in said.splitlines()
    for other in machines:
        instance = other.machine.instance
        if other is candidate or not (instance and instance.tags.token in said):
            continue
        with contextlib.suppress(GpudError):  # Then only different hardware shows a clone.
            is_clone = not await _share_files(other, candidate, as_root)
        if not is_clone:
            return other, False
    return None, is_clone


async def _share_files(first: MachineHandle, second: MachineHandle, as_root: AsRoot) -> bool:
    run, name = '"$GPUD_ROOT/run/gpud"', f"mark-{secrets.token_hex(8)}"
    await as_root(first, f"mkdir -p {run} && rm -f {run}/mark-* && : >{run}/{name}")
    return name in await as_root(second, f"ls {run} 2>/dev/null; exit 0")
