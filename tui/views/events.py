"""The Events view: the daemon's events and the TUI's own errors, newest first."""

import time
from collections.abc import Iterator

from gpud.api import EventView
from tui import styles
from tui.fetch import Fetch
from tui.fleet import ANY_EVENT
from tui.formatting import MISSING
from tui.paragraph import Block, Paragraph
from tui.session import Session
from tui.table_model import Column, TableModel
from tui.views.view import View

LATEST = 1000

_COLUMNS: list[Column[EventView]] = [
    Column("TIME", lambda e: _timestamp(e, "%b %d %H:%M"), lambda event: event["at"], width=12),
    Column("MACHINE", lambda event: event["machine"] or MISSING, min_width=12),
    Column("KIND", lambda event: (event["kind"], styles.event_style(event)), drop_order=1),
    Column("MESSAGE", lambda event: event["message"], width=500, min_width=20),
]


class EventsView(View[EventView]):
    def __init__(self, session: Session) -> None:
        super().__init__(session, TableModel(_COLUMNS, lambda event: event["id"]))
        self._events = Fetch(session, self.client.events, after=(ANY_EVENT,))
        self._merged: tuple[list[EventView] | None, int] = None, 0

    def refresh(self) -> list[Paragraph]:
        events, own = self._events(None, LATEST), self.session.messages
        if events is not self._merged[0] or len(own) != self._merged[1]:
            self._merged = events, len(own)
            is_at_the_top = self.model.cursor == 0
            self.model.fill(sorted([*(events or ()), *own], key=lambda each: each["at"])[::-1])
            if is_at_the_top:
                self.model.move_to(0)
        if events == [] and not own:
            return [Paragraph("Nothing has happened yet.")]
        return self._events.status_lines("events")

    def title(self, row: EventView) -> str:
        return f"{row['machine'] or 'gpud'}, {_timestamp(row, '%a %b %d %H:%M:%S')}"

    def details(self, row: EventView, height: int) -> Iterator[Block]:
        yield Paragraph(row["message"], styles.event_style(row))


def _timestamp(event: EventView, form: str) -> str:
    return time.strftime(form, time.localtime(event["at"]))
