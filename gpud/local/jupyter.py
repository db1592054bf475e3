"""Finds or starts Jupyter on a machine, and opens it in the browser."""

import html
import threading
import webbrowser
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import asyncssh
import msgspec
from msgspec import Struct

from gpud.errors import GpudError
from gpud.local.tunnel import LOOPBACK, Connection
from gpud.remote.shell import START_MARK, exec_login_shell, in_posix_shell, own_command
from gpud.util.files import write_atomically
from gpud.vm import jupyter_server

# A login shell finds the user's own environment. -I keeps their files off the import path.
_PYTHON = "cd; PATH=$PATH:/usr/bin:/bin exec python3 -I -"
_COMMAND = own_command(exec_login_shell(in_posix_shell(_PYTHON)))
_LONGEST_LINE = 500


class Server(Struct, frozen=True):
    port: int
    base_url: str
    token: str

    def address(self, port: int) -> str:
        return f"http://{LOOPBACK}:{port}/{quote(self.base_url.lstrip('/'))}"

    def link(self, port: int) -> str:
        return f"{self.address(port)}?token={quote(self.token, safe='')}"


async def find_or_start(connection: Connection, token: str, say: Callable[[str], None]) -> Server:
    """Finds the machine's running Jupyter, which keeps its token, or starts one with `token`."""
    script = f"{Path(jupyter_server.__file__).read_text()}\nmain({token!r})\n"
    async with connection.create_process(
        _COMMAND, input=script, stderr=asyncssh.STDOUT, errors="replace"
    ) as process:
        async for line in process.stdout:
            _, is_result, result = line.partition(jupyter_server.RESULT)
            if is_result:
                try:
                    return msgspec.json.decode(result, type=Server)
                except msgspec.DecodeError:
                    break
            if line.strip() and not line.endswith(START_MARK.decode()):
                say(line[:_LONGEST_LINE].rstrip())
    if connection.is_closed():
        raise ConnectionError("The connection ended.")
    raise GpudError("Jupyter could not be started on the machine.")


def open_in_browser(link: str, page: Path) -> None:
    """Opens the link through a private file, as any user can read a browser's arguments."""
    refresh = f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">'
    write_atomically(page, f"<!DOCTYPE html>{refresh}<title>Jupyter</title>\n".encode())
    # Some browsers return only when they are closed.
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
