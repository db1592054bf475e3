"""`gpud recover`."""

import click

from gpud.api import Recovered
from gpud.cli.output import confirm, json_option, print_json, print_note, yes_option
from gpud.client import Client
from gpud.util.wording import printable


# In --help: Your account 4, recover: Find your machines by their tags, or take them over.
@click.command()
@click.option("--take-over", is_flag=True, help="Look after them here; the other computer watches.")
@click.option("--skip-unread", is_flag=True, help="Stop waiting for what cannot be read.")
@yes_option
@json_option
def recover(take_over: bool, skip_unread: bool, yes: bool, as_json: bool) -> None:
    """Find your machines and images in the clouds, by their tags. It deletes nothing.

    gpud does this by itself after losing its database. On a second computer it then only watches,
    until it is told to take over.

    Example: gpud recover --take-over
    """
    client = Client()
    if take_over and not yes and client.recover()["only_watches"]:
        print_note(
            "This computer will stop, start and delete the machines, and its budgets will apply. "
            "The other will only watch: its jobs, pools and unfinished moves go no further."
        )
        confirm("Take them over?", "taking the machines over")
    found = client.recover(take_over, skip_unread)
    if as_json:
        print_json(found)
    else:
        show_recovered(found)


def show_recovered(found: Recovered) -> None:
    for title, names in (("Machines", found["machines"]), ("Images", found["images"])):
        click.echo(printable(f"{title}: {', '.join(names) or 'none'}"))
    if found["only_watches"]:
        click.echo("This computer only watches. To change that: gpud recover --take-over")
    elif found["machines"] or found["images"]:
        click.echo("This computer looks after them.")
    for note in found["notes"]:
        print_note(f"! {note}")
