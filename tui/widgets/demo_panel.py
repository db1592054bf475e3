"""The panel that plays the demo's story below the live view."""

import shlex
from collections.abc import Callable

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from gpud.errors import GpudError
from gpud.home import Home
from gpud.util.wording import printable
from tui import styles
from tui.actions import key_of
from tui.background import in_background
from tui.paragraph import Paragraph
from tui.widgets.lines import Pane

# The demo's script is given a function that shows a caption, or returns False after a take-over.
Story = Callable[[Callable[[str], bool]], None]


class _Transcript(Pane):
    """A pane that stays scrolled to its last line."""

    def redraw(self) -> None:
        super().redraw()
        self.call_after_refresh(self.action_jump, 1)


class DemoPanel(Vertical):
    def __init__(self, story: Story, home: Home) -> None:
        super().__init__()
        self.is_playing = True
        self._story = story
        self._home = home
        self._paragraphs: list[Paragraph] = []
        self._pane = _Transcript()
        self._hint = Static()

    def compose(self) -> ComposeResult:
        yield self._pane
        yield self._hint

    def on_mount(self) -> None:
        self.border_title = f"Demo: press {key_of('story.take_over')} to take over"
        self._hint.display = False
        self.run_worker(self._play())

    def on_unmount(self) -> None:
        self.is_playing = False

    def take_over(self) -> None:
        self._end("Demo: you have taken over")

    def _add(self, paragraphs: list[Paragraph]) -> None:
        self._paragraphs += paragraphs
        self._pane.show(self._paragraphs)

    async def _play(self) -> None:
        try:
            await in_background(lambda: self._story(self._say))
        except GpudError as error:
            self.call_later(self._add, [Paragraph(f"Error: {error}", styles.BAD)])
            self._end("Demo: the story broke off")
        else:
            self._end("Demo: the story is over, and the sandbox is yours")

    def _say(self, text: str) -> bool:
        """Shows `text`, from the story's thread. Returns whether the story should go on."""
        if text and self.is_playing:
            lines = [
                Paragraph(line, styles.COMMAND if line.startswith("$ ") else styles.PLAIN)
                for line in text.split("\n")
            ]
            self.call_later(self._add, lines)
        return self.is_playing

    def _end(self, title: str) -> None:
        if not self.is_playing:
            return
        self.is_playing = False
        self.border_title = title
        home = printable(shlex.quote(str(self._home.folder)))
        hint = "Until you quit, any command (up, ssh, why) works from another terminal:\n"
        self._hint.update(Content.assemble(hint, (f"GPUD_HOME={home} gpud status", styles.COMMAND)))
        self._hint.display = True
