"""Today's daemon on a home that an earlier version left, asked only through its socket methods."""

import asyncio
import itertools
import json
import sqlite3
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from unittest.mock import Mock

import msgspec

from gpud import __version__
from gpud.clouds.interface import LaunchSpec, Resource
from tests.simulation.cloud import Vm
from tests.simulation.lab import Lab

RELEASED = Path(__file__).parent / "released"


@lru_cache(maxsize=1)
def _server_of(daemon):
    return daemon.server()


def call(lab, method, **params):
    async def exchange():
        reader, writer = asyncio.StreamReader(), Mock(drain=lambda: asyncio.sleep(0))
        request = {"version": __version__, "method": method, "params": params}
        reader.feed_data(json.dumps(request).encode() + b"\n")
        await _server_of(lab.daemon).serve(reader, writer)
        return b"".join(each.args[0] for each in writer.write.call_args_list).decode()

    reply = json.loads(lab.run(exchange()))
    assert "result" in reply, reply
    return reply["result"]


class Reopened(Lab):
    """With `only`, just those machines are kept, and the fake cloud has what it then had of them.

    Without it, no cloud call returns and no VM answers, so the views show only what was stored.
    """

    def __init__(self, folder, dump, surroundings, only=None):
        self._dump, self._surroundings, self._only = dump, surroundings, only
        super().__init__(folder)

    def start_daemon(self):
        self.loop.suspend(self._surroundings["time"] - self.loop.wall())
        for place, text in self._surroundings["files"].items():
            (self.home.folder / place).parent.mkdir(parents=True, exist_ok=True)
            (self.home.folder / place).write_text(text)
        with closing(sqlite3.connect(self.home.database)) as db:
            db.executescript("PRAGMA synchronous=OFF;" + self._dump)
            if self._only:
                names = ", ".join(map(repr, self._only))
                db.executescript(
                    f"DELETE FROM machines WHERE name NOT IN ({names});"
                    "DELETE FROM jobs; DELETE FROM pools; DELETE FROM images;"
                )
        if self._only:
            self._fill_cloud(self._surroundings["cloud"])
        else:
            self.loop.run_in_executor = lambda *_: self.loop.create_future()
        super().start_daemon()

    def _fill_cloud(self, stored):
        cloud = self.cloud
        cloud.copy_s, cloud._ids = stored["copy_s"], itertools.count(10_000)
        for vm in stored["vms"]:
            spec = msgspec.convert(vm["spec"], LaunchSpec)
            if spec.tags.machine_name in self._only:
                cloud.vms.append(Vm(**vm | {"spec": spec, "policy": spec.policy}))
        for each in msgspec.convert(stored["resources"], list[Resource]):
            is_of_machine = each.tags.generation > 0  # An image may have a machine's name.
            if is_of_machine and each.tags.machine_name in self._only:
                cloud.things[each.id] = each
        cloud.contents = {id: set(files) for id, files in stored["contents"].items()}
        cloud.sizes, cloud._ready_at = dict(stored["sizes"]), dict(stored["ready_at"])
        cloud.policies = dict.fromkeys(cloud._ready_at)
