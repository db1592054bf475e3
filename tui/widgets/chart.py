"""Bar charts in text, as wide as the pane that shows them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual.content import Content

from tui import styles
from tui.paragraph import LABEL_WIDTH

_EIGHTHS = " ▁▂▃▄▅▆▇█"


class Bar(NamedTuple):
    share: float  # This is the fraction of the chart's height that the bar fills.
    style: str = styles.PLAIN
    mark: str = ""  # If it is set, this character is drawn instead of the bar.


class Chart(NamedTuple):
    bars: Callable[[int], Sequence[Bar]]  # It is given the most bars that fit, at one column each.
    labels: Sequence[str]  # There is one label for each line, from the top.
    # These are written under the left end, the middle and the right end.
    axis: tuple[str, str, str]

    def wrap(self, width: int) -> list[Content]:
        bars, height = self.bars(max(1, width - LABEL_WIDTH)), len(self.labels)
        lines = [
            Content.assemble(
                (label.ljust(LABEL_WIDTH), styles.DIM),
                *((_piece(bar, height - 1 - row, height), bar.style) for bar in bars),
            ).simplify()
            for row, label in enumerate(self.labels)
        ]
        start, middle, end = self.axis
        room = len(bars) - len(start) - len(end)
        axis = start + (middle if len(middle) + 2 <= room else " ").center(room) + end
        return [*lines, Content.styled(" " * LABEL_WIDTH + axis, styles.DIM)]


def _piece(bar: Bar, level: int, height: int) -> str:
    if bar.mark:
        return " " if level else bar.mark
    eighths = max(1, math.ceil(bar.share * height * 8)) - level * 8
    return _EIGHTHS[max(0, min(eighths, 8))]
