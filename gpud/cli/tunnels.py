"""`gpud forward` and `gpud jupyter`."""

import re
import sys

import click

from gpud.cli.output import print_note
from gpud.cli.waking import reach
from gpud.client import Client
from gpud.errors import UsageError

JUPYTER_PORT = 8888


def _ports(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(?:([0-9]{1,5}):(?:localhost:)?)?([0-9]{1,5})", text.strip())
    if found:
        here, there = int(found[1] or found[2]), int(found[2])
        if 0 < here < 65536 and 0 < there < 65536:
            return here, there
    raise ValueError(f'"{text[:40]}" is not a port. Write it like 6006, or 16006:6006.')


# In --help: Working on one 4, forward: Bring a machine's ports to this computer.
@click.command()
@click.argument("name")
@click.argument("ports", metavar="[LOCAL:]PORT...", nargs=-1, required=True, type=_ports)
def forward(name: str, ports: tuple[tuple[int, int], ...]) -> None:
    """Bring a machine's ports to this computer, until Ctrl-C.

    The tunnel comes back when the machine does. It neither starts it nor keeps it up.

    Example: gpud forward lab 6006 18000:8000
    """
    import asyncio

    from gpud.local import tunnel

    ports = tuple(dict.fromkeys(ports))

    async def set_up(connection: tunnel.Connection) -> None:
        for here, there in ports:
            await tunnel.forward(connection, here, there)
            click.echo(f"http://{tunnel.LOOPBACK}:{here} is port {there} of {name}.")

    for here, there in ports:
        if dict(ports)[here] != there:
            raise UsageError(f"Port {here} of this computer is given twice. Give each its own.")
        tunnel.require_free(here)
    asyncio.run(tunnel.stay_connected(Client(), name, set_up, print_note))


# In --help: Working on one 2, jupyter: Open JupyterLab on a machine.
@click.command()
@click.argument("name")
@click.option("--port", type=click.IntRange(1, 65535), help="On this computer. Default: 8888.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
def jupyter(name: str, port: int | None, no_browser: bool) -> None:
    """Open JupyterLab on a machine. A stopped machine is started.

    Ctrl-C closes the tunnel; the server and its kernels carry on. A machine with no JupyterLab
    gets it, in an environment of its own.

    Example: gpud jupyter lab
    """
    import asyncio
    import secrets

    from gpud.local import tunnel
    from gpud.local.jupyter import find_or_start, open_in_browser

    here = tunnel.require_free(port) if port else JUPYTER_PORT
    client, links, token = Client(), set(), secrets.token_hex(24)

    async def set_up(connection: tunnel.Connection) -> None:
        nonlocal here, token
        server = await find_or_start(connection, token, print_note)
        token = server.token  # An open tab then still works after the machine restarts.
        # The local port is chosen last, as a sandbox machine's Jupyter takes a local port too.
        here = await tunnel.forward(connection, here, server.port, or_any=port is None)
        link = server.link(here)
        # The token is left out of redirected output, which may be a log.
        click.echo(link if no_browser or sys.stdout.isatty() else server.address(here))
        if link not in links:
            links.add(link)
            print_note("Ctrl-C closes the tunnel, and leaves Jupyter running.")
            if not no_browser:
                open_in_browser(link, client.home.folder / "jupyter" / f"{name}.html")

    reach(client, name)
    asyncio.run(tunnel.stay_connected(client, name, set_up, print_note))
