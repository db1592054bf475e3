"""The guard's process: one loop over the sampler, the attached daemons and the VM's users."""

from __future__ import annotations

import fcntl
import math
import os
import select
import socket
import sys
import time
from contextlib import suppress
from typing import Any

from gpud.vm.common.host import GUARD_SOCKET, USERS_SOCKET, Host, Launch, read_launch
from gpud.vm.guard.activity.sampler import Sampler
from gpud.vm.guard.activity.sensor import Sensor
from gpud.vm.guard.config import amount
from gpud.vm.guard.controller import Controller
from gpud.vm.guard.links import Link
from gpud.vm.guard.maintenance import Maintenance
from gpud.vm.guard.stop.stopper import Question
from gpud.vm.guard.system_setup import SystemSetup

LONGEST_SILENCE_S = 5
TASKS_CHECKED_EVERY_S = 0.1
MOST_COMMANDS = 64
MOST_LINKS = 16  # Each sleep of a laptop can leave a dead link behind.


class Service:
    def __init__(self, host: Host, launch: Launch) -> None:
        self._host, self._launch = host, launch
        self._controller = Controller(host, launch, time.monotonic())
        self._maintenance = Maintenance(host, time.monotonic())
        self._system = SystemSetup(host)
        self._sensor = Sensor(host, launch)
        self._sensor.set_policy(self._controller.config.fields)
        self._sampler = Sampler(self._sensor.read)
        os.chdir(host.run())
        self._users_listener = _listen(USERS_SOCKET, 0o666)
        self._daemons_listener = _listen(GUARD_SOCKET, 0o600)
        self._links: list[Link] = []
        self._next_sample = self._next_report = 0.0
        self._job_reports: list[tuple[Link, dict[str, Any]]] = []
        self._woken, waker = os.pipe()
        self._controller.preemption.watch(lambda: os.write(waker, b"."))

    def turn(self) -> None:
        now, stopper = time.monotonic(), self._controller.stopper
        self._system.tick(self._controller.config.text("user"))
        if self._controller.advance(now) or now >= self._next_report:
            self._report(self._links)
        waiting = self._controller.job_visits, self._controller.inventory
        if any(each.wants_sample for each in waiting) and self._next_sample < math.inf:
            self._next_sample = now
        if now >= self._next_sample or stopper.wants_sample:
            self._next_sample, stopper.wants_sample = math.inf, False
            self._sampler.request()
        listeners = [self._daemons_listener, self._users_listener]
        readers: list[Any] = [self._sampler, self._woken, *listeners]
        readers += [reader for link in self._links for reader in link.readers]
        writers = [writer for link in self._links for writer in link.writers]
        timeout_s = max(min(self._next_sample, self._next_report) - now, 0)
        if self._controller.is_waiting:
            timeout_s = min(timeout_s, TASKS_CHECKED_EVERY_S)
        readable = select.select(readers, writers, [], timeout_s)[0]

        if self._woken in readable:
            os.read(self._woken, 1)
        for link in self._links:
            was_attached = link.is_attached
            link.flush()
            for message in link.receive(readable):
                self._handle(link, message)
            if link.is_attached and not was_attached:
                self._report([link])
        if self._sampler in readable:
            self._on_sample()
        for listener in listeners:
            if listener in readable:
                with suppress(OSError):
                    link = Link(listener.accept()[0], listener is self._daemons_listener)
                    self._links.append(link)
                    self._report([link])
        # The daemon acts on a job's end at once, so the last visits must be on record by then.
        while self._job_reports and not self._controller.job_visits.has_unsampled_end:
            link, report = self._job_reports.pop(0)
            link.send(report)
        self._drop_old_links()

    def _on_sample(self) -> None:
        begun_at, reading = self._sampler.take()
        now = time.monotonic()
        self._controller.observe(reading, begun_at, now)
        # This tells the fail-safe that the guard lives, and raises if it has gone.
        os.write(sys.stdout.fileno(), b".")
        self._next_sample = begun_at + self._controller.pause_s
        self._report(self._links)
        self._controller.inventory.send_listings(begun_at)
        is_attached = any(link.is_daemon and link.is_attached for link in self._links)
        self._controller.stop_if_due(is_attached, now)
        # An adopted machine's packages and partitions are left to its owner.
        if not self._launch.is_adopted:
            self._maintenance.tick(now)

    def _handle(self, link: Link, message: dict[str, Any]) -> None:
        kind, number, now = message.get("type"), message.get("id"), time.monotonic()
        if kind == "hold" and isinstance(number, int):
            self._controller.hold(message, Question(number, link.send), now)
            self._report(self._links)
        elif not link.is_daemon:
            return
        elif kind == "policy":
            self._controller.set_policy(message, now)
            self._sensor.set_policy(self._controller.config.fields)
            if (read_launch(self._host) or self._launch).gpu_count != self._launch.gpu_count:
                # The fail-safe starts a new guard, which expects the new number of GPUs.
                os._exit(0)
            self._report([link])
        elif kind == "allowance":
            self._controller.set_allowance(message, now)
            self._report([link])
        elif kind == "ask_history" and isinstance(number, int):
            minutes = self._controller.history.after(amount(message.get("after")) or 0)
            link.send({"type": "history", "id": number, "minutes": minutes})
        elif kind == "ask_job" and isinstance(number, int):
            self._job_reports.append((link, self._controller.ask_job(message, now)))
        elif kind == "ask_inventory" and isinstance(number, int):
            self._controller.inventory.ask(message, link.send, now)
        elif kind == "prepare_stop" and isinstance(number, int):
            reason = str(message.get("reason", "")) if message.get("idle") is False else None
            question = Question(number, link.send, reason, message.get("force") is True)
            self._controller.stopper.ask(question, now)
            self._report([link])
        elif kind == "call_off_stop":
            self._controller.stopper.call_off(now)
            self._report([link])
        self._next_sample = min(self._next_sample, now + self._controller.pause_s)

    def _report(self, links: list[Link]) -> None:
        if links is self._links:
            self._next_report = time.monotonic() + LONGEST_SILENCE_S
        if links and (report := self._controller.report()):
            for link in links:
                link.send(report, droppable=True)

    def _drop_old_links(self) -> None:
        alive = [link for link in self._links if not link.is_over]
        kept = [link for link in alive if link.is_daemon][-MOST_LINKS:]
        kept += [link for link in alive if not link.is_daemon][-MOST_COMMANDS:]
        for link in self._links:
            if link not in kept:
                link.close()
        self._links = kept


def _listen(name: str, mode: int) -> socket.socket:
    with suppress(FileNotFoundError):
        os.unlink(name)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(name)
    os.chmod(name, mode)
    listener.listen()
    listener.setblocking(False)
    return listener


def serve(host: Host) -> None:
    launch = read_launch(host)
    if launch is None:
        sys.exit("The guard runs only on a machine that gpud launched.")
    fcntl.flock(os.open(host.run("guard.lock"), os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_EX)
    service = Service(host, launch)
    with suppress(BrokenPipeError):
        while True:
            service.turn()
