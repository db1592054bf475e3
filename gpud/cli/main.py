"""The `gpud` command. It loads only the module of the command that runs."""

import gc
import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, cast

import click

from gpud import __version__
from gpud.errors import GpudError

HEADINGS = (
    "Getting started",
    "Machines",
    "Working on one",
    "Jobs",
    "Disks",
    "Your account",
    "Looking back",
    "This computer",
)
# A command is declared by a comment above it, which gives its heading, place and name, as in
# "In --help: Machines 1, up". Its summary follows a colon, or else is its docstring's first line.
_DECLARATION = re.compile(
    r"\n# In --help: (?P<heading>.+?) (?P<place>\d+), (?P<name>[\w-]+)(?:: (?P<summary>.+))?"
    r'(?=(?:\n.*)*?\ndef (?P<function>\w+).*(?:\n.*)*?\n    """(?P<first_line>.+))'
)
_FOLDER = os.path.dirname(__file__)
_MODULES = [file[:-3] for file in os.listdir(_FOLDER) if file.endswith(".py") and file[0] != "."]


class Entry(NamedTuple):
    heading: str
    place: int
    name: str
    summary: str
    module: str
    function: str


@cache
def _declared_in(module: str) -> list[Entry]:
    """Reads a module's text, as importing every module would double the time of `--help`."""
    with open(os.path.join(_FOLDER, f"{module}.py"), encoding="utf-8") as source:
        declarations = _DECLARATION.findall(source.read())
    return [
        Entry(heading, int(place), name, summary or first_line, module, function)
        for heading, place, name, summary, function, first_line in declarations
    ]


def index() -> dict[str, Entry]:
    entries = (entry for module in _MODULES for entry in _declared_in(module))
    return {entry.name: entry for entry in sorted(entries)}


class _LoadedOnUse(Mapping[str, click.Command]):
    def __getitem__(self, name: str) -> click.Command:
        # Most commands are in the module of their own name, so that one is read first.
        for module in sorted(_MODULES, key=lambda module: module != name):
            for entry in _declared_in(module):
                if entry.name == name:
                    loaded = import_module(f"gpud.cli.{module}")
                    return cast(click.Command, getattr(loaded, entry.function))
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(index())

    def __len__(self) -> int:
        return len(index())


class _Gpud(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = index()
        width = max(map(len, commands))
        for heading in HEADINGS:
            entries = [each for each in commands.values() if each.heading == heading]
            with formatter.section(heading):
                formatter.write_dl([(each.name.ljust(width), each.summary) for each in entries])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command = super().get_command(ctx, cmd_name)
        if command and ctx.resilient_parsing:  # The shell is asking for completions.
            from gpud.cli.completion import add_completions

            add_completions(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name and command and len(rest) > 1 and not ctx.resilient_parsing:
            from gpud.cli.repeats import refuse_repeats

            refuse_repeats(command, name, rest, ctx)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        """Exits with 130 on Ctrl-C, which click would report as a failure."""
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, click.Abort) as ending:
            if isinstance(ending.__context__, EOFError):
                raise
            from gpud.cli.output import INTERRUPTED_STATUS

            click.echo(err=True)
            sys.exit(INTERRUPTED_STATUS)


@click.group(
    cls=_Gpud,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    commands=_LoadedOnUse(),
)
@click.version_option(__version__, prog_name="gpud", message="%(prog)s %(version)s")
@click.pass_context
def gpud(context: click.Context) -> None:
    """A GPU machine that costs only the hours it works.

    With no command, opens the live view. To try it with no account: gpud demo

    Example: gpud up lab --gpu L4
    """
    if context.invoked_subcommand is not None:
        return
    if sys.stdin.isatty() and sys.stdout.isatty():
        run_tui()
    else:
        context.invoke(_LoadedOnUse()["status"])


def run_tui(*arguments: object) -> None:
    """Calls `tui.app.run` through its entry point, as gpud must not import the TUI."""
    from importlib.metadata import distribution

    (entry_point,) = distribution("gpud").entry_points.select(group="gpud.frontends", name="tui")
    entry_point.load()(*arguments)


def main() -> None:
    try:
        gpud(prog_name="gpud")
    except GpudError as error:
        from gpud.util.wording import printable

        click.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(error.exit_status)
    finally:
        gc.freeze()  # Python's garbage collection at exit would add a tenth to a command's time.
