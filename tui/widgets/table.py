"""Draws a `TableModel`. Textual's DataTable would render every cell again on each change."""

from typing import Any, ClassVar

from textual.binding import BindingType
from textual.content import Content
from textual.events import Click
from textual.message import Message
from textual.widgets import Input

from gpud.util.wording import printable, shortened
from tui import styles
from tui.table_model import GAP, Cell, TableModel
from tui.widgets.lines import Lines

LONGEST_QUERY = 200
_MARKS_WIDTH = 2  # One column holds the cursor, and one the row's mark.


class Table(Lines):
    pinned = 1

    class Moved(Message):
        """The cursor was moved to another row."""

    def __init__(self, model: TableModel[Any]) -> None:
        super().__init__()
        self.model = model
        self.is_stale = False
        self._revealed: object = None

    def lay_out(self, width: int) -> int:
        model, top = self.model, self.scroll_offset.y
        model.fit(width - _MARKS_WIDTH, range(top, top + self.app.size.height))
        if self._revealed != (model, model.cursor):
            self.call_after_refresh(self._reveal_cursor)
        return self.pinned + len(model.rows)

    def line(self, index: int) -> Content:
        model = self.model
        if index < self.pinned:
            headings = [(model.heading(column), "bold") for column in model.widths]
            return Content(" " * _MARKS_WIDTH) + self._join(headings)
        if (place := index - self.pinned) >= len(model.rows):
            return Content()
        row = model.rows[place]
        cells = [column.styled(row) for column in model.widths]
        if self.is_stale or model.is_dim(row):
            cells = [(text, styles.DIM) for text, _ in cells]
        is_selected = place == model.cursor
        line = Content.assemble(">" if is_selected else " ", model.mark(row), self._join(cells))
        if is_selected:
            return line.truncate(self.size.width, pad=True).stylize_before(styles.SELECTED)
        return line

    def action_move(self, lines: int) -> None:
        self.model.move_to(self.model.cursor + lines)
        self._reveal_cursor()
        self.repaint()
        self.post_message(self.Moved())

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.redraw()  # A wider number may have scrolled into view.

    def on_click(self, click: Click) -> None:
        offset = click.get_content_offset(self)
        if offset and 0 <= (row := self.index_at(offset.y) - self.pinned) < len(self.model.rows):
            self.action_move(row - self.model.cursor)

    def on_resize(self) -> None:
        self.call_after_refresh(self._reveal_cursor)

    def _reveal_cursor(self) -> None:
        cursor = self.model.cursor
        self._revealed = self.model, cursor
        lowest = cursor - (self.size.height - self.pinned - 1)
        self.scroll_to(y=min(max(self.scroll_y, lowest), cursor), animate=False, immediate=True)

    def _join(self, cells: list[Cell]) -> Content:
        parts: list[str | Cell] = []
        for (text, style), (column, width) in zip(cells, self.model.widths.items(), strict=True):
            padded = text.rjust(width) if column.is_number else shortened(text, width).ljust(width)
            parts += [(printable(padded), style), " " * GAP]
        return Content.assemble(*parts)


class FilterInput(Input):
    """A text field that filters a table. The up and down keys still move its cursor."""

    BINDINGS: ClassVar[list[BindingType]] = [("up", "step(-1)", ""), ("down", "step(1)", "")]

    def __init__(self, table: Table, hint: str) -> None:
        super().__init__(
            placeholder=hint, compact=True, select_on_focus=False, max_length=LONGEST_QUERY
        )
        self.cursor_blink = False
        self._table = table

    def action_step(self, lines: int) -> None:
        self._table.action_move(lines)
