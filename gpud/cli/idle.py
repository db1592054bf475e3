"""`gpud idle`: rehearse a policy."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpud.api import MinuteView
from gpud.cli.output import json_option, print_json, print_note, print_table
from gpud.errors import GpudError, UsageError, prefixed
from gpud.util.durations import format_duration

if TYPE_CHECKING:
    from gpud.policy.model import Policy
    from gpud.policy.replay.stops import Replay


# In --help: Looking back 3, idle
@click.group()
def idle() -> None:
    """Try an idle policy on a recording.

    Example: gpud idle replay gpu.csv
    """


@idle.command()
@click.argument("source", metavar="FILE|NAME")
@click.option("--idle", "wait", metavar="DURATION|off", help="The wait, as for gpud up.")
@click.option("--policy", "policy_name", metavar="NAME", help="A policy from the settings.")
@click.option("--columns", metavar="A,B,...", help="The fields of a log with no known header.")
@json_option
def replay(
    source: str, wait: str | None, policy_name: str | None, columns: str | None, as_json: bool
) -> None:
    """Show where a policy would have stopped, in a GPU log or a machine's history.

    \b
    To record a log:
      nvidia-smi --query-gpu=timestamp,utilization.gpu,memory.used --format=csv -l 5 >gpu.csv

    Example: gpud idle replay gpu.csv --idle 20m
    """
    from dataclasses import asdict

    from gpud.home import Home
    from gpud.policy.replay import recordings, stops
    from gpud.settings.reading import load_settings

    own = {} if wait is None else {"idle": wait}
    policy = load_settings(Home().config).policy(policy_name, own)
    is_machine = re.fullmatch(r"[a-z][a-z0-9-]*", source) and not Path(source).is_file()
    if not is_machine:
        from gpud.policy.replay.log import Log

        log = Log(Path(source), columns)
        recording = recordings.from_log(log, policy)
        print_note(*log.notes)
    elif columns is not None:
        raise UsageError(f"There is no file {source}, and --columns is only for a file.")
    else:
        recording = recordings.from_history(_history(source))
    result = stops.replay(recording, policy)
    if as_json:
        rows = [asdict(stop).items() for stop in result.stops]
        print_json([{k: round(v, 1) if type(v) is float else v for k, v in row} for row in rows])
        return
    _print(result, policy)
    if not is_machine:
        click.echo("A GPU log shows no CPU work, typing or logins. These also keep a machine up.")


def _history(name: str) -> list[MinuteView]:
    from gpud.client import Client

    with prefixed(f"There is no file {name}. "):
        if minutes := Client().history(name):
            return minutes
    raise GpudError(f"{name} has no history yet. It gains some with each minute that it runs.")


def _print(result: "Replay", policy: "Policy") -> None:
    click.echo(f"Policy: {policy.describe()}.")
    rows = []
    for stop in result.stops:
        work = "no"
        if stop.resumed_at_s is not None:
            work = f"{format_duration(stop.resumed_at_s - stop.at_s)} later"
        rows.append([format_duration(stop.at_s), work, f"{stop.saved_s / 3600:.2f}", stop.reason])
    if rows:
        print_table(["STOP AT", "WORK RESUMED", "HOURS SAVED", "REASON"], rows, ["HOURS SAVED"])
        saved_s = sum(stop.saved_s for stop in result.stops)
        resumed = sum(stop.work_resumed for stop in result.stops)
        click.echo(
            f"Stops: {len(rows)}, of which {resumed} were followed by work. "
            f"Hours saved: {saved_s / 3600:.2f} of {result.recorded_s / 3600:.2f}."
        )
    else:
        click.echo(f"No stop in {format_duration(result.recorded_s)}.")
    if result.holes_s:
        click.echo(f"Not recorded, and so not counted as idle: {format_duration(result.holes_s)}.")
