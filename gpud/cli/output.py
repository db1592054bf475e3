"""Plain tables, JSON and questions."""

import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import click

from gpud.api import JobPlan
from gpud.errors import GpudError, UsageError
from gpud.util.wording import printable

INTERRUPTED_STATUS = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Go ahead without asking.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_result(as_json: bool, value: object, *lines: str) -> None:
    """Prints a command's result: `value` for a program, or the lines for a person."""
    if as_json:
        print_json(value)
    else:
        for line in lines:
            click.echo(printable(line))


def print_table(
    headers: Sequence[str], rows: Sequence[Sequence[object]], right: Sequence[str] = ()
) -> None:
    """Prints aligned columns, with a dash for None. Those named in `right` are right-aligned."""
    lines = [list(headers), *(["-" if c is None else printable(str(c)) for c in r] for r in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.rjust if header in right else str.ljust for header in headers]
    texts = [
        "  ".join(pad(cell, width) for cell, pad, width in zip(line, pads, widths, strict=True))
        for line in lines
    ]
    click.secho(texts[0].rstrip(), bold=True)
    click.echo("".join(f"{text.rstrip()}\n" for text in texts[1:]), nl=False)


def print_facts(facts: Mapping[str, object]) -> None:
    """Prints each fact that is not empty beside its label."""
    for label, fact in facts.items():
        if fact:
            click.echo(f"  {label + ':':<10}{printable(str(fact))}")


def timestamp(at: float | None) -> str | None:
    return None if at is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def print_note(*lines: str) -> None:
    """Prints to standard error, so that standard output holds only the result."""
    for line in lines:
        click.echo(printable(line), err=True)


def require_terminal(action: str) -> None:
    if not sys.stdin.isatty():
        raise UsageError(f"There is no terminal to ask before {action}. Add --yes to go ahead.")


def confirm(question: str, action: str) -> None:
    require_terminal(action)
    if not click.confirm(question, err=True):
        raise GpudError("Nothing was changed.")


def confirm_by_name(name: str, action: str) -> None:
    require_terminal(action)
    if click.prompt(f"Type {name} to confirm {action}", "", show_default=False, err=True) != name:
        raise GpudError("That is not its name, so nothing was changed.")


def accept_plan(plan: JobPlan, dry_run: bool, yes: bool, as_json: bool) -> bool:
    """Shows a job's or pool's plan, asks if it spends, and returns whether to go ahead."""
    if dry_run and as_json:
        print_json(plan)
        return False
    for line in plan["lines"]:
        click.echo(printable(line), err=not dry_run)
    if plan["spends"] and not (dry_run or yes):
        confirm("Go ahead?", "spending money")
    return not dry_run


@contextmanager
def detaching_on_interrupt() -> Iterator[None]:
    """Makes Ctrl-C end only the command's wait, while the daemon finishes the work."""
    try:
        yield
    except KeyboardInterrupt:
        print_note("The daemon carries on with it.")
        sys.exit(INTERRUPTED_STATUS)
