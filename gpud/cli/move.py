"""`gpud move` and `gpud park`."""

import click

from gpud.api import MoveOptions
from gpud.cli.machines import accept_machine_plan, show_ready
from gpud.cli.options import NEW_DISK_FILTERS, flags_from
from gpud.cli.output import confirm, detaching_on_interrupt, json_option, print_result, yes_option
from gpud.cli.progress import follow, until_ready
from gpud.client import Client
from gpud.errors import GpudError
from gpud.util.wording import monthly


# In --help: Disks 2, move: Move a machine to another GPU, market or region.
@click.command()
@click.argument("name")
@flags_from(MoveOptions, without_filters=NEW_DISK_FILTERS)
@click.option("--dry-run", is_flag=True, help="Show the plan and its cost, and change nothing.")
@yes_option
@json_option
def move(name: str, options: MoveOptions, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Move a machine, with its disk, to another GPU, market or region.

    Example: gpud move lab --gpu A100, or --gpu none to rescue its files
    """
    client = Client()
    plan = client.plan_move(name, options)
    if accept_machine_plan(plan, dry_run, yes, as_json):
        with detaching_on_interrupt():
            machine = until_ready(client, client.move(name, options, plan))
        show_ready(machine, as_json)


# In --help: Disks 3, park
@click.command()
@click.argument("name")
@yes_option
@json_option
def park(name: str, yes: bool, as_json: bool) -> None:
    """Swap a stopped machine's disk for a cheaper snapshot.

    `gpud up` undoes it, and then takes some minutes longer.

    Example: gpud park lab
    """
    client = Client()
    if not yes:
        confirm("Delete its disk once the cloud has a complete copy?", "swapping a disk")
    with detaching_on_interrupt():
        machine = follow(client, client.park(name), lambda each: each["state"] == "moving")
    if machine is None or machine["state"] != "parked":
        raise GpudError(f"{name} is not parked: {client.events(name, 1)[0]['message']}")
    text = f"{name} is parked, at up to {monthly(machine['stopped_per_month'])}."
    print_result(as_json, machine, text)
