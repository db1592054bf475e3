"""Records the small facts that other packages learn about a machine. Each function commits."""

from gpud.machines.handle import MachineHandle
from gpud.machines.model import Disk, Event


def note_disk_size(handle: MachineHandle, disk: Disk, size_gb: int) -> None:
    disk.size_gb = size_gb
    handle.commit(Event("disk", f"its disk grows to {size_gb} GB"))
    handle.invalidate()


def note_hint(handle: MachineHandle, hint: str | None) -> None:
    if hint != handle.machine.status.hint:
        handle.machine.status.hint = hint
        handle.commit(*[Event("hint", hint)] if hint else [])


def note_policy_save(handle: MachineHandle) -> None:
    handle.machine.status.saved_at = handle.clock()
    handle.commit()


def note_schedule_checked(handle: MachineHandle, until: float) -> None:
    handle.machine.spec.scheduled_until = until
    handle.commit()


def accept_price(handle: MachineHandle, price: float) -> None:
    handle.machine.spec.accepted_price = price
    handle.commit()


def make_builder(handle: MachineHandle, image_id: str) -> None:
    handle.machine.purpose.builds = image_id
    handle.commit()
