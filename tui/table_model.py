"""A table's data: its rows, filter, order and cursor, and the columns that fit."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tui import styles
from tui.formatting import MISSING

GAP = 2
MEASURED_ROWS = 80

R = TypeVar("R")
Cell = tuple[str, str]  # A cell is its text and its style.


@dataclass(frozen=True, eq=False)
class Column(Generic[R]):
    heading: str
    cell: Callable[[R], str | Cell]
    order: Callable[[R], Any] | None = None  # The default sort key is the cell's text.
    is_number: bool = False
    width: int = 0  # With 0, the column is as wide as its widest cell.
    min_width: int = 0  # If it is set, the column may shrink to this, or grow into spare room.
    drop_order: int = 0  # On a narrow screen the highest is hidden first, and 0 never is.

    def styled(self, row: R) -> Cell:
        cell = self.cell(row)
        return (cell, styles.PLAIN) if isinstance(cell, str) else cell


class TableModel(Generic[R]):
    def __init__(
        self,
        columns: Sequence[Column[R]],
        key: Callable[[R], Hashable],
        search_text: Callable[[R], str] | None = None,  # It must return lower case.
        mark: Callable[[R], str | Cell] = lambda row: " ",
        is_dim: Callable[[R], object] = lambda row: False,
    ) -> None:
        self.columns = columns
        self.key = key
        self.mark = mark
        self.is_dim = is_dim
        self.all_rows: Sequence[R] = ()
        self.rows: Sequence[R] = ()
        self.cursor = 0
        self.query = ""
        self.sorted_by: Column[R] | None = None
        self.is_reversed = False
        self.widths: dict[Column[R], int] = {}
        self._search_text = search_text or self._cell_text
        self._ordered: Sequence[R] = ()

    @property
    def selected(self) -> R | None:
        return self.rows[self.cursor] if self.rows else None

    def fill(self, rows: Sequence[R]) -> None:
        if rows is not self.all_rows:
            self.all_rows = rows
            self._sort()

    def filter(self, query: str) -> None:
        self.query = query
        self._apply_filter()
        if query:
            self.cursor = 0

    def sort_by_next(self) -> None:
        """Sorts by the next visible column, or after the last one restores the original order."""
        turns = [None, *self.widths]
        place = turns.index(self.sorted_by) if self.sorted_by in turns else 0
        self.sorted_by, self.is_reversed = turns[(place + 1) % len(turns)], False
        self._sort()
        self.cursor = 0

    def reverse(self) -> None:
        self.is_reversed = not self.is_reversed
        self._sort()
        self.cursor = 0

    def move_to(self, place: int) -> None:
        self.cursor = max(0, min(place, len(self.rows) - 1))

    def select(self, key: Hashable) -> bool:
        place = next((at for at, row in enumerate(self.rows) if self.key(row) == key), None)
        self.move_to(self.cursor if place is None else place)
        return place is not None

    def heading(self, column: Column[R]) -> str:
        return column.heading + ("▲▼"[self.is_reversed] if column is self.sorted_by else "")

    def fit(self, room: int, visible: range) -> None:
        """Chooses the columns and their widths. Only a column with a `min_width` is cut short."""
        sample = [*self.rows[:MEASURED_ROWS]]
        sample += self.rows[max(visible.start, MEASURED_ROWS) : visible.stop]
        whole = {column: self._widest(column, sample) for column in self.columns}
        widths = {column: min(width, column.min_width or width) for column, width in whole.items()}
        for column in sorted(self.columns, key=lambda each: -each.drop_order):
            if column.drop_order and _total(widths.values()) > room:
                del widths[column]
        for column in sorted(widths, key=lambda each: each.drop_order):
            if column.min_width:
                spare = room - _total(widths.values())
                widths[column] = max(1, min(whole[column], widths[column] + spare))
        self.widths = widths

    def _widest(self, column: Column[R], sample: Sequence[R]) -> int:
        cells = () if column.width else (len(column.styled(row)[0]) for row in sample)
        return max(len(self.heading(column)), column.width, *cells)

    def _sort(self) -> None:
        ordered = self.all_rows
        if column := self.sorted_by:
            ordered = sorted(ordered, key=column.order or (lambda row: column.styled(row)[0]))
        self._ordered = ordered[::-1] if self.is_reversed else ordered
        self._apply_filter()

    def _apply_filter(self) -> None:
        selected, rows, search_text = self.selected, self._ordered, self._search_text
        for term in self.query.lower().split():
            if word := term.removeprefix("!"):
                is_wanted = word == term
                rows = [row for row in rows if (word in search_text(row)) == is_wanted]
        self.rows = rows
        if selected is None:
            self.cursor = 0
        else:
            self.select(self.key(selected))

    def _cell_text(self, row: R) -> str:
        texts = (column.styled(row)[0] for column in self.columns if not column.is_number)
        return " ".join(texts).lower()


def number(
    heading: str, value: Callable[[R], float | None], form: str = "g", drop_order: int = 0
) -> Column[R]:
    def cell(row: R) -> str:
        return MISSING if (amount := value(row)) is None else format(amount, form)

    return Column(heading, cell, lambda row: value(row) or 0, is_number=True, drop_order=drop_order)


def _total(widths: Collection[int]) -> int:
    return sum(widths) + GAP * (len(widths) - 1)
