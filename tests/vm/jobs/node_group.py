"""Nodes on loopback, each a process that calls `run_node` in a working folder of its own."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.waiting import eventually

_DRIVER = """
import importlib, json, os, signal, sys
sys.path.insert(0, sys.argv[1])
from gpud.vm.jobs.nodes.node import run_node

order = json.load(sys.stdin)
def set_limits(limits):
    for name, value in limits.items():
        module, constant = name.split(".")
        module = importlib.import_module(f"gpud.vm.jobs.nodes.{module}")
        assert hasattr(module, constant)
        setattr(module, constant, value)

set_limits(order["limits"])
# Any sooner, a node that is merely slow to start would pass for a silent one.
signal.signal(signal.SIGALRM, lambda *_: set_limits({"link.SILENT_AFTER_S": 0.3}))

def contain(words, variables):
    given = [f"{name}={value}" for name, value in variables.items()]
    given.append(f"GPUD_ROOT={os.environ['GPUD_ROOT']}")
    return ["env", "-i", *order["container"], *given, *words]

wrap = contain if order["container"] else None
results = [run_node(order["group"], order["command"], wrap) for _ in range(order["times"])]
with open("../results", "w") as file:
    json.dump(results, file)
"""


def _free_ports():
    """The first of two. They are below those that the system hands out, which could be taken."""
    while True:
        port = 10_000 + 2 * secrets.randbelow(10_000)
        try:
            with socket.create_server(("127.0.0.1", port)):
                socket.create_server(("127.0.0.1", port + 1)).close()
        except OSError:
            continue
        return port


class Node:
    def __init__(self, root, order, environment, entrance):
        self.root = root
        self.work = root / "work"
        with open(root / "log", "w") as log:
            self.process = subprocess.Popen(
                [*entrance, sys.executable, "-c", _DRIVER, Path(__file__).parents[3]],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.work,
                env={**os.environ, **environment, "GPUD_ROOT": str(root), "TMPDIR": str(root)},
            )
        with self.process.stdin:
            self.process.stdin.write(json.dumps(order).encode())

    @property
    def log(self):
        return (self.root / "log").read_text()

    def wait_for(self, name):
        eventually(lambda: (self.work / name).exists() or self.process.poll() is not None, 90)
        assert (self.work / name).exists(), self.log

    def results(self):
        assert self.process.wait(100) == 0, self.log
        return json.loads((self.root / "results").read_text())

    def processes(self):
        everything = psutil.process_iter(["environ"])
        return [
            x for x in everything if (x.info["environ"] or {}).get("GPUD_ROOT") == str(self.root)
        ]

    def lose_patience(self):
        self.process.send_signal(signal.SIGALRM)

    def vanish(self):
        """As when its VM is switched off."""
        self.process.kill()
        self.process.wait()
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


class Nodes:
    def __init__(self, folder):
        self.folder = folder
        self.port = _free_ports()
        self.environment = {}
        self.files = {}
        self.hosts = None  # by rank, an address and the command that enters that host
        self.started = []

    def start(self, rank, command, count=2, limits=None, times=1, container=None, **fields):
        hosts = self.hosts or [("127.0.0.1", [])] * count
        group = {
            "rank": rank,
            "addresses": [address for address, _ in hosts],
            "port": self.port,
            "secret": "between the nodes",
            "launcher": "none",
            "per_node": 1,
            **fields,
        }
        root = self.folder / f"vm{len(self.started)}"
        (root / "work").mkdir(parents=True)
        for name, text in self.files.items():
            (root / "work" / name).write_text(text)
        order = {
            "group": group,
            "command": ["sh", "-c", command] if isinstance(command, str) else command,
            "limits": {"wakeups.TICK_S": 0.03, **(limits or {})},
            "times": times,
            "container": container,
        }
        self.started.append(Node(root, order, self.environment, hosts[rank][1]))
        return self.started[-1]

    def start_all(self, command, count=2, **options):
        return [self.start(rank, command, count, **options) for rank in range(count)]

    def expect(self, result, nodes=None):
        """All give the result, and leave nothing running."""
        nodes = nodes or self.started
        results = [node.results() for node in nodes]
        assert results == [[result]] * len(nodes), "\n".join(
            [str(results), *(x.log for x in nodes)]
        )
        assert [process for node in nodes for process in node.processes()] == []


@contextmanager
def throwaway_nodes(folder):
    nodes = Nodes(folder)
    try:
        yield nodes
    finally:
        for node in nodes.started:
            node.vanish()
