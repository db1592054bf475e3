"""`gpud pool`."""

from functools import partial

import click

from gpud.api import MachineOptions, PoolOptions, PoolView
from gpud.cli.options import flags_from, no_preset_option
from gpud.cli.output import (
    accept_plan,
    confirm,
    json_option,
    print_json,
    print_note,
    print_result,
    print_table,
    yes_option,
)
from gpud.client import Client
from gpud.util.durations import format_duration

MOST_EVENTS_READ = 1000


# In --help: Jobs 5, pool
@click.group()
def pool() -> None:
    """Share machines among queued jobs.

    A pool grows while jobs wait, runs one job at a time on each machine, and shrinks when idle.

    Example: gpud pool create sweep --gpu L4 --max 4
    """


@pool.command()
@click.argument("pool_name", metavar="NAME")
@flags_from(PoolOptions, without_filters=["data"])
@click.option("--dry-run", is_flag=True, help="Show the plan and its cost, and change nothing.")
@no_preset_option
@yes_option
@json_option
def create(
    pool_name: str, options: PoolOptions, no_preset: bool, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Create a pool, or change the --min, --max or --idle of one that exists.

    In a project with a gpud.toml, that file gives a new pool any option that is left out.

    Example: gpud pool create sweep --gpu L4 --max 4
    """
    from gpud.cli.presets import plan_with_preset

    client = Client()
    exists = any(each["name"] == pool_name for each in client.pools())
    # If flags describe the machines, gpud.toml applies even to an existing pool. Otherwise
    # repeating the command that made the pool would ask for different machines, and be refused.
    names_needs = options.keys() & MachineOptions.__annotations__
    existing = f"pool {pool_name}" if exists and not names_needs else None
    ask = partial(client.plan_pool, pool_name, options)
    plan = ask() if no_preset else plan_with_preset(client, options, existing, ask)
    if not accept_plan(plan, dry_run, yes, as_json):
        return
    created = client.create_pool(pool_name, options, plan)
    text = f"Pool {pool_name} is ready. Use it with: gpud run --pool {pool_name} -- COMMAND"
    print_result(as_json, created, text)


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

    A machine that is in use, or whose files cannot be brought home, is kept.

    Example: gpud pool rm sweep
    """
    client = Client()
    machines = next((each["machines"] for each in client.pools() if each["name"] == pool_name), [])
    if machines and not yes:
        print_note(f"Its machines go too, unless they may hold results: {', '.join(machines)}.")
        confirm("Remove it?", "removing its machines")
    seen = max((each["id"] for each in client.events(limit=1)), default=0)
    kept = client.remove_pool(pool_name)
    for event in client.events(limit=MOST_EVENTS_READ):
        if event["id"] > seen and event["kind"] == "alert" and event["machine"] in machines:
            print_note(f"{event['machine']}: {event['message']}")
    lines = [f"Pool {pool_name} is removed."]
    for name in kept:
        bills = f"It runs while it is in use, and its disk bills until: gpud rm {name}"
        lines += [f"{name} is kept, as it may hold results. {bills}"]
    print_result(as_json, {"name": pool_name, "removed": True, "kept": kept}, *lines)
