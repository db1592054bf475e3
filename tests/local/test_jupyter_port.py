import socket

import pytest
from click.testing import CliRunner

from gpud.cli import tunnels
from gpud.local import jupyter, tunnel
from gpud.remote.connection import connect_with


@pytest.mark.parametrize("is_named", [False, True])
def test_a_port_that_the_server_takes_gives_way_unless_it_was_named(laptop, monkeypatch, is_named):
    port = tunnel.require_free(0)

    async def start_on_the_port(connection, token, say):
        server.bind((tunnel.LOOPBACK, port))
        server.listen()
        return jupyter.Server(port, "/", "secret")

    async def connect_once(client, name, set_up, say):
        async with await connect_with(client.access(name)) as connection:
            await set_up(connection)

    monkeypatch.setattr(tunnels, "JUPYTER_PORT", port)
    monkeypatch.setattr(tunnels, "Client", lambda: laptop.gpud.client)
    monkeypatch.setattr(jupyter, "find_or_start", start_on_the_port)
    monkeypatch.setattr(tunnel, "stay_connected", connect_once)
    with socket.socket() as server:
        named = ["--port", str(port)] * is_named
        result = CliRunner().invoke(tunnels.jupyter, ["lab", "--no-browser", *named])
    if is_named:
        assert f"Port {port} of this computer is in use" in str(result.exception)
    else:
        here = int(result.stdout.removeprefix("http://127.0.0.1:").partition("/")[0])
        assert here not in (0, port)
