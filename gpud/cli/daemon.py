"""`gpud daemon`."""

import sys
import time

import click

from gpud.api import DaemonStatus
from gpud.cli.output import json_option, print_result
from gpud.client import Client
from gpud.home import Home
from gpud.util.durations import format_duration


# In --help: This computer 3, daemon: Run, stop, inspect or install the daemon.
@click.group()
def daemon() -> None:
    """Run, start, stop, inspect or install the daemon.

    Any command starts it when needed. Machines stop when idle whether it runs or not.

    Example: gpud daemon status
    """


@daemon.command()
def run() -> None:
    """Run in the foreground.

    Example: gpud daemon run
    """
    from gpud.daemon.process import run

    run(Home())


@daemon.command()
@json_option
def start(as_json: bool) -> None:
    """Start in the background, unless it is running.

    Example: gpud daemon start
    """
    _show(Client().start_daemon(), as_json)


@daemon.command()
def stop() -> None:
    """Stop the daemon. Machines carry on under their guards.

    Example: gpud daemon stop
    """
    click.echo("The daemon has stopped." if Client().stop_daemon() else "No daemon was running.")


@daemon.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether it runs. Exits with 1 if it does not.

    Example: gpud daemon status --json
    """
    found = Client().daemon_status()
    _show(found, as_json)
    sys.exit(0 if found else 1)


@daemon.command()
def install() -> None:
    """Run it from each login, as a systemd user unit or a launchd agent.

    Scheduled starts, pulls and notifications then need no command to have been run first.

    Example: gpud daemon install
    """
    from gpud.local import service

    click.echo(f"The daemon is starting, as it will at each login: {service.install(Client())}")


@daemon.command()
def uninstall() -> None:
    """Undo `install`. Any command still starts the daemon.

    Example: gpud daemon uninstall
    """
    from gpud.local import service

    removed = service.uninstall(Client())
    click.echo(f"Removed {removed}" if removed else "The daemon was not installed.")


def _show(found: DaemonStatus | None, as_json: bool) -> None:
    lines = ["No daemon is running."]
    if found:
        age = format_duration(time.time() - found["started_at"])
        running = f"gpud {found['version']} has run for {age} as pid {found['pid']}."
        lines = [running, f"Its log is {found['log']}"]
    print_result(as_json, {"running": found is not None, "pid": None, **(found or {})}, *lines)
