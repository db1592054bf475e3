"""Any node but the first, whose word it follows for as long as it hears it."""

from __future__ import annotations

import socket
import time

from gpud.vm.common.text import spell
from gpud.vm.jobs.nodes.alarms import Alarms
from gpud.vm.jobs.nodes.link import Link
from gpud.vm.jobs.nodes.place import Place, log
from gpud.vm.jobs.nodes.share import Share

CONNECT_PATIENCE_S = 2


class Worker:
    def __init__(self, place: Place, share: Share, alarms: Alarms) -> None:
        self._place = place
        self._share = share
        self._alarms = alarms

    def run(self, patience_s: float) -> int | None:
        link = self._meet(patience_s)
        if link is None:
            return None
        result = self._work(link)
        self._share.clear()
        link.close()
        return result

    def _meet(self, patience_s: float) -> Link | None:
        deadline = time.monotonic() + patience_s
        link, fault = None, ""
        while not self._alarms.signals and time.monotonic() < deadline:
            if link is None or link.fault:
                try:
                    connection = socket.create_connection(
                        self._place.meeting_point, CONNECT_PATIENCE_S
                    )
                    link = Link(connection, self._place.secret, is_first=False)
                except OSError as error:
                    link, fault = None, error.strerror or "no answer"
            if link:
                self._alarms.wait([link])
                link.listen()
                if link.heard:
                    return link
                link.say(self._state())
                fault = "what answers there does not take this node"
            if link is None or link.fault:
                self._alarms.wait()
        if link:
            link.close()
        if self._alarms.signals:
            log("the job was interrupted before all its nodes had arrived")
        else:
            where = "{}:{}".format(*self._place.meeting_point)
            log(f"node 0 did not arrive at {where} within {spell(patience_s)} ({fault})")
        return None

    def _work(self, link: Link) -> int | None:
        while "result" not in link.heard:
            orders = link.heard
            self._share.pass_on(self._alarms.signals, orders.get("signals", ()))
            if link.fault:
                log(f"node 0 {link.fault}")
                return self._end_alone()
            if orders.get("ending"):
                self._share.end()
            if orders["started"]:
                self._share.start(orders["daemon"])
            link.say(self._state())
            self._alarms.wait([link])
            link.listen()
        result: int | None = link.heard["result"]
        return result

    def _end_alone(self) -> int | None:
        self._share.end()
        while not self._share.is_over():
            self._alarms.wait()
            self._share.pass_on(self._alarms.signals)
        return None

    def _state(self) -> dict[str, object]:
        # In this order, an end is never told without its cause.
        return {
            "rank": self._place.rank,
            "over": self._share.is_over(),
            "failure": self._share.failure(),
            "signals": sorted(self._alarms.signals),
        }
