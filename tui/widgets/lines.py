"""Scrolling text that repaints only the lines that changed. Markup is never interpreted."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

from textual.content import Content
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.visual import Visual

from tui.actions import bindings
from tui.paragraph import Block


class Lines(ScrollView, can_focus=True, inherit_bindings=False):
    """Builds only the visible lines. Subclasses implement `lay_out` and `line`."""

    BINDINGS = bindings("list")
    ALLOW_SELECT = False
    pinned = 0  # This many lines at the top do not scroll.

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._count = 0
        self._painted: dict[int, Content] = {}

    @abstractmethod
    def lay_out(self, width: int) -> int:
        """Prepares the lines for this width, and returns how many there are."""

    @abstractmethod
    def line(self, index: int) -> Content: ...

    def redraw(self) -> None:
        width = self.scrollable_content_region.width or self.app.size.width
        self._count = self.lay_out(width)
        self.virtual_size = Size(0, self._count)
        self.repaint()

    def repaint(self) -> None:
        for y in range(self.size.height):
            if y in self._painted and not self._painted[y].is_same(self._line_at(y)):
                del self._painted[y]  # The line need not be compared again until it is repainted.
                self.refresh(Region(0, y, self.size.width, 1))

    def render_line(self, y: int) -> Strip:
        line = self._painted[y] = self._line_at(y)
        width = self.size.width
        fitted = line.truncate(width, pad=True)
        return Visual.to_strips(self, fitted, width, 1, self.visual_style, pad=True)[0]

    def on_resize(self) -> None:
        self.redraw()

    def action_move(self, lines: int) -> None:
        self.scroll_to(y=self.scroll_y + lines, animate=False)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * (self.size.height - self.pinned))

    def action_jump(self, direction: int) -> None:
        self.action_move(direction * self._count)

    def index_at(self, y: int) -> int:
        return y if y < self.pinned else y + self.scroll_offset.y

    def _line_at(self, y: int) -> Content:
        index = self.index_at(y)
        return self.line(index) if index < self._count else Content()


class Pane(Lines):
    """Shows paragraphs and charts, wrapped to its width."""

    _blocks: Sequence[Block] = ()
    _lines: Sequence[Content] = ()

    def show(self, blocks: Iterable[Block]) -> None:
        self._blocks = list(blocks)
        self.redraw()

    def lines(self, width: int) -> list[Content]:
        return [line for block in self._blocks for line in block.wrap(width)]

    def lay_out(self, width: int) -> int:
        self._lines = self.lines(width)
        return len(self._lines)

    def line(self, index: int) -> Content:
        return self._lines[index]


class AutoHidePane(Pane):
    """A pane that is hidden while empty, and takes the focus only if it can scroll."""

    def show(self, blocks: Iterable[Block]) -> None:
        super().show(blocks)
        self.display = bool(self._blocks)

    def allow_focus(self) -> bool:
        return self.max_scroll_y > 0
