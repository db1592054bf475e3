"""The base class of dialogs. A dialog keeps its subject even if the table's cursor moves."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import TypeVar

from textual import on
from textual.app import ComposeResult
from textual.containers import Grid, Horizontal, Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Label

from gpud.api import MachineView
from gpud.errors import UsageError
from gpud.util.wording import describe_work, printable
from tui import styles
from tui.actions import bindings
from tui.fleet import Machine
from tui.paragraph import Paragraph
from tui.session import Session
from tui.widgets.lines import AutoHidePane

LONGEST_FIELD = 1024
MAX_IN_ONE_COLUMN = 2

OnConfirm = Callable[[], object] | None  # None disables the confirm button.
# Maps each field's label to its initial value and placeholder.
Fields = Mapping[str, tuple[str, str]]
T = TypeVar("T")


class Modal(ModalScreen[T]):
    """A screen that shows a box over the main one."""

    BINDINGS = bindings("dialog", "app")

    def box(self, title: str, subtitle: str) -> Vertical:
        box = Vertical(classes="box")
        box.border_title, box.border_subtitle = Content(printable(title)), subtitle
        return box

    @on(Button.Pressed, "#cancel")
    def action_cancel(self) -> None:
        if self.is_active:
            self.dismiss()


class Dialog(Modal[None]):
    AUTO_FOCUS = ""

    def __init__(
        self,
        session: Session,
        verb: str,
        title: str,
        machine: Machine | None = None,
        fields: Fields | None = None,
    ) -> None:
        super().__init__()
        self.session = session
        self.client = session.client
        self._title = title
        self.machine = machine
        self.verb = verb
        self._body = AutoHidePane()
        self._cancel = Button("Cancel", id="cancel", compact=True)
        self._confirm = Button(verb, id="confirm", compact=True, disabled=True)
        self._inputs = {
            label: Input(value, hint, compact=True, max_length=LONGEST_FIELD)
            for label, (value, hint) in (fields or {}).items()
        }

    @abstractmethod
    def content(self) -> tuple[list[Paragraph], OnConfirm]:
        """Returns the text to show and what confirming does. A UsageError replaces the text."""

    @property
    def typed(self) -> dict[str, str]:
        """The text of each field that is not empty, by label."""
        return {label: text for label, it in self._inputs.items() if (text := it.value.strip())}

    def compose(self) -> ComposeResult:
        with self.box(self._title, "tab chooses, enter presses") as box:
            if self._inputs:
                box.add_class("-form")
                box.border_subtitle = f"tab: next field, enter: to {self.verb}"
                with Grid(classes="-columns" if len(self._inputs) > MAX_IN_ONE_COLUMN else ""):
                    for label, field in self._inputs.items():
                        field.cursor_blink = False
                        yield Label(label)
                        yield field
            yield self._body
            with Horizontal():
                yield self._cancel
                yield self._confirm

    def on_mount(self) -> None:
        self.set_focus(next(iter(self._inputs.values()), self._cancel))
        self.redraw()

    def redraw(self) -> OnConfirm:
        """Shows the present content, and returns what confirming it does."""
        try:
            # A newer machine may have the same name, and must not receive the change.
            if self.machine and self.machine.is_removed:
                raise UsageError(f"{self.machine.name} has been removed.")
            if not self.session.fleet.is_live:
                raise UsageError("The daemon is disconnected. Waiting for it.")
            paragraphs, on_confirm = self.content()
        except UsageError as error:
            paragraphs, on_confirm = [Paragraph(str(error), styles.BAD)], None
        self._body.show(paragraphs)
        if on_confirm is None and self._confirm.has_focus:
            self.set_focus(self._cancel)
        self._confirm.disabled = on_confirm is None
        return on_confirm

    def on_input_changed(self) -> None:
        self.redraw()

    def on_input_submitted(self) -> None:
        if self.redraw():
            self.set_focus(self._confirm)

    @on(Button.Pressed, "#confirm")
    async def confirm(self) -> None:
        if (on_confirm := self.redraw()) and self.is_active:
            self.dismiss()
            self.app.call_later(on_confirm)


def work_at_risk(view: MachineView, change: str) -> list[Paragraph]:
    work = describe_work(view)
    style = f"bold {styles.WARNING}"
    return [Paragraph(f"! {work} {change} ends its programs.", style)] if work else []
