"""`gpud set` and `gpud hold`."""

import math
import os
from collections.abc import Callable
from typing import Any

import click

from gpud.cli.options import gigabytes
from gpud.cli.output import (
    confirm,
    json_option,
    print_json,
    print_note,
    print_result,
    print_table,
    yes_option,
)
from gpud.client import Client
from gpud.errors import UsageError
from gpud.policy.keys import POLICY_KEYS
from gpud.policy.transfers import from_folder
from gpud.util.durations import format_duration
from gpud.util.wording import monthly

_LISTS = ("ignore", "start_at", "stop_at", "push", "pull")


def _policy_options(command: Callable[..., None]) -> Callable[..., None]:
    for key, (form, meaning) in reversed(POLICY_KEYS.items()):
        flag = f"--{key.replace('_', '-')}"
        command = click.option(flag, metavar=form, help=meaning, multiple=key in _LISTS)(command)
    return command


# In --help: Machines 6, set: Change when a machine stops and starts.
@click.command("set")
@click.argument("name")
@click.option("--policy", metavar="NAME", help="Follow [policies.NAME] of the settings.")
@_policy_options
@click.option("--unset", multiple=True, metavar="KEY", help="Go back to the policy's own value.")
@click.option("--disk", type=gigabytes, metavar="GB", help="Grow the disk to this size.")
@yes_option
@json_option
def set_(
    name: str,
    policy: str | None,
    unset: tuple[str, ...],
    disk: float | None,
    yes: bool,
    as_json: bool,
    **keys: Any,
) -> None:
    """Change when a machine stops and starts, or show it.

    A change takes effect at once, and lasts.

    Example: gpud set lab --idle 45m --stop-at "mon-fri 19:00"
    """
    client = Client()
    changes: dict[str, str | None] = {key.lstrip("-").replace("-", "_"): None for key in unset}
    given = {key: value for key, value in keys.items() if value not in (None, ())}
    for key in given.keys() & _LISTS:
        given[key] = "; ".join(dict.fromkeys(given[key]))
    if both := changes.keys() & {*given, *["policy"] * (policy is not None)}:
        flag = min(both).replace("_", "-")
        raise UsageError(f"--{flag} is both set and unset. Keep one of them.")
    if changes.pop("policy", "") is None:
        policy = ""
    changes |= from_folder(given, os.getcwd())
    # The daemon refuses a size that is no larger, so that case needs no prompt.
    if disk is not None and not yes and disk > (client.machine(name)["disk_gb"] or 0):
        question = f"Grow the disk to {disk:g} GB? It costs more, and cannot shrink."
        confirm(question, "growing a disk")
    view = client.set_policy(name, changes, policy)
    if disk is not None:
        grown = client.grow_disk(name, math.ceil(disk))
        cost = monthly(grown["stopped_per_month"])
        print_note(f"Its disk now has {grown['disk_gb']} GB: {cost}.")
    if as_json:
        print_json(view)
    elif changes or policy is not None:
        later = (
            "" if view["is_on_the_machine"] else " Its guard hears of this when it is next reached."
        )
        click.echo(f"{name} {client.machine(name)['idle']}.{later}")
    elif disk is None:
        own = set(view["own"]) | ({"finished", "attended"} if "idle" in view["own"] else set())
        below = f"policy {view['name']}" if view["name"] else "settings"
        rows = [[k, v, "machine" if k in own else below] for k, v in view["in_force"].items()]
        print_table(["SETTING", "VALUE", "FROM"], rows)


# In --help: Machines 5, hold: Keep a machine up for a while, idle or not.
@click.command()
@click.argument("name")
@click.argument("duration", default="1h")
@json_option
def hold(name: str, duration: str, as_json: bool) -> None:
    """Keep a machine up for a while, idle or not. "off" ends the hold.

    On the machine itself: gpud hold 2h, or gpud hold -- COMMAND

    Example: gpud hold lab 2h
    """
    machine = Client().hold(name, duration)
    text = f"{name} is not held."
    if machine["hold_s"]:
        text = f"{name} is held for {format_duration(machine['hold_s'])}. Then its wait begins."
    print_result(as_json, machine, text)
