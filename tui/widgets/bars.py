"""The tab bar and the key bar. A bar never wraps: an item that does not fit is left out."""

from collections.abc import Collection, Sequence

from textual.content import Content
from textual.events import Click

from gpud.util.wording import printable
from tui import styles
from tui.actions import ACTIONS, key_of
from tui.session import ShowView
from tui.table_model import Cell
from tui.widgets.lines import Pane

_GAP = "  "
_ALWAYS_OFFERED = ("view.palette", "app.help", "app.quit")

Part = Cell | Content


def spread(left: Sequence[Part], right: Sequence[Part], width: int) -> Content:
    """Builds a line with all of `right` at its end, and as many parts of `left` as still fit."""
    end = Content(_GAP).join(map(_content, right))
    line = Content()
    for part in map(_content, left):
        if line.cell_length + part.cell_length + end.cell_length + len(_GAP) * bool(right) > width:
            break
        line += part + _GAP
    return line.truncate(width - end.cell_length, pad=True) + end


def _content(part: Part) -> Content:
    return part if isinstance(part, Content) else Content.styled(printable(part[0]), part[1])


class Tabs(Pane, can_focus=False):
    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self.current = next(iter(names))
        self.count = ""
        self._names = names
        self._labels: dict[str, str] = {}

    def lines(self, width: int) -> list[Content]:
        for is_tight in (False, True):
            self._labels = {name: self._label(name, is_tight) for name in self._names}
            if sum(map(len, self._labels.values())) + len(self.count) <= width:
                break
        tabs = Content.assemble(
            *(
                (label, f"reverse {styles.COMMAND}" if name == self.current else styles.PLAIN)
                for name, label in self._labels.items()
            )
        )
        count = Content.styled(self.count, styles.DIM)
        return [tabs.truncate(width - count.cell_length, pad=True) + count]

    def on_click(self, click: Click) -> None:
        x = click.x - self.gutter.left
        for name, label in self._labels.items():
            if (x := x - len(label)) < 0:
                self.post_message(ShowView(name))
                return

    def _label(self, name: str, is_tight: bool) -> str:
        key = key_of(f"show.{name}")
        return f" {key} " if is_tight and name != self.current else f" {key} {name.title()} "


class KeyBar(Pane, can_focus=False):
    """Shows the keys that apply now. Those that do not fit are still in the palette."""

    offered: Collection[str] = ()

    def lines(self, width: int) -> list[Content]:
        keys = {
            action.id: Content.assemble((action.shown_as, styles.COMMAND), f" {action.label}")
            for action in ACTIONS
            if action.label and action.id in self.offered
        }
        lasting = [keys.pop(each) for each in _ALWAYS_OFFERED if each in keys]
        return [spread(list(keys.values()), lasting, width)]
