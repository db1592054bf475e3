"""`gpud run`."""

import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import cast

import click

from gpud.api import DataPlace, JobOptions, JobPlan, JobView
from gpud.cli.following import LogWriter, how_to_return, show_updates, updates_until_settled
from gpud.cli.options import data_place, flags_from, no_preset_option
from gpud.cli.output import (
    INTERRUPTED_STATUS,
    accept_plan,
    json_option,
    print_json,
    print_note,
    yes_option,
)
from gpud.client import Client
from gpud.errors import DaemonUnavailable, UsageError
from gpud.policy.transfers import split_transfer
from gpud.util.wording import describe_ending

CLOSED_PIPE_STATUS = 128 + signal.SIGPIPE


class _CommandAfterDashes(click.Command):
    """Requires -- before the job's command, whose own flags would otherwise be read as gpud's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        after = args[args.index("--") + 1 :] if "--" in args else []
        advice = "Put the command after --, as in: gpud run --gpu L4 -- python train.py"
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if after:
                raise
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None
        if not ctx.resilient_parsing and (not after or list(ctx.params["command"]) != after):
            # The stray word is not shown, as it may be the value in `--env NAME VALUE`.
            stray = "A word before -- belongs to no option. " if after else ""
            raise click.UsageError(stray + advice, ctx)
        return rest


# In --help: Jobs 1, run
@click.command(cls=_CommandAfterDashes)
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
@flags_from(JobOptions, without_filters=["data"])
@click.option("--detach", "-d", is_flag=True, help="Print the job's id, and return.")
@click.option("--dry-run", is_flag=True, help="Show the plan and its cost, and start nothing.")
@no_preset_option
@yes_option
@json_option
def run(
    command: tuple[str, ...],
    options: JobOptions,
    no_preset: bool,
    detach: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Run a command on the cheapest match, and pay for nothing else.

    The current folder is copied there. One word after -- is a shell command line. Several are a
    program and its exact arguments. The log goes to standard output, and gpud exits with the
    job's status. In a project with a gpud.toml, that file gives any option of the machine that is
    left out.

    Ctrl-C cancels a job that has not started. Once it has, Ctrl-C only stops following it.

    Example: gpud run --gpu A100 --output results -- python train.py
    """
    from gpud.cli.presets import plan_with_preset

    client = Client()
    options["command"], options["folder"] = list(command), os.getcwd()
    if "env" in options:  # Until here, it holds the list of typed NAME[=VALUE] texts.
        options["env"] = _variables(options["env"])
    existing = f"pool {options['pool']}" if "pool" in options else options.get("on")
    if existing is None and (bucket := _largest_bucket(options.get("data", []))):
        options.setdefault("filters", {})["data"] = bucket
    ask = partial(client.plan_job, options)
    plan = ask() if no_preset else plan_with_preset(client, options, existing, ask)
    if not accept_plan(plan, dry_run, yes, as_json):
        return
    job = None
    try:
        with _interrupt_held():
            job = _submit(client, options, plan)
        if not detach:
            print_note(f"This is job {job['id']}.")
            log = LogWriter(sys.stderr if as_json else sys.stdout)
            job = show_updates(updates_until_settled(client, job["id"]), log)
    except KeyboardInterrupt:
        _interrupt(client, job)
        sys.exit(INTERRUPTED_STATUS)
    except BrokenPipeError:
        with suppress(OSError):
            print_note(how_to_return(cast(JobView, job)["id"]))
        os._exit(CLOSED_PIPE_STATUS)  # A normal exit would flush into the closed pipe again.

    if not detach:
        print_note(*describe_ending(job))
    if as_json:
        print_json(job)
    elif detach:
        click.echo(job["id"])
    sys.exit(0 if detach else exit_status(job))


def exit_status(job: JobView) -> int:
    if job["state"] == "cancelled":
        return INTERRUPTED_STATUS
    if job["state"] == "succeeded":
        return int(job["is_output_missing"])
    return job["exit_code"] or 1


def _variables(texts: Iterable[str]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for place, text in enumerate(texts, 1):
        name, value = _variable(text, place)
        if variables.setdefault(name, value) != value:
            raise UsageError(f"--env gives {name} two values. Keep one of them.")
    return variables


def _variable(text: str, place: int) -> tuple[str, str]:
    """Parses one --env. An error hides the text if it may be a secret, as from `--env $TOKEN`."""
    name, has_value, value = text.partition("=")
    is_a_name = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
    if is_a_name and (has_value or name in os.environ):
        return name, value if has_value else os.environ[name]
    if re.fullmatch(r"[A-Z_]+\d?", text) and text not in os.environ.values():
        raise UsageError(f"{name} is not set in this shell. Export it, or write {name}=VALUE.")
    raise UsageError(
        f"--env number {place} names no variable of this shell. "
        "Write NAME or NAME=VALUE, with no $ before the name."
    )


def _largest_bucket(data: list[str]) -> DataPlace | None:
    sources = [source for source, _ in map(split_transfer, data) if "://" in source]
    return max(map(data_place, sources), key=lambda place: place["size_gb"], default=None)


def _submit(client: Client, options: JobOptions, plan: JobPlan) -> JobView:
    try:
        return client.submit(options, plan)
    except DaemonUnavailable as error:
        raise DaemonUnavailable(f"{error} `gpud jobs` shows whether it took the job.") from None


@contextmanager
def _interrupt_held() -> Iterator[None]:
    """Delays the first Ctrl-C until the block ends, as cancelling the job needs its id."""
    presses = []

    def hold(*_: object) -> None:
        presses.append(True)
        signal.signal(signal.SIGINT, handler)

    handler = signal.getsignal(signal.SIGINT)
    if handler is not signal.SIG_IGN:  # A script's background commands ignore Ctrl-C.
        signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if presses:
        raise KeyboardInterrupt


def _interrupt(client: Client, job: JobView | None) -> None:
    if sys.stderr.isatty():
        click.echo("\r", nl=False, err=True)  # This overwrites the ^C that the terminal echoed.
    if job is None:
        print_note("The daemon may still take the job. `gpud jobs` shows whether it did.")
        return
    job = client.job(job["id"])
    if job["ended_at"] is not None:
        print_note(f"Job {job['id']} has ended. The daemon sees to its output and its machine.")
    elif job["started_at"] is None:
        client.cancel_job(job["id"])
        print_note(f"Job {job['id']} had not started, so it is cancelled.")
    else:
        print_note(how_to_return(job["id"]))
