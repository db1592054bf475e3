"""The real commands and the daemon's real server, joined in this process, on the lab's cloud."""

import asyncio
import json
import sys
from unittest.mock import Mock

from click.testing import CliRunner

from gpud import __version__, transport
from gpud.cli import main
from gpud.daemon.server import LONGEST_REQUEST_BYTES


def request(method, params):
    return {"version": __version__, "method": method, "params": params}


class Wire:
    def __init__(self, lab, monkeypatch):
        self._lab = lab
        self.reconnect()
        monkeypatch.setenv("GPUD_HOME", str(lab.home.folder))
        monkeypatch.setattr(
            transport.Transport, "_connect", lambda _: Mock(["close", "settimeout", "shutdown"])
        )
        monkeypatch.setattr(
            transport, "_ask", lambda _, *asked: self.replies(json.dumps(request(*asked)).encode())
        )
        # The real entry point, for how it shows an error, without its way of leaving quickly.
        monkeypatch.setattr(main, "gc", Mock())
        self._monkeypatch = monkeypatch

    def reconnect(self):
        self._server = self._lab.daemon.server()

    def replies(self, line):
        loop, sent = self._lab.loop, asyncio.Queue()
        reader = asyncio.StreamReader(LONGEST_REQUEST_BYTES, loop)
        reader.feed_data(line + b"\n")
        serving = loop.create_task(self._server.serve(reader, _Writer(sent)))
        try:
            while reply := self._lab.run(sent.get()):
                yield json.loads(reply)
        finally:
            reader.feed_eof()
            if not loop.is_closed():
                self._lab.run(serving)

    def ask(self, line):
        """The first reply."""
        return next(self.replies(line))

    def command(self, *arguments):
        """Its exit status, and all that a terminal would get."""
        self._monkeypatch.setattr("sys.argv", ["gpud", *arguments])
        with CliRunner().isolation(color=True) as (*_, both):
            try:
                main.main()
            except SystemExit as ending:
                sys.stdout.flush()
                return ending.code, both.getvalue().decode()


class _Writer:
    def __init__(self, sent):
        self.write = sent.put_nowait

    async def drain(self):
        pass

    def close(self):
        self.write(None)
