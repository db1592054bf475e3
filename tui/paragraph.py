"""Text that wraps to the width of the pane that shows it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from textual.content import Content

from gpud.util.wording import printable
from tui import styles

LABEL_WIDTH = 9


class Block(Protocol):
    def wrap(self, width: int) -> Sequence[Content]: ...


class Paragraph(NamedTuple):
    """Text that wraps beside its label. Control characters are made harmless when it is drawn."""

    text: str
    style: str = styles.PLAIN
    label: str = ""
    label_style: str = styles.DIM

    def wrap(self, width: int) -> Sequence[Content]:
        return _wrapped(self, width)


@lru_cache(maxsize=512)
def _wrapped(paragraph: Paragraph, width: int) -> list[Content]:
    whole = printable(paragraph.text)
    text = whole.lstrip()
    indent = len(paragraph.label) + len(whole) - len(text)
    lines = Content.styled(text, paragraph.style).wrap(max(width - indent, 1))
    margins = [printable(paragraph.label), *[""] * len(lines)]
    return [
        Content.assemble((margin.ljust(indent), paragraph.label_style), line)
        for margin, line in zip(margins, lines, strict=False)
    ]


def labelled(label: str, text: str, style: str = styles.PLAIN) -> Paragraph:
    return Paragraph(text, style, label.ljust(LABEL_WIDTH))
