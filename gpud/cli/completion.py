"""`gpud completion`, and the names that it completes. They are read without the daemon."""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

import click
from click.shell_completion import CompletionItem, get_completion_class

from gpud.home import Home


# In --help: This computer 2, completion: Print the script for shell completion.
@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, and the names of machines, jobs, GPUs and more.

    Example: eval "$(gpud completion bash)"
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "gpud", "_GPUD_COMPLETE").source())


def add_completions(command: click.Command) -> None:
    """Gives each parameter the completions that its name calls for in `_NAMES`."""
    for parameter in command.params:
        if names := _NAMES.get(parameter.name or ""):
            parameter.shell_complete = partial(_complete, names)  # type: ignore[method-assign]
    if isinstance(command, click.Group):
        for inner in command.commands.values():
            add_completions(inner)


def _complete(
    names: Callable[[], list[str]], context: click.Context, incomplete: str
) -> list[CompletionItem]:
    return [CompletionItem(name) for name in names() if name.lower().startswith(incomplete.lower())]


def _stored(query: str) -> list[str]:
    address = f"{Home().database.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0.1, uri=True)) as db:
        return [name for (name,) in db.execute(query)]
    return []


def _machines() -> list[str]:
    return _stored("SELECT name FROM machines ORDER BY name")


def _jobs() -> list[str]:
    return _stored("SELECT CAST(id AS TEXT) FROM jobs ORDER BY jobs.id DESC LIMIT 100")


def _unsettled_jobs() -> list[str]:
    return _stored("SELECT CAST(id AS TEXT) FROM jobs WHERE NOT is_settled ORDER BY jobs.id")


def _pools() -> list[str]:
    return _stored("SELECT name FROM pools ORDER BY name")


def _regions() -> list[str]:
    return _stored("SELECT DISTINCT region FROM prices ORDER BY region")


def _regions_and_groups() -> list[str]:
    from pricing.regions import GROUPS

    return [*GROUPS, *_regions()]


def _gpus() -> list[str]:
    from pricing.gpus import GPUS

    return [*sorted({name for gpu in GPUS for name in (gpu.family, gpu.name)}), "none"]


_NAMES = {
    "name": _machines,
    "on": _machines,
    "job_id": _jobs,
    "job_ids": _unsettled_jobs,
    "pool": _pools,
    "pool_name": _pools,
    "gpu": _gpus,
    "region": _regions,
    "regions": _regions_and_groups,
}
