"""The first node, which gathers the others, starts them together and decides the result."""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress

from gpud.vm.common.text import spell
from gpud.vm.jobs.nodes.alarms import Alarms
from gpud.vm.jobs.nodes.link import Link
from gpud.vm.jobs.nodes.mpirun import daemon_command
from gpud.vm.jobs.nodes.place import Place, log
from gpud.vm.jobs.nodes.share import Share

MOST_STRANGERS = 128
PARTING_PATIENCE_S = 10


class Leader:
    def __init__(self, place: Place, share: Share, alarms: Alarms) -> None:
        self._place = place
        self._share = share
        self._alarms = alarms
        self._links: dict[int, Link] = {}  # by rank
        self._lost: set[int] = set()
        self._failure = 0

    def run(self, patience_s: float) -> int | None:
        result = self._work() if self._gather(patience_s) else None
        for link in self._links.values():
            link.say({"result": result})
        self._share.clear()
        # The others hang up when they are clear. Hanging up first could lose them the result.
        deadline = time.monotonic() + PARTING_PATIENCE_S
        while time.monotonic() < deadline and not all(x.fault for x in self._links.values()):
            self._alarms.wait(self._links.values())
            for link in self._links.values():
                link.listen()
        for link in self._links.values():
            link.close()
        return result

    def _gather(self, patience_s: float) -> bool:
        """The door then closes, so that a node that comes back for a retry waits for that."""
        try:
            door = socket.create_server(self._place.meeting_point)
        except OSError as error:
            log(f"the nodes cannot meet: {error.strerror}")
            return False
        door.setblocking(False)
        strangers: list[Link] = []
        deadline = time.monotonic() + patience_s
        try:
            while absent := sorted(set(range(1, self._place.nodes)) - set(self._links)):
                if time.monotonic() > deadline:
                    names = ", ".join(f"node {rank}" for rank in absent)
                    log(f"{names} did not arrive within {spell(patience_s)}")
                    return False
                self._alarms.wait([door, *strangers, *self._links.values()])
                with suppress(OSError):
                    strangers.append(Link(door.accept()[0], self._place.secret, is_first=True))
                if len(strangers) > MOST_STRANGERS:
                    strangers[0].close()
                strangers = [link for link in strangers if self._is_still_unknown(link, absent)]
                self._listen()
                if self._lost or self._signals():
                    log("the job was interrupted before all its nodes had arrived")
                    return False
                for link in self._links.values():
                    link.say({"started": False})
            return True
        finally:
            door.close()
            for link in strangers:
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
        self._share.start()
        while True:
            self._listen()
            # In this order, a program that has just ended is not taken to have ended well.
            is_over = self._share.is_over()
            self._note_failure()
            signals = self._signals()
            self._share.pass_on(self._alarms.signals, signals)
            is_ending = bool(self._lost or self._failure)
            if is_ending:
                self._share.end()
            others = [link for link in self._links.values() if not link.fault]
            if is_over and self._share.is_over() and all(link.heard["over"] for link in others):
                return None if signals or self._lost else self._failure
            state = {"started": True, "signals": signals, "ending": is_ending}
            for rank, link in self._links.items():
                link.say({**state, "daemon": daemon_command(rank)})
            self._alarms.wait(others)

    def _listen(self) -> None:
        for rank, link in self._links.items():
            link.listen()
            if link.fault and rank not in self._lost:
                self._lost.add(rank)
                log(f"node {rank} {link.fault}")

    def _signals(self) -> list[int]:
        theirs = (link.heard["signals"] for link in self._links.values())
        return sorted(self._alarms.signals.union(*theirs))

    def _note_failure(self) -> None:
        failures = {rank: link.heard["failure"] for rank, link in self._links.items()}
        for rank, status in {**failures, 0: self._share.failure()}.items():
            if status and not (self._failure or self._lost or self._signals()):
                self._failure = status
                log(f"node {rank} failed with status {status}, which ends the job on every node")
                if rank:
                    job = os.environ.get("GPUD_JOB_ID", "ID")
                    log(f"`gpud logs {job} --node {rank}` shows its output")
