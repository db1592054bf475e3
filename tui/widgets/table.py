"""Draws a listing. Textual's DataTable would keep every row, and render each cell on a change."""

from typing import Any

from textual.content import Content
from textual.events import Click
from textual.message import Message

from gpud.util.wording import printable, shortened
from tui import tones
from tui.listing import GAP, Cell, Listing
from tui.widgets.lines import Lines

_MARKS_WIDTH = 2  # the cursor, and the mark of an alert


class Table(Lines):
    pinned = 1

    class Moved(Message):
        """The cursor was moved to another row."""

    def __init__(self, listing: Listing[Any]) -> None:
        super().__init__()
        self.listing = listing
        self.is_stale = False
        self._revealed: object = None

    def lay_out(self, width: int) -> int:
        listing, top = self.listing, self.scroll_offset.y
        listing.fit(width - _MARKS_WIDTH, range(top, top + self.app.size.height))
        if self._revealed != (listing, listing.cursor):
            self.call_after_refresh(self._reveal_cursor)
        return self.pinned + len(listing.rows)

    def line(self, index: int) -> Content:
        listing = self.listing
        if index < self.pinned:
            headings = [(listing.heading(column), "bold") for column in listing.widths]
            return Content(" " * _MARKS_WIDTH) + self._join(headings)
        if (place := index - self.pinned) >= len(listing.rows):
            return Content()
        row = listing.rows[place]
        cells = [column.styled(row) for column in listing.widths]
        if self.is_stale or listing.is_dim(row):
            cells = [(text, tones.QUIET) for text, _ in cells]
        is_selected = place == listing.cursor
        line = Content.assemble(">" if is_selected else " ", listing.mark(row), self._join(cells))
        if is_selected:
            return line.truncate(self.size.width, pad=True).stylize_before(tones.SELECTED)
        return line

    def action_move(self, lines: int) -> None:
        self.listing.move_to(self.listing.cursor + lines)
        self._reveal_cursor()
        self.repaint()
        self.post_message(self.Moved())

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.redraw()  # a wider number may have come into sight

    def on_click(self, click: Click) -> None:
        offset = click.get_content_offset(self)
        if offset and 0 <= (row := self.index_at(offset.y) - self.pinned) < len(self.listing.rows):
            self.action_move(row - self.listing.cursor)

    def on_resize(self) -> None:
        self.call_after_refresh(self._reveal_cursor)

    def _reveal_cursor(self) -> None:
        cursor = self.listing.cursor
        self._revealed = self.listing, cursor
        lowest = cursor - (self.size.height - self.pinned - 1)
        self.scroll_to(y=min(max(self.scroll_y, lowest), cursor), animate=False, immediate=True)

    def _join(self, cells: list[Cell]) -> Content:
        parts: list[str | Cell] = []
        for (text, tone), (column, width) in zip(cells, self.listing.widths.items(), strict=True):
            padded = text.rjust(width) if column.is_number else shortened(text, width).ljust(width)
            parts += [(printable(padded), tone), " " * GAP]
        return Content.assemble(*parts)
