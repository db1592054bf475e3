"""The pane with the selected row's details. If the row has a log, only the log scrolls."""

from collections.abc import Sequence

from textual.content import Content

from tui.job_log import JobLog, Row
from tui.widgets.lines import Pane

MIN_LOG_ROWS = 3


class Details(Pane):
    """Follows the end of the log, except while the user has scrolled back."""

    _job_log: JobLog | None = None
    _rows: Sequence[Row] = ()
    _is_following = True

    def follow(self, log: JobLog | None) -> None:
        if log is not self._job_log:
            self._job_log, self._rows, self._is_following = log, (), True

    def lay_out(self, width: int) -> int:
        count = super().lay_out(width)
        if self._job_log and self._is_following:
            self._rows = self._job_log.rows(width)
        room = max(1, self.size.height - MIN_LOG_ROWS)
        self.pinned = min(count, room) if self._rows else 0
        return self.pinned + len(self._rows) if self._rows else count

    def redraw(self) -> None:
        super().redraw()
        if self._rows and self._is_following:
            self.scroll_to(y=self.max_scroll_y, animate=False, immediate=True, force=True)

    def line(self, index: int) -> Content:
        if self._rows and index >= self.pinned:
            return self._rows[index - self.pinned].content()
        return super().line(index)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._is_following = not self._rows or new_value >= self.max_scroll_y
