"""Catches the signals that interrupt a group, and wakes its node when anything happens."""

from __future__ import annotations

import selectors
import signal
import socket
from contextlib import ExitStack
from typing import Iterable

from gpud.vm.jobs.nodes.link import Link
from gpud.vm.jobs.nodes.local_processes import SIGNALS

TICK_S = 0.25


class Wakeups:
    def __init__(self, cleanup: ExitStack) -> None:
        self.signals: frozenset[int] = frozenset()
        self._reader, writer = map(cleanup.enter_context, socket.socketpair())
        writer.setblocking(False)
        cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
        # A child's end wakes the node at once, so that failures are told in the right order.
        for number in (*SIGNALS, signal.SIGCHLD):
            cleanup.callback(signal.signal, number, signal.signal(number, self._note))

    def _note(self, number: int, _: object) -> None:
        if number in SIGNALS:
            self.signals |= {number}

    def wait(self, sources: Iterable[Link | socket.socket] = ()) -> None:
        with selectors.DefaultSelector() as selector:
            for source in (self._reader, *sources):
                if source.fileno() >= 0:
                    selector.register(source, selectors.EVENT_READ)
            if any(key.fileobj is self._reader for key, _ in selector.select(TICK_S)):
                self._reader.recv(4096)
