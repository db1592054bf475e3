"""The `gpud` command. It loads only the module of the command that runs."""

import gc
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, cast

import click

from gpud import __version__
from gpud.errors import GpudError

# Each command's module and function in this package, and its line in `--help`, by heading. With
# this index, neither a command nor `gpud --help` has to import the other commands.
COMMANDS = {
    "Getting started": {
        "demo": ("demo.demo", "Try the whole loop, with no account and at no cost."),
        "init": ("init.init", "Find your cloud logins and write the settings."),
        "doctor": ("doctor.doctor", "Check each cloud, and name each fix."),
        "offers": ("offers.offers", "Rank the offers, cheapest first."),
        "quota": ("quota.quota", "Show how much you may run, or ask for more."),
    },
    "Machines": {
        "up": ("machines.up", "Create a machine on the cheapest match, or resume one."),
        "status": ("status.status", "Show the machines, and when each will stop."),
        "ls": ("status.status", "The same as status."),
        "why": ("status.why", "Explain what keeps a machine up, or why it stopped."),
        "hold": ("policy.hold", "Keep a machine up for a while, idle or not."),
        "set": ("policy.set_", "Change when a machine stops and starts."),
        "stop": ("machines.stop", "Stop a machine and keep its disk."),
        "rm": ("machines.rm", "Remove a machine and delete its disk."),
    },
    "Working on one": {
        "ssh": ("ssh.ssh", "Log in to a machine, or run a command on it."),
        "jupyter": ("tunnels.jupyter", "Open JupyterLab on a machine."),
        "code": ("editor.code", "Open VS Code on a machine."),
        "forward": ("tunnels.forward", "Bring a machine's ports to this computer."),
        "sync": ("sync.sync", "Copy between folders, machines and buckets."),
        "bucket": ("bucket.bucket", "List and create buckets."),
    },
    "Jobs": {
        "run": ("run.run", "Run a command on the cheapest match, and pay for nothing else."),
        "jobs": ("jobs.jobs", "Show the jobs, and what each has cost."),
        "logs": ("jobs.logs", "Show or follow a job's log."),
        "cancel": ("jobs.cancel", "End a job, or take it off the queue."),
        "pool": ("pool.pool", "Share machines among queued jobs."),
    },
    "Disks": {
        "image": ("image.image", "Save, build and copy bootable images."),
        "move": ("move.move", "Move a machine to another GPU, market or region."),
        "park": ("move.park", "Swap a stopped machine's disk for a cheaper snapshot."),
    },
    "Your account": {
        "sweep": ("sweep.sweep", "List what bills with no machine, and delete it."),
        "adopt": ("adopt.adopt", "Put an existing VM, or any box, under watch and policy."),
        "release": ("adopt.release", "Give an adopted machine back."),
        "recover": ("recover.recover", "Find your machines by their tags, or take them over."),
    },
    "Looking back": {
        "cost": ("cost.cost", "Show what has been spent."),
        "events": ("status.events", "Show what has happened."),
        "idle": ("idle.idle", "Try an idle policy on a recording."),
    },
    "This computer": {
        "ssh-config": ("ssh_config.ssh_config", "Let ssh, scp, rsync and editors use the names."),
        "completion": ("completion.completion", "Print the script for shell completion."),
        "daemon": ("daemon.daemon", "Run, stop, inspect or install the daemon."),
        "sandbox": ("sandbox.sandbox", "Look at the sandbox cloud, and make things happen in it."),
    },
}
_PLACES = {name: place for group in COMMANDS.values() for name, (place, _) in group.items()}


class _LoadedOnUse(Mapping[str, click.Command]):
    def __getitem__(self, name: str) -> click.Command:
        module, function = _PLACES[name].split(".")
        return cast(click.Command, getattr(import_module(f"gpud.cli.{module}"), function))

    def __iter__(self) -> Iterator[str]:
        return iter(_PLACES)

    def __len__(self) -> int:
        return len(_PLACES)


class _Gpud(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _PLACES))
        for heading, group in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), job) for name, (_, job) in group.items()])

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
        from gpud.cli.frontend import run_tui

        run_tui()
    else:
        context.invoke(_LoadedOnUse()["status"])


def main() -> None:
    try:
        gpud(prog_name="gpud")
    except GpudError as error:
        from gpud.util.wording import printable

        click.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(error.exit_status)
    finally:
        gc.freeze()  # Python's garbage collection at exit would add a tenth to a command's time.
