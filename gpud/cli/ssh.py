"""`gpud ssh`."""

import os
import shutil
import sys

import click

from gpud.api import Access
from gpud.cli.waking import reach
from gpud.client import Client
from gpud.errors import GpudError
from gpud.local.ssh_config import login_options
from gpud.remote.shell import exact_words, in_posix_shell

# sshd shows the banner only where no command is given. Each step is an `exec`, as the guard would
# take a waiting script for a program that holds state. tmux refuses a terminal that the VM does
# not know.
_IN_TMUX = """\
banner='cat "${GPUD_ROOT-}/run/gpud/banner" 2>/dev/null'
eval "$banner"
command -v tmux >/dev/null || exec "$SHELL" -l
tput clear >/dev/null 2>&1 || export TERM=xterm-256color
exec tmux -u new-session -A -s gpud sh -c "$banner"'; exec "$SHELL" -l'
"""


# In --help: Working on one 1, ssh: Log in to a machine, or run a command on it.
@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--tty", "-t", is_flag=True, help="Give the command a terminal.")
@click.option("--plain", is_flag=True, help="Log in without tmux.")
@click.argument("name")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def ssh(tty: bool, plain: bool, name: str, command: tuple[str, ...]) -> None:
    """Log in to a machine, or run a command on it. A stopped machine is started.

    A login joins a tmux session that outlives the connection. One word after -- is a shell command
    line. Several are a program and its exact arguments.

    Example: gpud ssh lab -- 'nvidia-smi > gpu.txt'
    """
    while command[:1] in (("-t",), ("--tty",), ("--plain",)):
        is_plain, command = command[0] == "--plain", command[1:]
        tty, plain = tty or not is_plain, plain or is_plain
    words = command[1:] if command[:1] == ("--",) else command
    if not words and not plain and sys.stdin.isatty() and sys.stdout.isatty():
        tty, words = True, (in_posix_shell(_IN_TMUX),)
    remote = [exact_words(words)] if len(words) > 1 else list(words)
    if not shutil.which("ssh"):
        raise GpudError("`gpud ssh` needs OpenSSH's `ssh`. Install openssh-client.")
    access = reach(Client(), name)
    os.execvp("ssh", ["ssh", *ssh_options(access), *["-t"] * tty, "--", access["address"], *remote])


def ssh_options(access: Access) -> list[str]:
    """Builds ssh's arguments for a machine, which ignore the user's own SSH config."""
    files = access["key_file"], access["known_hosts_file"]
    options = login_options(access["user"], *files, access["host_alias"])
    options |= {"Port": str(access["port"]), "LogLevel": "ERROR"}
    if proxy := access["proxy_command"]:
        options["ProxyCommand"] = proxy.replace("%", "%%")
    return ["-F", os.devnull, *(f"-o{key}={value}" for key, value in options.items())]
