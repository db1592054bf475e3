"""`gpud up`, `stop` and `rm`."""

import os
import sys

import click

from gpud.api import MachineView, Plan, UpOptions
from gpud.cli.options import flags_from, no_preset_option
from gpud.cli.output import (
    INTERRUPTED_STATUS,
    confirm,
    confirm_by_name,
    detaching_on_interrupt,
    json_option,
    print_json,
    print_note,
    print_result,
    yes_option,
)
from gpud.cli.progress import follow, until_ready
from gpud.client import Client
from gpud.errors import GpudError, UsageError
from gpud.policy.transfers import from_folder
from gpud.util.wording import (
    ONLY_WATCHING,
    adopted_stays,
    describe_plan,
    describe_work,
    hourly,
    monthly,
    printable,
)


# In --help: Machines 1, up
@click.command()
@click.argument("name", required=False)
@flags_from(UpOptions)
@click.option("--dry-run", is_flag=True, help="Show the plan and its cost, and start nothing.")
@no_preset_option
@yes_option
@json_option
def up(
    name: str | None, options: UpOptions, no_preset: bool, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Create a machine on the cheapest match, or resume one.

    Returns once the GPU answers. Ctrl-C calls it off. In a project with a gpud.toml, that file
    gives the name and any option that is left out.

    Example: gpud up lab --gpu L4 --idle 45m
    """
    from gpud.cli.presets import filler_for

    client = Client()
    if "keys" in options:
        options["keys"] = from_folder(options["keys"], os.getcwd())
    if filler := None if no_preset else filler_for(client, name, options):
        plan = filler.plan()
    elif name is None:
        raise UsageError("Name the machine, as in `gpud up lab`, or give the project a gpud.toml.")
    else:
        plan = client.plan(name, options)
    if not accept_machine_plan(plan, dry_run, yes, as_json):
        return
    if not yes and plan["action"] == "none" and filler and filler.changes_policy:
        confirm("Change its policy?", "letting a project's file change a machine")
    show_ready(_bring_up(client, plan, options), as_json)


def accept_machine_plan(plan: Plan, dry_run: bool, yes: bool, as_json: bool) -> bool:
    """Shows the plan, asks if it spends, and returns whether to go ahead."""
    if dry_run and as_json:
        print_json(plan)
        return False
    for line in describe_plan(plan):
        click.echo(printable(line), err=as_json)
    if plan["action"] != "none" and not (dry_run or yes):
        confirm("Go ahead?", "spending money")
    return not dry_run


def show_ready(machine: MachineView, as_json: bool) -> None:
    name = machine["name"]
    if machine["alert"]:
        print_note(f"! {machine['alert']}")
    place = f"{machine['instance_type']} in {machine['cloud']} {machine['region']}"
    price = hourly(machine["price_per_hour"]) if machine["price_per_hour"] else "an unknown price"
    text = f"{name} is ready: {place} at {price}. Log in with: gpud ssh {name}"
    print_result(as_json, machine, text)


# In --help: Machines 7, stop
@click.command()
@click.argument("name")
@click.option("--discard-scratch", is_flag=True, help="Stop even if scratch files cannot be saved.")
@yes_option
@json_option
def stop(name: str, discard_scratch: bool, yes: bool, as_json: bool) -> None:
    """Stop a machine and keep its disk.

    Asks first if the machine is working. Returns once the cloud confirms the stop.

    Example: gpud stop lab
    """
    client = Client()
    before = client.machine(name)
    if before["is_only_watched"]:
        raise GpudError(ONLY_WATCHING)
    if not yes and (work := describe_work(before)):
        print_note(f"{work} A stop ends its programs.")
        confirm("Stop it?", "stopping a working machine")
    machine = _wait_while(client, client.stop(name, discard_scratch), "stopping", "waiting")
    if before["state"] == "waiting" and (machine is None or machine["state"] == "removing"):
        print_note(f"{name} had not launched, so its job ends and it is removed.")
        return
    if machine and machine["is_stop_unconfirmed"]:
        raise GpudError(f"{name} may still be billing. {machine['alert']}")
    if machine is None or machine["state"] not in ("stopped", "parked", "moving", "failed"):
        with client.watch(name, before["last_event"] or 1) as updates:
            events = next(iter(updates))["events"]
        why = events[-1]["message"].rstrip(".") if events else ""
        is_scratch = machine and machine["scratch_refused_at"] != before["scratch_refused_at"]
        way_out = " --discard-scratch stops it anyway." if is_scratch else ""
        raise GpudError(f"{name} is not stopped: {why}.{way_out}")
    if machine["cloud"] == "ssh":
        text = f"{name} ran its stop command, and no longer answers. Check that billing ended."
    else:
        state = "parked" if machine["state"] == "parked" else "stopped"
        text = f"{name} is {state}. Its disk costs {monthly(machine['stopped_per_month'])}."
    print_result(as_json, machine, text)


# In --help: Machines 8, rm
@click.command()
@click.argument("name")
@click.option("--old-disk", is_flag=True, help="Delete only the disk that was kept after a move.")
@yes_option
@json_option
def rm(name: str, old_disk: bool, yes: bool, as_json: bool) -> None:
    """Remove a machine and delete its disk.

    Example: gpud rm lab
    """
    client = Client()
    (machine,) = client.status(name)
    if machine["is_only_watched"]:
        raise GpudError(ONLY_WATCHING)
    if old_disk:
        if not yes:
            confirm_by_name(name, "deleting its old disk")
        print_result(as_json, client.drop_old_disks(name), "Its old disk is being deleted.")
        return
    if machine["is_adopted"]:
        raise GpudError(adopted_stays(name))
    images = [each for each in client.images() if each["machine"] == name]
    for image in images:
        if image["state"] == "failed":
            print_note(f"! The image {image['name']} does not hold its files: {image['failure']}")
    if files := client.new_files(name):
        print_note(f"Written on it since it was set up: {files}.")
    if not yes:
        print_note(f"{name} is {machine['state']}. Its disk and every file on it will be deleted.")
        confirm_by_name(name, "deleting its disk")
    client.remove(name)
    if kept := _wait_while(client, machine, "removing"):  # This also shows the last pull's events.
        raise GpudError(f"{name} is not removed. {kept['failure'] or kept['reason']}")
    text = f"{name} is removed, and nothing of it is left in the cloud."
    if saved := [each for each in images if each["state"] in ("saving", "ready")]:
        names = ", ".join(each["name"] for each in saved)
        cost = monthly(sum(each["cost_per_month"] for each in saved))
        text = f"{name} is removed. Its images stay, at up to {cost}: {names}."
    print_result(as_json, {"name": name, "removed": True}, text)


def _bring_up(client: Client, plan: Plan, options: UpOptions) -> MachineView:
    name = plan["name"]
    try:
        return until_ready(client, client.up(name, options, plan))
    except KeyboardInterrupt:
        print_note("Calling it off.")
        machine = client.cancel(name)
        machine = machine and _wait_while(client, machine, "stopping", "removing")
        print_note(f"{name} is {machine['state']}." if machine else "Nothing is left in the cloud.")
        sys.exit(INTERRUPTED_STATUS)


def _wait_while(client: Client, asked: MachineView, *states: str) -> MachineView | None:
    def is_pending(machine: MachineView) -> bool:
        is_out_of_reach = machine["is_stop_unconfirmed"] and machine["alert"]
        return machine["state"] in states and not is_out_of_reach

    with detaching_on_interrupt():
        return follow(client, asked, is_pending)
