"""Downloads the files that a machine holds beyond a job's outputs."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from gpud.errors import GpudError
from gpud.machines.handle import MachineHandle
from gpud.remote.inventory_messages import Inventory
from gpud.util.wording import counted, data_size, printable

DATA_ON_MACHINE = "gpud-jobs/data"

Fetch = Callable[[str, Path, int], Awaitable[None]]  # It copies that many files, and verifies them.


class TransferFailed(GpudError):
    pass


async def gather(
    handle: MachineHandle, outputs: tuple[str, ...] = (), job: str = "", discards: bool = False
) -> Inventory:
    """Raises TransferFailed unless the machine lists its files."""
    inventory = await handle.ask_inventory("gather", paths=outputs, job=job, discards=discards)
    if inventory is None or inventory.files is None:
        why = (inventory and inventory.problem) or "its guard did not answer"
        raise TransferFailed(f"its files could not be listed: {why}")
    return inventory


async def bring_home(handle: MachineHandle, inventory: Inventory, fetch: Fetch, to: Path) -> bool:
    """Returns False if the files are too large. The job's outputs must already be safe."""
    machine, files = handle.machine, inventory.files
    assert files
    if files.count:
        machine.status.kept_files = files
        handle.commit()
        if inventory.gathered is None:
            return False
        try:
            await fetch(f"{machine.name}:{inventory.gathered}", to, files.count)
        except TransferFailed as error:
            raise TransferFailed(f"its other files could not be copied: {error}") from None
    # The pool's next job must find its data as the source has it.
    paths = (DATA_ON_MACHINE,) if machine.is_in_pool else ()
    if not await handle.ask_inventory("settle", paths=paths, until_ns=inventory.taken_ns):
        raise TransferFailed("its guard did not answer")
    machine.status.kept_files = None
    handle.commit()
    return True


async def describe_folder(folder: Path) -> str | None:
    """Describes the files that have been downloaded into the folder."""
    return await asyncio.to_thread(_describe, folder) if folder.exists() else None


def _describe(folder: Path) -> str | None:
    files = (each for each in folder.rglob("*") if each.is_symlink() or each.is_file())
    sizes = {each: each.lstat().st_size for each in files}
    if not sizes:
        return None
    # Git's own files would crowd out the results.
    largest = sorted(sizes, key=lambda path: ("dot-git" in path.parts, -sizes[path]))[:3]
    names = ", ".join(str(each.relative_to(folder)) for each in largest)
    more = f" and {len(sizes) - len(largest):,} more" * (len(sizes) > len(largest))
    total = f"{counted(len(sizes), 'other file')} ({data_size(sum(sizes.values()))})"
    verb = "was" if len(sizes) == 1 else "were"
    return printable(f"{total} {verb} brought to {folder}: {names}{more}.")
