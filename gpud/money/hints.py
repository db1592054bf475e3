"""Spots ways in which a machine may be wasting money. A hint is shown once and never acted on."""

from collections.abc import Sequence

from gpud.machines.model import Machine
from gpud.machines.rates import kept_rates
from gpud.remote.messages import Minute

WINDOW_S = 3600
LEAST_DISK_COST = 1.0


def running_hint(machine: Machine, last_hour: Sequence[Minute]) -> str | None:
    offer, seconds = machine.offer, sum(minute.seconds for minute in last_hour)
    if not (offer and offer.gpu) or seconds < WINDOW_S * 0.9:
        return None
    if any(minute.gpu_percent is None for minute in last_hour):
        return None
    most_used = max(minute.gpus_used for minute in last_hour)
    cpu_percent = sum(minute.cpu_percent * minute.seconds for minute in last_hour) / seconds
    if most_used == 0 and cpu_percent > 50:
        return "Its GPU has been unused for an hour while the CPU works. Is the code using it?"
    if 0 < most_used <= offer.gpu_count / 2:
        return f"Only {most_used:g} of its {offer.gpu_count:g} GPUs have been in use for an hour."
    return None


def stopped_hint(machine: Machine, compute_cost: float, now: float) -> str | None:
    disk_cost = kept_rates(machine).total * (now - machine.status.since) / 3600
    if disk_cost <= max(compute_cost, LEAST_DISK_COST):
        return None
    return (
        "Its disk has cost more since it stopped than all of its running time did. "
        f"`gpud park {machine.name}` lessens that, and `gpud rm {machine.name}` ends it."
    )
