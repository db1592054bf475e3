"""A text field that filters a table. The up and down keys still move the table's cursor."""

from typing import ClassVar

from textual.binding import BindingType
from textual.widgets import Input

from tui.widgets.table import Table

LONGEST_QUERY = 200


class FilterInput(Input):
    BINDINGS: ClassVar[list[BindingType]] = [("up", "step(-1)", ""), ("down", "step(1)", "")]

    def __init__(self, table: Table, hint: str) -> None:
        super().__init__(
            placeholder=hint, compact=True, select_on_focus=False, max_length=LONGEST_QUERY
        )
        self.cursor_blink = False
        self._table = table

    def action_step(self, lines: int) -> None:
        self._table.action_move(lines)
