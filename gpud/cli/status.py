"""`gpud status`, `why` and `events`."""

import click

from gpud.api import EventView, MachineView
from gpud.cli.output import json_option, print_facts, print_json, print_note, print_table, timestamp
from gpud.client import Client
from gpud.util.durations import format_duration
from gpud.util.wording import describe_guard, gpu_label, hourly, monthly


# In --help: Machines 2, status
# In --help: Machines 3, ls: The same as status.
@click.command()
@click.argument("name", required=False)
@json_option
def status(name: str | None, as_json: bool) -> None:
    """Show the machines, and when each will stop.

    Example: gpud status lab --json
    """
    client = Client()
    machines = client.status(name)
    for notice in client.notices():
        print_note(f"! {notice}")
    if as_json:
        print_json(machines)
        return
    if not name and (images := sum(each["cost_per_month"] for each in client.images())):
        print_note(f"Saved images cost up to {monthly(images)}. `gpud image ls` lists them.")
    if not machines:
        click.echo("No machines. Start one with: gpud up lab --gpu L4")
        return
    rows = [
        [
            each["name"],
            each["state"],
            _gpus(each),
            f"{each['cloud']} {each['region']}" if each["cloud"] else None,
            None if each["price_per_hour"] is None else f"{each['price_per_hour']:.4f}",
            each["activity"],
            None if each["stops_in_s"] is None else format_duration(each["stops_in_s"]),
            each["reason"],
        ]
        for each in machines
    ]
    headers = ["NAME", "STATE", "GPU", "PLACE", "$/H", "ACTIVITY", "STOPS IN", "REASON"]
    print_table(headers, rows, right=["$/H", "STOPS IN"])
    spend = sum(each["billing_per_hour"] for each in machines)
    click.echo(f"Spending {hourly(spend)} on machines now, disks included.")
    for each in machines:
        for mark, text in (("!", each["alert"]), ("!", each["warning"]), ("Hint:", each["hint"])):
            if text:
                print_note(f"{mark} {each['name']}: {text}")


# In --help: Machines 4, why
@click.command()
@click.argument("name")
@json_option
def why(name: str, as_json: bool) -> None:
    """Explain what keeps a machine up, or why it stopped.

    Example: gpud why lab
    """
    explanation = Client().why(name)
    if as_json:
        print_json(explanation)
        return
    machine = explanation["machine"]
    facts = {
        "Alert": machine["alert"],
        "Stops in": machine["stops_in_s"] is not None
        and f"{format_duration(machine['stops_in_s'])} ({machine['stop_reason'] or 'idle'})",
        "Hint": machine["hint"],
        "Policy": machine["idle"],
        "Guard": machine["state"] == "running" and describe_guard(machine["guarded"]),
        "Cost": f"{hourly(machine['billing_per_hour'])} now; "
        f"{monthly(machine['stopped_per_month'])} while stopped",
        "Offer": explanation["choice"],
    }
    state = ", ".join(filter(None, [machine["state"], machine["activity"]]))
    click.echo(f"{name} is {state}: {machine['reason']}")
    print_facts(facts)
    click.echo()
    _print_events(explanation["events"])


# In --help: Looking back 2, events: Show what has happened.
@click.command()
@click.argument("name", required=False)
@click.option("--limit", "-n", type=click.IntRange(1, 10_000), default=50, show_default=True)
@json_option
def events(name: str | None, limit: int, as_json: bool) -> None:
    """Show what has happened, oldest first.

    Example: gpud events lab -n 200
    """
    found = Client().events(name, limit)
    if as_json:
        print_json(found)
    else:
        _print_events(found)


def _gpus(machine: MachineView) -> str | None:
    """Names the machine's GPUs from its offer, or else from its guard's readings."""
    if machine["gpu_count"] is not None:
        return gpu_label(machine["gpu"], machine["gpu_count"])
    return gpu_label(gpus[0]["name"], len(gpus)) if (gpus := machine["gpus"]) else None


def _print_events(found: list[EventView]) -> None:
    rows = [[timestamp(each["at"]), each["machine"], each["message"]] for each in found]
    print_table(["WHEN", "MACHINE", "EVENT"], rows)
