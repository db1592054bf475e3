"""Works out what a machine costs."""

from gpud.machines.model import Machine, count_billed
from gpud.money.model import Amounts
from pricing.offers import HOURS_PER_MONTH


def kept_rates(machine: Machine) -> Amounts:
    """Returns what the machine costs whether it runs or not."""
    fees = machine.launch.fees
    if fees is None:
        return Amounts()
    disk = images = 0.0
    for each in machine.disks:
        size_gb = each.size_gb or machine.spec.free_disk_gb + fees.image_gb
        disk += 0 if each.is_parked else fees.disk_per_hour(size_gb)
        images += fees.snapshot_per_hour(size_gb) * count_billed(each.copies)
    has_address = fees.ip_is_billed_stopped and machine.instance and machine.disk
    return Amounts(disk=disk, images=images, ip=fees.ip_per_hour if has_address else 0)


def kept_per_month(machine: Machine) -> float:
    return round(kept_rates(machine).total * HOURS_PER_MONTH, 2)


def parked_per_month(machine: Machine) -> float:
    """This is an upper bound, as a snapshot is billed only for the blocks that are used."""
    fees, disk = machine.launch.fees, machine.disk
    if not (fees and disk):
        return 0
    size_gb = disk.size_gb or machine.spec.free_disk_gb + fees.image_gb
    return fees.snapshot_per_hour(size_gb) * HOURS_PER_MONTH


def running_rates(machine: Machine) -> Amounts:
    """Returns what the machine costs, on top of `kept_rates`, while it runs."""
    fees, offer = machine.launch.fees, machine.current_offer
    if not (fees and offer):
        return Amounts()
    return Amounts(
        running_s=3600,
        compute=offer.price_per_hour,
        on_demand=machine.launch.on_demand_price or offer.price_per_hour,
        ip=0 if fees.ip_is_billed_stopped else fees.ip_per_hour,
    )


def billing_per_hour(machine: Machine) -> float:
    is_billed = machine.may_be_billing and not machine.is_stopping_unbilled
    running = running_rates(machine).total if is_billed else 0
    return kept_rates(machine).total + running
