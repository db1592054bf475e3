"""`gpud ssh-config`."""

import click

from gpud.cli.output import confirm, json_option, print_json, print_note, yes_option
from gpud.client import Client
from gpud.local.own_ssh_config import OwnSshConfig


# In --help: This computer 1, ssh-config: Let ssh, scp, rsync and editors use the names.
@click.command("ssh-config")
@click.option("--remove", is_flag=True, help="Take gpud's line out again.")
@yes_option
@json_option
def ssh_config(remove: bool, yes: bool, as_json: bool) -> None:
    """Let ssh, scp, rsync, git and editors reach each machine by its name.

    Adds one Include line to the top of ~/.ssh/config, after asking. A host of your own keeps its
    name; NAME.gpud is always the machine.

    Example: gpud ssh-config && ssh lab
    """
    client = Client()
    own, generated = OwnSshConfig(client.home), str(client.home.ssh_config)
    clashes = {}
    if remove:
        own.exclude()
    else:
        include_with_consent(client, yes)
        clashes = own.clashes(machine["name"] for machine in client.status())
    if as_json:
        print_json({"file": generated, "included": not remove, "clashes": clashes})
        return
    verb = "does not include" if remove else "includes"
    click.echo(f"{own.path} {verb} {generated}")
    for clash in clashes.values():
        print_note(f"! {clash}")


def include_with_consent(client: Client, yes: bool) -> None:
    own = OwnSshConfig(client.home)
    if not own.is_included:
        if not yes:
            confirm(include_question(own), f"changing {own.path}")
        own.include()
    client.write_ssh_config()


def include_question(own: OwnSshConfig) -> str:
    return f"So that `ssh NAME` and editors work, add `{own.include_line}` to {own.path}?"
