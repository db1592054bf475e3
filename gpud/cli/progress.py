"""Follows a machine through a long step, showing its phase and the time that has passed."""

import shutil
import sys
import threading
import time
from collections.abc import Callable

from gpud.api import MachineView
from gpud.client import Client
from gpud.errors import GpudError
from gpud.util.durations import format_duration
from gpud.util.wording import printable

_SHOWN_EVENTS = ("attempt", "refused", "disk", "sync", "alert", "log")


def follow(
    client: Client, asked: MachineView, is_pending: Callable[[MachineView], bool]
) -> MachineView | None:
    """Shows a machine's progress while `is_pending`. Returns it, or None if it was removed."""
    return follow_name(client, asked["name"], asked["last_event"], is_pending)


def follow_name(
    client: Client, name: str, after_event: int, is_pending: Callable[[MachineView], bool]
) -> MachineView | None:
    shown = set()
    with Display() as display, client.watch(name, after_event) as updates:
        for update in updates:
            for event in update["events"]:
                if event["kind"] in _SHOWN_EVENTS:
                    display.line(event["message"])
                    shown.add(event["message"])
            if not update["machines"]:
                break
            (machine,) = update["machines"]
            if not is_pending(machine):
                return machine
            if (alert := machine["alert"]) and alert not in shown:
                display.line(alert)  # The step may be stuck on this, as on an expired login.
                shown.add(alert)
            display.phase(machine["reason"])
    return None


def is_starting(machine: MachineView) -> bool:
    return machine["state"] in ("launching", "waiting", "moving")


def until_ready(client: Client, asked: MachineView) -> MachineView:
    name, machine = asked["name"], follow(client, asked, is_starting)
    if machine is None:
        raise GpudError(f"{name} was removed before it was ready.")
    if machine["failure"] or machine["state"] != "running":
        raise GpudError(machine["failure"] or f"{name} is {machine['state']}: {machine['reason']}")
    return machine


class Display:
    """Shows the current phase: as one updating line in a terminal, or else a line for each."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._phase = ""
        self._is_live = sys.stderr.isatty()
        self._is_drawn = False
        self._turn = threading.Lock()
        self._ended = threading.Event()

    def __enter__(self) -> "Display":
        if self._is_live:
            threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._phase = ""
        self._ended.set()
        self._draw()

    def line(self, text: str) -> None:
        self._draw(f"{self._stamp(text)}\n")

    def phase(self, text: str) -> None:
        is_new, self._phase = text != self._phase, text
        if self._is_live:
            self._draw()
        elif is_new and text:
            self.line(text)

    def _tick(self) -> None:
        while not self._ended.wait(0.5):
            self._draw()

    def _draw(self, lasting: str = "") -> None:
        with self._turn:
            # With no phase to draw or clear, erasing the line would erase part of a job's log.
            if self._is_live and (self._phase or self._is_drawn):
                self._is_drawn = bool(self._phase)
                width = shutil.get_terminal_size().columns - 1
                passing = self._stamp(f"{self._phase} ...")[:width] if self._phase else ""
                lasting = f"\r\x1b[K{lasting}{passing}"
            sys.stderr.write(lasting)
            sys.stderr.flush()

    def _stamp(self, text: str) -> str:
        return f"{format_duration(time.monotonic() - self._began):>6}  {printable(text)}"
