"""`gpud pool`."""

import math
from typing import Any, cast

import click

from gpud.api import PoolOptions, PoolView
from gpud.cli.filters import (
    choice_options,
    disk_option,
    filter_options,
    given_filters,
    no_preset_option,
    recipe_option,
)
from gpud.cli.output import (
    accept_plan,
    confirm,
    json_option,
    print_json,
    print_note,
    print_table,
    yes_option,
)
from gpud.client import Client
from gpud.util.durations import format_duration
from gpud.util.wording import printable

_SIZES = ("min", "max", "idle")


@click.group()
def pool() -> None:
    """Share machines among queued jobs.

    A pool grows while jobs wait, runs one job at a time on each machine, and shrinks when idle.

    Example: gpud pool create sweep --gpu L4 --max 4
    """


@pool.command()
@click.argument("pool_name", metavar="NAME")
@filter_options
@choice_options
@disk_option
@recipe_option
@click.option("--min", type=int, metavar="N", help="Machines kept with no job. Default: 0.")
@click.option("--max", type=int, metavar="N", help="Most machines at once.")
@click.option("--idle", metavar="DURATION", help="How long a machine with no job stays warm.")
@click.option("--dry-run", is_flag=True, help="Show the plan and its cost, and change nothing.")
@no_preset_option
@yes_option
@json_option
def create(
    pool_name: str, no_preset: bool, dry_run: bool, yes: bool, as_json: bool, **flags: Any
) -> None:
    """Create a pool, or change the --min, --max or --idle of one that exists.

    In a project with a gpud.toml, that file gives a new pool any option that is left out.

    Example: gpud pool create sweep --gpu L4 --max 4
    """
    from gpud.cli.presets import job_filling_for

    client = Client()
    exists = any(each["name"] == pool_name for each in client.pools())
    # The same command in the same project must find the pool that it made.
    names_needs = any(flags[key] not in (None, ()) for key in flags.keys() - {*_SIZES})
    existing = f"pool {pool_name}" if exists and not names_needs else None
    if filling := None if no_preset else job_filling_for(client, existing):
        options = _pool_options(**flags | filling.flags())
        plan = filling.plan(options, lambda: client.plan_pool(pool_name, options))
    else:
        options = _pool_options(**flags)
        plan = client.plan_pool(pool_name, options)
    if not accept_plan(plan, dry_run, yes, as_json):
        return
    created = client.create_pool(pool_name, options, plan)
    if as_json:
        print_json(created)
    else:
        click.echo(
            f"Pool {pool_name} is ready. Use it with: gpud run --pool {pool_name} -- COMMAND"
        )


def _pool_options(disk: float | None, **flags: Any) -> PoolOptions:
    given = {key: flags.pop(key) for key in ("recipe", *_SIZES)}
    given["filters"] = given_filters(flags)
    given["disk_gb"] = None if disk is None else math.ceil(disk)
    return cast(PoolOptions, {key: value for key, value in given.items() if value is not None})


@pool.command()
@json_option
def ls(as_json: bool) -> None:
    """Show the pools, their machines and their queues.

    Example: gpud pool ls --json
    """
    pools = Client().pools()
    if as_json:
        print_json(pools)
        return
    if not pools:
        click.echo("No pools. Create one with: gpud pool create sweep --gpu L4 --max 4")
        return
    headers = ["NAME", "MIN", "MAX", "RUNNING", "BUSY", "QUEUED", "IDLE", "$/H", "NEEDS"]
    print_table(headers, list(map(_row, pools)), right=headers[1:-1])
    for each in pools:
        if each["note"]:
            print_note(f"! {each['name']}: {each['note']}")


def _row(pool: PoolView) -> list[object]:
    counts = [pool["min"], pool["max"], pool["running"], pool["busy"], pool["queued"]]
    billing = f"{pool['billing_per_hour']:.4f}"
    return [pool["name"], *counts, format_duration(pool["idle_s"]), billing, pool["needs"]]


@pool.command()
@click.argument("pool_name", metavar="NAME")
@yes_option
@json_option
def rm(pool_name: str, yes: bool, as_json: bool) -> None:
    """Remove a pool that has no jobs left, and its machines.

    A machine that may hold a job's results is kept, stopped.

    Example: gpud pool rm sweep
    """
    client = Client()
    machines = next((each["machines"] for each in client.pools() if each["name"] == pool_name), [])
    if machines and not yes:
        print_note(f"Its machines go too, unless they may hold results: {', '.join(machines)}.")
        confirm("Remove it?", "removing its machines")
    kept = client.remove_pool(pool_name)
    if as_json:
        print_json({"name": pool_name, "removed": True, "kept": kept})
        return
    click.echo(f"Pool {pool_name} is removed.")
    for name in kept:
        click.echo(
            printable(
                f"{name} is kept, as it may hold results. Its disk bills until: gpud rm {name}"
            )
        )
