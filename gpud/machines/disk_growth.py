"""Decides when to enlarge a disk, so that scratch files fit on it and the machine can stop."""

import math

from gpud.machines.model import DiskGrowth, Machine
from gpud.machines.observed import Observed
from gpud.settings import LARGEST_DISK_GB
from pricing.offers import HOURS_PER_MONTH

TAKES_EFFECT_S = 10 * 60  # The cloud must enlarge the disk, and the guard its file system.
MOST_IN_A_RUN = 3
HEADROOM = 1.1  # A file system keeps some of the new room for itself.
STEP_GB = 10


def latest(machine: Machine) -> DiskGrowth | None:
    """Returns the last growth, if it was made during the present run."""
    growth = machine.status.growth
    return growth if growth and growth.asked_at >= machine.status.since else None


def wanted(machine: Machine, observed: Observed, now: float) -> DiskGrowth | None:
    """Returns the growth to ask the cloud for now, if any."""
    report, disk, last = observed.live_report, machine.disk, latest(machine)
    if not (report and report.scratch_short_gb and disk and disk.size_gb):
        return None
    if machine.adoption or not machine.may_hold_scratch_files or (last and last.failure):
        return None
    if last and disk.size_gb < last.to_gb:
        return last
    if last and (
        now < last.asked_at + TAKES_EFFECT_S
        or last.count >= MOST_IN_A_RUN
        or last.short_gb == report.scratch_short_gb  # The last growth did not help.
    ):
        return None
    growth = DiskGrowth(
        asked_at=now,
        short_gb=report.scratch_short_gb,
        from_gb=last.from_gb if last else disk.size_gb,
        to_gb=disk.size_gb + math.ceil(report.scratch_short_gb * HEADROOM / STEP_GB) * STEP_GB,
        count=last.count + 1 if last else 1,
    )
    # A month of the extra disk must cost less than a day's compute, or a month's past a budget.
    worth_h = HOURS_PER_MONTH if observed.is_budget_spent else 24
    price = machine.offer.price_per_hour if machine.offer else 0
    is_worth_it = monthly_cost(machine, growth) < worth_h * price
    return growth if is_worth_it and growth.to_gb <= LARGEST_DISK_GB else None


def is_under_way(machine: Machine, observed: Observed, now: float) -> bool:
    if (last := latest(machine)) and not last.failure and now < last.asked_at + TAKES_EFFECT_S:
        return True
    growth = wanted(machine, observed, now)
    return growth is not None and growth is not last


def monthly_cost(machine: Machine, growth: DiskGrowth) -> float:
    if (fees := machine.launch.fees) is None:
        return math.inf
    return (fees.disk_per_hour(growth.to_gb) - fees.disk_per_hour(growth.from_gb)) * HOURS_PER_MONTH
