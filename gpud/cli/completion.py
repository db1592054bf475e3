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


def _regions_and_groups() -> list[str]:
    from pricing.regions import GROUPS

    return [*GROUPS, *_stored(_REGIONS)]


def _gpus() -> list[str]:
    from pricing.gpus import GPUS

    return [*sorted({name for gpu in GPUS for name in (gpu.family, gpu.name)}), "none"]


_MACHINES = "SELECT name FROM machines ORDER BY name"
_POOLS = "SELECT name FROM pools ORDER BY name"
_REGIONS = "SELECT DISTINCT region FROM prices ORDER BY region"
_JOBS = "SELECT CAST(id AS TEXT) FROM jobs"
_NAMES: dict[str, Callable[[], list[str]]] = {
    "name": partial(_stored, _MACHINES),
    "on": partial(_stored, _MACHINES),
    "job_id": partial(_stored, f"{_JOBS} ORDER BY jobs.id DESC LIMIT 100"),
    "job_ids": partial(_stored, f"{_JOBS} WHERE NOT is_settled ORDER BY jobs.id"),
    "pool": partial(_stored, _POOLS),
    "pool_name": partial(_stored, _POOLS),
    "gpu": _gpus,
    "region": partial(_stored, _REGIONS),
    "regions": _regions_and_groups,
}
