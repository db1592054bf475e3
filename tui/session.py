"""The state that views and dialogs share: the client, the fleet and the pending requests."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from textual.app import App
from textual.message import Message
from textual.screen import Screen

from gpud.api import EventView
from gpud.client import Client
from gpud.errors import GpudError
from tui.background import in_background
from tui.feed import Feed
from tui.fleet import REQUEST_DONE, Fleet


class Redraw(Message):
    """Asks the app to draw its screens again. Several in a row are merged into one."""

    def can_replace(self, message: Message) -> bool:
        return isinstance(message, Redraw)


@dataclass
class ShowView(Message):
    """Asks the app to switch to a view, and to select `machine` in it once that exists."""

    view: str
    machine: str | None = None


class Session:
    def __init__(self, app: App[None], client: Client, fleet: Fleet) -> None:
        self.app = app
        self.client = client
        self.fleet = fleet
        self.feed = Feed(client, fleet, self.redraw)
        self.pending: list[str] = []
        # These are the TUI's own, and appear in the Events view.
        self.messages: list[EventView] = []
        self.unread: list[EventView] = []

    def redraw(self) -> None:
        """Schedules a redraw. It may be called from any thread."""
        self.app.post_message(Redraw())

    def open(self, dialog: Callable[..., Screen[Any]], *arguments: object) -> object:
        return self.app.push_screen(dialog(self, *arguments))

    def send(self, what: str, call: Callable[[], object], then_show: str | None = None) -> None:
        """Sends a confirmed change in the background. It is in `pending` until it is answered."""

        async def send() -> None:
            try:
                await in_background(call)
            except (GpudError, OSError) as error:
                self.notify(f"Could not {what}: {error}")
            self.pending.remove(what)
            self.fleet.event_counts[REQUEST_DONE] += 1
            self.redraw()

        self.pending.append(what)
        self.app.run_worker(send())
        if then_show:
            self.app.post_message(ShowView(then_show))
        self.redraw()

    def notify(self, message: str, kind: str = "error") -> None:
        number, now = -1 - len(self.messages), self.fleet.clock()
        event = EventView(id=number, at=now, machine=None, kind=kind, message=message)
        self.messages.append(event)
        self.unread.insert(0, event)
