"""`gpud sync`."""

import json
import os
import re
from typing import Any

import click

from gpud.cli.output import (
    INTERRUPTED_STATUS,
    confirm,
    json_option,
    print_json,
    print_note,
    yes_option,
)
from gpud.cli.waking import reach
from gpud.client import Client
from gpud.errors import GpudError, UsageError
from gpud.sync.filters import flag_rules
from gpud.sync.model import Options, shown_name
from gpud.sync.places import (
    BucketPlace,
    FolderPlace,
    MachinePlace,
    check_can_bill_requester,
    parse_place,
)
from gpud.sync.process import prepare_process

_SPEED = re.compile(r"(\d+(?:\.\d+)?) ?(?:([KMG])(?:i?(?-i:B)(?:/s)?)?)?", re.IGNORECASE)


class _KeepsFilterOrder(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        ctx.meta["filters"] = [each.name for each in given if each.name in ("exclude", "include")]
        return super().parse_args(ctx, args)


def _bytes_per_second(text: str) -> float:
    found = _SPEED.fullmatch(text.strip())
    if not found or not float(found[1]):
        raise ValueError(f"{text!r} is not a speed. Write bytes a second, as in 500K, 10M or 1G.")
    return float(found[1]) * 1024.0 ** ("KMG".index((found[2] or "K").upper()) + 1)


def _check_options(source: str, destination: str, options: Options, watch: bool) -> None:
    kinds = [type(parse_place(text)) for text in (source, destination)]
    if watch and (options.dry_run or kinds[0] is not FolderPlace):
        raise UsageError("--watch needs a source on this computer, and no --dry-run.")
    if options.detach and options.delete:
        raise UsageError("--delete waits until every file is copied, so it cannot take --detach.")
    is_direct = set(kinds) == {BucketPlace, MachinePlace} and not options.relay
    if (options.detach or options.vm_identity) and not is_direct:
        raise UsageError("--detach and --vm-identity need a bucket, a machine and no --relay.")
    if options.requester_pays:
        check_can_bill_requester(parse_place(source), parse_place(destination))
    flag_rules(options.patterns)


def _wake_machines(source: str, destination: str, options: Options) -> None:
    """Starts stopped machines. That costs money, so the other end is checked for mistakes first."""
    from gpud.sync.ends import check_without_machines

    client, places = Client(), map(parse_place, (source, destination))
    names = dict.fromkeys(place.machine for place in places if isinstance(place, MachinePlace))
    if asleep := [name for name in names if client.machine(name)["state"] != "running"]:
        check_without_machines(source, destination, client, options.requester_pays)
    for name in asleep:
        reach(client, name)


# In --help: Working on one 5, sync: Copy between folders, machines and buckets.
@click.command(cls=_KeepsFilterOrder)
@click.argument("source", metavar="SRC")
@click.argument("destination", metavar="DST")
@click.option("--delete", is_flag=True, help="Delete what SRC does not have. Asks first.")
@click.option("--dry-run", "-n", is_flag=True, help="List what would change, and change nothing.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave these out.")
@click.option(
    "--include", multiple=True, metavar="PATTERN", help="Copy these. If first, only these."
)
@click.option(
    "--ignore-files/--no-ignore-files",
    default=None,
    help="Leave out what git and .gpudignore name. Default: for a project on this computer.",
)
@click.option(
    "--follow-links/--no-follow-links",
    default=None,
    help="Copy what a link out of SRC leads to. Default: to another host, folders up to 1 GiB.",
)
@click.option("--checksum", is_flag=True, help="Compare contents, whatever else says.")
@click.option("--keep-changed", is_flag=True, help="Leave alone what was changed at DST.")
@click.option("--bwlimit", type=_bytes_per_second, metavar="SPEED", help="Such as 10M, for MiB/s.")
@click.option("--watch", is_flag=True, help="Keep pushing a folder's changes, until Ctrl-C.")
@click.option("--detach", is_flag=True, help="Leave a bucket and a machine to it, and return.")
@click.option("--relay", is_flag=True, help="Go between bucket and machine through this computer.")
@click.option("--vm-identity", is_flag=True, help="Have the machine use its attached identity.")
@click.option("--requester-pays", is_flag=True, help="Accept a requester-pays bucket's charges.")
@click.option("--wake/--no-wake", default=True, help="Start a stopped machine. Default: yes.")
@yes_option
@json_option
def sync(
    source: str,
    destination: str,
    exclude: tuple[str, ...],
    include: tuple[str, ...],
    bwlimit: float | None,
    watch: bool,
    wake: bool,
    yes: bool,
    as_json: bool,
    **switches: Any,
) -> None:
    """Copy what is new or changed in SRC into DST.

    Each is a folder or file, NAME:PATH on a machine, s3://BUCKET/PATH, gs://BUCKET/PATH,
    az://CONTAINER/PATH, or Azure's https form. A broken transfer resumes when run again.

    Example: gpud sync s3://my-data/imagenet lab:data
    """
    prepare_process()
    from gpud.sync.display import Display, report_as_json, report_as_lines
    from gpud.sync.runner import Sync

    given = {"exclude": iter(exclude), "include": iter(include)}
    order = click.get_current_context().meta["filters"]
    patterns = [(next(given[name]), name == "include") for name in order]
    options = Options(patterns=patterns, bytes_per_s=bwlimit, **switches)
    _check_options(source, destination, options, watch)
    if wake and not options.dry_run:
        _wake_machines(source, destination, options)

    display = Display((lambda *_: None) if yes else confirm)
    try:
        with Sync(source, destination, options, Client(), display) as running:
            for report in running.watch() if watch else [running.run()]:
                display.clear()
                if as_json and watch:
                    click.echo(json.dumps(report_as_json(report)))
                elif as_json:
                    print_json(report_as_json(report))
                else:
                    click.echo("\n".join(map(shown_name, report_as_lines(report))))
                if watch and report.error:
                    print_note(report.error)
    except (KeyboardInterrupt, SystemExit) as ending:
        display.clear()
        if not watch:
            print_note("Stopped. Run it again to carry on.")
        # Threads may be inside native code, which can abort an orderly exit.
        os._exit(int(getattr(ending, "code", INTERRUPTED_STATUS)))
    finally:
        display.clear()
    if report.problem:
        raise GpudError(report.problem)
