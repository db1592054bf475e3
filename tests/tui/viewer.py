"""Opens the TUI, presses its keys, and reads what a person would see."""

import asyncio
import re
import time
from contextlib import asynccontextmanager

from textual._context import visible_screen_stack
from textual.events import Key, Paste

from tests.tui.fakes import NOW
from tui.app import GpudApp

SMALL, LARGE = (80, 24), (120, 40)
_CHARACTERS = {"slash": "/", "colon": ":", "question_mark": "?", "space": " "}
_NAMES = {character: name for name, character in _CHARACTERS.items()}


class Viewer:
    def __init__(self, app, pilot):
        self.app = app
        self.pilot = pilot

    async def press(self, *keys):
        """The pilot's own `press` waits for the process to fall idle, which is slow under load."""
        for key in keys:
            character = key if len(key) == 1 else _CHARACTERS.get(key)
            self.app.post_message(Key(_NAMES.get(key, key), character))
            await self.pilot.pause(0)
            await self.pilot.pause(0)

    def lines(self):
        # Without this, a dialog that is first drawn here would keep a blank screen behind it.
        visible_screen_stack.set(self.app._background_screens)
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    def text(self):
        """The screen as one line, so that a phrase is found wherever it wraps."""
        return " ".join(re.sub("[│╭╮╰╯─═]", " ", " ".join(self.lines())).split())

    def row(self, name):
        """The words in a machine's row of the table, after its name."""
        found = (re.match(rf"[> ][! ]{name}  (.*)", line) for line in self.lines())
        return next((" ".join(match[1].split()) for match in found if match), "")

    def cursor(self):
        return next((line[2:].split()[0] for line in self.lines() if line.startswith(">")), None)

    async def until(self, check, timeout_s=60):
        """Unlike `eventually`, this lets the event loop run."""
        deadline = time.monotonic() + timeout_s
        while not check():
            assert time.monotonic() < deadline, "\n".join(["The screen shows:", *self.lines()])
            await asyncio.sleep(0.02)

    async def sees(self, *phrases):
        await self.until(lambda: all(phrase in self.text() for phrase in phrases))

    async def loses(self, phrase):
        await self.until(lambda: phrase not in self.text())

    async def settles(self):
        """Until nothing is being read, and the screen has stopped changing."""
        shown = None
        while shown != (shown := self.lines()) or any(map(_is_reading, asyncio.all_tasks())):
            self.app.session.redraw()
            await self.pilot.pause(0.01)

    async def type(self, text):
        self.app.post_message(Paste(text))
        await self.pilot.pause(0)

    async def agrees(self):
        """From a form's field, once it can go ahead."""
        await self.until(lambda: not self.app.screen.query_one("#confirm").disabled)
        await self.press("enter", "enter")

    async def is_on(self, name):
        await self.until(lambda: self.cursor() == name)


def _is_reading(task):
    return task.get_coro().__qualname__ == "Fetch._ask"


@asynccontextmanager
async def opened(client, size=LARGE, story=None, clock=lambda: NOW, showing="● connected"):
    app = GpudApp(client, story, clock)
    async with app.run_test(size=size) as pilot:
        viewer = Viewer(app, pilot)
        await viewer.sees(showing)
        await pilot.pause(0)
        yield viewer
