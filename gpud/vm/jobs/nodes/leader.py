"""Rank 0, which waits for the other nodes, starts them together and decides the result."""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress

from gpud.vm.common.text import spell
from gpud.vm.jobs.log import log
from gpud.vm.jobs.nodes.layout import Layout
from gpud.vm.jobs.nodes.link import Link
from gpud.vm.jobs.nodes.mpirun import daemon_command
from gpud.vm.jobs.nodes.wakeups import Wakeups
from gpud.vm.jobs.nodes.workload import Workload

MOST_UNVERIFIED = 128
CLOSE_TIMEOUT_S = 10


class Leader:
    def __init__(self, layout: Layout, workload: Workload, wakeups: Wakeups) -> None:
        self._layout = layout
        self._workload = workload
        self._wakeups = wakeups
        self._links: dict[int, Link] = {}  # The keys are ranks.
        self._lost: set[int] = set()
        self._failure = 0

    def run(self, timeout_s: float) -> int | None:
        result = self._work() if self._accept_workers(timeout_s) else None
        for link in self._links.values():
            link.say({"result": result})
        self._workload.clear()
        # The workers hang up once their programs end. Hanging up first could lose them the result.
        deadline = time.monotonic() + CLOSE_TIMEOUT_S
        while time.monotonic() < deadline and not all(x.fault for x in self._links.values()):
            self._wakeups.wait(self._links.values())
            for link in self._links.values():
                link.listen()
        for link in self._links.values():
            link.close()
        return result

    def _accept_workers(self, timeout_s: float) -> bool:
        """Waits for every node, then stops listening, so one that retries early must wait."""
        try:
            listener = socket.create_server(self._layout.leader_address)
        except OSError as error:
            log(f"the nodes cannot meet: {error.strerror}")
            return False
        listener.setblocking(False)
        unverified: list[Link] = []
        deadline = time.monotonic() + timeout_s
        try:
            while absent := sorted(set(range(1, self._layout.nodes)) - set(self._links)):
                if time.monotonic() > deadline:
                    names = ", ".join(f"node {rank}" for rank in absent)
                    log(f"{names} did not arrive within {spell(timeout_s)}")
                    return False
                self._wakeups.wait([listener, *unverified, *self._links.values()])
                with suppress(OSError):
                    connection, _ = listener.accept()
                    unverified.append(Link(connection, self._layout.secret, is_leader=True))
                if len(unverified) > MOST_UNVERIFIED:
                    unverified[0].close()
                unverified = [link for link in unverified if self._is_still_unknown(link, absent)]
                self._listen()
                if self._lost or self._signals():
                    log("the job was interrupted before all its nodes had arrived")
                    return False
                for link in self._links.values():
                    link.say({"started": False})
            return True
        finally:
            listener.close()
            for link in unverified:
                link.close()

    def _is_still_unknown(self, link: Link, absent: list[int]) -> bool:
        link.listen()
        if link.heard and not link.fault and link.heard["rank"] in absent:
            absent.remove(link.heard["rank"])
            self._links[link.heard["rank"]] = link
        elif link.heard:
            link.close()
        return not link.heard and not link.fault

    def _work(self) -> int | None:
        self._workload.start()
        while True:
            self._listen()
            # The end is read before the failure, or a program that just failed could be missed.
            is_over = self._workload.is_over()
            self._note_failure()
            signals = self._signals()
            self._workload.pass_on(self._wakeups.signals, signals)
            is_ending = bool(self._lost or self._failure)
            if is_ending:
                self._workload.end()
            others = [link for link in self._links.values() if not link.fault]
            if is_over and self._workload.is_over() and all(link.heard["over"] for link in others):
                return None if signals or self._lost else self._failure
            state = {"started": True, "signals": signals, "ending": is_ending}
            for rank, link in self._links.items():
                link.say({**state, "daemon": daemon_command(rank)})
            self._wakeups.wait(others)

    def _listen(self) -> None:
        for rank, link in self._links.items():
            link.listen()
            if link.fault and rank not in self._lost:
                self._lost.add(rank)
                log(f"node {rank} {link.fault}")

    def _signals(self) -> list[int]:
        theirs = (link.heard["signals"] for link in self._links.values())
        return sorted(self._wakeups.signals.union(*theirs))

    def _note_failure(self) -> None:
        failures = {rank: link.heard["failure"] for rank, link in self._links.items()}
        for rank, status in {**failures, 0: self._workload.failure()}.items():
            if status and not (self._failure or self._lost or self._signals()):
                self._failure = status
                log(f"node {rank} failed with status {status}, which ends the job on every node")
                if rank:
                    job = os.environ.get("GPUD_JOB_ID", "ID")
                    log(f"`gpud logs {job} --node {rank}` shows its output")
