"""Starts a stopped machine for a person who wants to reach it."""

import sys

from gpud.api import Access, MachineView, Plan
from gpud.cli.output import INTERRUPTED_STATUS, confirm, print_note
from gpud.client import Client
from gpud.errors import GpudError
from gpud.util.wording import gpu_label, hourly


def reach(client: Client, name: str) -> Access:
    """Returns a machine's SSH details, and first starts it if it is stopped."""
    machine = client.machine(name)
    if machine["state"] in ("stopping", "stopped", "parked"):
        _wake(client, name)
    elif machine["state"] != "running":
        wait_until_reachable(client, machine)
    return client.access(name)


def wait_until_reachable(client: Client, machine: MachineView) -> None:
    """Waits for a start that is under way, but not for its set-up, which a user may inspect."""
    from gpud.cli.progress import follow, is_starting

    def is_pending(machine: MachineView) -> bool:
        is_setting_up = machine["state"] == "launching" and machine["guarded"]
        return is_starting(machine) and (machine["restoring_scratch"] or not is_setting_up)

    follow(client, machine, is_pending)


def _wake(client: Client, name: str) -> None:
    from gpud.cli.progress import until_ready

    plan = client.plan(name, {})
    offer = plan["offer"]
    what = f"{gpu_label(offer['gpu'], offer['gpu_count'])} in {offer['cloud']} {offer['region']}"
    try:
        asked = client.wake(name, plan) or _accept_new_price(client, plan)
        print_note(f"Waking {name}: {what} at {hourly(offer['price_per_hour'])}.", *plan["notes"])
        until_ready(client, asked)
    except KeyboardInterrupt:
        client.cancel(name)
        print_note("The start is called off.")
        sys.exit(INTERRUPTED_STATUS)


def _accept_new_price(client: Client, plan: Plan) -> MachineView:
    name, price = plan["name"], hourly(plan["offer"]["price_per_hour"])
    rise = f"{name} now costs {price}, over 25% more than you last accepted."
    if not sys.stdin.isatty():
        raise GpudError(f"{rise} To accept that: gpud up {name}")
    confirm(f"{rise} Start it?", "spending money")
    return client.up(name, {}, plan)
