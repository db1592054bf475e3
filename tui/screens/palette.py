"""The command palette, which searches the available commands and returns the chosen one's id."""

from collections.abc import Collection

from textual.app import ComposeResult
from textual.widgets import Input

from tui import styles
from tui.actions import ACTIONS, Action
from tui.dialogs.dialog import Modal
from tui.table_model import Column, TableModel
from tui.widgets.table import FilterInput, Table

_COLUMNS: list[Column[Action]] = [
    Column("KEY", lambda action: (action.shown_as, styles.COMMAND), width=6),
    Column("COMMAND", lambda action: action.help, min_width=20),
]


class Palette(Modal[str | None]):
    def __init__(self, offered: Collection[str], subject: str | None) -> None:
        super().__init__()
        self._subject = subject
        self._actions = [each for each in ACTIONS if each.id in offered and each.keys != "colon"]
        self._model = TableModel(_COLUMNS, lambda action: action.id, _search_text)
        self._model.fill(self._actions)
        self._table = Table(self._model)
        self._table.can_focus = False
        self._filter = FilterInput(self._table, "type to narrow")

    def compose(self) -> ComposeResult:
        title = f"Commands, for {self._subject}" if self._subject else "Commands"
        with self.box(title, "↑ ↓ choose, enter runs, esc closes"):
            yield self._filter
            yield self._table

    def on_mount(self) -> None:
        self.set_focus(self._filter)

    def on_input_changed(self, changed: Input.Changed) -> None:
        """A command that begins with what was typed comes first, so that "stop" finds Stop."""
        start = changed.value.strip().lower()
        ordered = sorted(self._actions, key=lambda it: not _search_text(it).startswith(start))
        self._model.fill(ordered)
        self._model.filter(changed.value)
        self._table.redraw()

    def on_input_submitted(self) -> None:
        if self.is_active and (action := self._model.selected):
            self.dismiss(action.id)


def _search_text(action: Action) -> str:
    return f"{action.id.partition('.')[2]} {action.label} {action.help}".lower()
