"""A worker node. It obeys rank 0, and gives up when that connection is lost."""

from __future__ import annotations

import socket
import time

from gpud.vm.common.text import spell
from gpud.vm.jobs.log import log
from gpud.vm.jobs.nodes.layout import Layout
from gpud.vm.jobs.nodes.link import Link
from gpud.vm.jobs.nodes.wakeups import Wakeups
from gpud.vm.jobs.nodes.workload import Workload

CONNECT_TIMEOUT_S = 2


class WorkerNode:
    def __init__(self, layout: Layout, workload: Workload, wakeups: Wakeups) -> None:
        self._layout = layout
        self._workload = workload
        self._wakeups = wakeups

    def run(self, timeout_s: float) -> int | None:
        link = self._connect(timeout_s)
        if link is None:
            return None
        result = self._work(link)
        self._workload.clear()
        link.close()
        return result

    def _connect(self, timeout_s: float) -> Link | None:
        address, deadline = self._layout.leader_address, time.monotonic() + timeout_s
        link, fault = None, ""
        while not self._wakeups.signals and time.monotonic() < deadline:
            if link is None or link.fault:
                try:
                    connection = socket.create_connection(address, CONNECT_TIMEOUT_S)
                    link = Link(connection, self._layout.secret, is_leader=False)
                except OSError as error:
                    link, fault = None, error.strerror or "no answer"
            if link:
                self._wakeups.wait([link])
                link.listen()
                if link.heard:
                    return link
                link.say(self._state())
                fault = "what answers there does not take this node"
            if link is None or link.fault:
                self._wakeups.wait()
        if link:
            link.close()
        if self._wakeups.signals:
            log("the job was interrupted before all its nodes had arrived")
        else:
            where = "{}:{}".format(*address)
            log(f"node 0 did not arrive at {where} within {spell(timeout_s)} ({fault})")
        return None

    def _work(self, link: Link) -> int | None:
        while "result" not in link.heard:
            from_leader = link.heard
            self._workload.pass_on(self._wakeups.signals, from_leader.get("signals", ()))
            if link.fault:
                log(f"node 0 {link.fault}")
                return self._end_alone()
            if from_leader.get("ending"):
                self._workload.end()
            if from_leader["started"]:
                self._workload.start(from_leader["daemon"])
            link.say(self._state())
            self._wakeups.wait([link])
            link.listen()
        result: int | None = link.heard["result"]
        return result

    def _end_alone(self) -> int | None:
        self._workload.end()
        while not self._workload.is_over():
            self._wakeups.wait()
            self._workload.pass_on(self._wakeups.signals)
        return None

    def _state(self) -> dict[str, object]:
        # `is_over` comes before `failure`, or a process that fails in between would look finished.
        return {
            "rank": self._layout.rank,
            "over": self._workload.is_over(),
            "failure": self._workload.failure(),
            "signals": sorted(self._wakeups.signals),
        }
