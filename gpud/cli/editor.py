"""`gpud code`."""

import os
import shlex
import shutil
from urllib.parse import quote

import click

from gpud.cli.output import yes_option
from gpud.cli.ssh_config import include_with_consent
from gpud.cli.waking import reach
from gpud.client import Client
from gpud.errors import GpudError
from gpud.local.ssh_config import long_name


# In --help: Working on one 3, code: Open VS Code on a machine.
@click.command()
@click.argument("name")
@click.argument("folder", default=".")
@click.option("--editor", default="code", metavar="PROGRAM", help="Such as cursor. Default: code.")
@yes_option
def code(name: str, folder: str, editor: str, yes: bool) -> None:
    """Open VS Code on a machine, in FOLDER or its home. A stopped machine is started.

    The editor needs its Remote - SSH extension, and the line that `gpud ssh-config` adds.

    Example: gpud code lab project
    """
    from gpud.remote.command import run_command

    program = shutil.which(editor)
    if program is None:
        raise GpudError(
            f"`{editor}` is not on the PATH. In VS Code, run \"Install 'code' command in PATH\"."
        )
    client = Client()
    client.machine(name)
    include_with_consent(client, yes)
    inside = shlex.quote(os.path.join(".", "." if folder == "~" else folder.removeprefix("~/")))
    path = run_command(reach(client, name), f"cd {inside} && pwd")
    place = f"vscode-remote://ssh-remote+{long_name(name)}/{quote(path.removeprefix('/'))}"
    os.execv(program, [editor, "--folder-uri", place])
