"""The help screen, which lists the keys and explains the current view's marks."""

from collections.abc import Iterable, Iterator
from typing import Any

from textual.app import ComposeResult

from tui import styles
from tui.actions import ACTIONS, SCOPE_TITLES, key_of
from tui.dialogs.dialog import Modal
from tui.paragraph import Paragraph
from tui.views.view import View
from tui.widgets.lines import Pane

_GENERAL = ("view", "show", "list", "dialog", "app")


class HelpScreen(Modal[None]):
    def __init__(self, view: View[Any]) -> None:
        super().__init__()
        self._view = view

    def compose(self) -> ComposeResult:
        with self.box("Help", f"↑ ↓ scroll, {key_of('dialog.cancel')} closes"):
            yield Pane()

    def on_mount(self) -> None:
        self.query_one(Pane).show(list(self._text())[:-1])

    def _text(self) -> Iterator[Paragraph]:
        for scope in dict.fromkeys([self._view.scope or "view", *_GENERAL, *SCOPE_TITLES]):
            keys = [(each.shown_as, each.help) for each in ACTIONS if each.scope == scope]
            yield from _section(SCOPE_TITLES[scope], keys)
            if scope == "view" and self._view.legend:
                yield from _section("In this table", self._view.legend)


def _section(title: str, entries: Iterable[tuple[str, str]]) -> Iterator[Paragraph]:
    yield Paragraph(title, "bold")
    for term, meaning in entries:
        yield Paragraph(meaning, label=f"  {term:<11}", label_style=styles.COMMAND)
    yield Paragraph("")
