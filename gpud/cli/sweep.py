"""`gpud sweep`."""

import shlex
import sys

import click

from gpud.api import Leftover, Sweep, Swept
from gpud.cli.output import json_option, print_json, print_note, print_table
from gpud.client import Client
from gpud.errors import GpudError, UsageError
from gpud.util.wording import monthly


# In --help: Your account 1, sweep: List what bills with no machine, and delete it.
@click.command()
@click.argument("ids", nargs=-1)
@click.option("--yes", "-y", is_flag=True, help="Delete what can hold no files, or IDS, unasked.")
@json_option
def sweep(ids: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """List what gpud made and no machine needs, and delete what you confirm.

    With IDS, only those. It also lists the account's other running GPU VMs, and never touches them.

    Example: gpud sweep
    """
    client = Client()
    report = client.leftovers()
    if ids:
        report["leftovers"] = [each for each in report["leftovers"] if each["id"] in ids]
        if unknown := set(ids) - {each["id"] for each in report["leftovers"]}:
            raise UsageError(f"{min(unknown)[:200]} is not a leftover. `gpud sweep` lists them.")
    if not as_json:
        _show(report)
    leftovers = report["leftovers"]
    if yes and not ids:
        leftovers = unasked_leftovers(leftovers)
        if spared := [each["id"] for each in report["leftovers"] if each not in leftovers]:
            command = shlex.join(["gpud", "sweep", "--yes", *spared])
            print_note(f"What may hold files is deleted only by its ID: `{command}`.")
    if not yes:
        can_ask = sys.stdin.isatty() and not as_json
        if leftovers and not (can_ask or as_json):
            print_note("Nothing was deleted. Add --yes, and the IDs of any that may hold files.")
        leftovers = _confirmed(leftovers) if can_ask else []
    keys = [each["key"] for each in leftovers]
    swept = client.sweep(keys) if keys else Swept(deleted=[], left={})
    if as_json:
        print_json({**report, **swept})
    elif leftovers:
        click.echo(f"Deleted {len(swept['deleted'])} of {len(leftovers)}.")
    if swept["left"]:
        left = "; ".join(f"{key}: {why.rstrip('.')}" for key, why in swept["left"].items())
        raise GpudError(f"Not deleted: {left}.")


def unasked_leftovers(leftovers: list[Leftover]) -> list[Leftover]:
    """Picks what --yes may delete: nothing of a machine whose leftovers may hold work."""
    spared = {each["machine"] for each in leftovers if each["may_hold_work"]}
    return [each for each in leftovers if each["machine"] not in spared]


def _confirmed(leftovers: list[Leftover]) -> list[Leftover]:
    """Asks about each leftover that may hold work, and once about all the others."""
    rest = [each for each in leftovers if not each["may_hold_work"]]
    chosen = [
        each
        for each in leftovers
        if each["may_hold_work"]
        and click.confirm(f"Delete the {each['kind']} {each['id']} for good?", err=True)
    ]
    question = f"Delete the {len(rest)} that can hold no files?"
    return chosen + (rest if rest and click.confirm(question, err=True) else [])


def _show(report: Sweep) -> None:
    if leftovers := report["leftovers"]:
        rows = [
            [
                " ".join(filter(None, [each["state"], each["kind"]])),
                each["id"],
                f"{each['cloud']} {each['region']}",
                each["machine"],
                each["size_gb"],
                _amount(each["cost_per_month"]),
            ]
            for each in leftovers
        ]
        print_table(["KIND", "ID", "PLACE", "WAS OF", "GB", "$/MONTH"], rows, ["GB", "$/MONTH"])
        total = sum(each["cost_per_month"] or 0 for each in leftovers)
        click.echo(f"No machine needs these. They cost about {monthly(total)}.")
        if any(each["may_hold_work"] for each in leftovers):
            click.echo(
                "An instance, disk, snapshot or image may hold work that exists nowhere else, and "
                "a deletion cannot be undone. `gpud recover` makes machines of them instead."
            )
    else:
        where = " in what could be checked" if report["notes"] else ""
        click.echo(f"Nothing that gpud made is left without a machine{where}.")
    if kept := report["kept"]:
        click.echo("\nDisks that jobs and pools have left. `gpud rm NAME` deletes one:")
        rows = []
        for disk in kept:
            holds = "nothing, so it goes within a day" if disk["is_going"] else disk["files"]
            cost = _amount(disk["cost_per_month"])
            rows.append([disk["machine"], disk["kept_by"], cost, holds or "not known"])
        print_table(["NAME", "LEFT BY", "$/MONTH", "ONLY IT HOLDS"], rows, ["$/MONTH"])
    if strangers := report["strangers"]:
        click.echo("\nThe account's other running GPU VMs, which gpud leaves alone:")
        rows = [
            [
                each["name"],
                each["id"],
                f"{each['cloud']} {each['region']}",
                each["instance_type"],
                each["owner"],
                _amount(each["cost_per_month"]),
            ]
            for each in strangers
        ]
        print_table(["NAME", "ID", "PLACE", "TYPE", "GPUD OWNER", "$/MONTH"], rows, ["$/MONTH"])
    for note in report["notes"]:
        print_note(f"! {note}")


def _amount(cost: float | None) -> str | None:
    return None if cost is None else f"{cost:.2f}"
