import queue
import threading

import pytest

from gpud.errors import GpudError
from tests.support.waiting import eventually
from tests.tui.fakes import FakeClient, busy, stopped
from tests.tui.viewer import SMALL, opened


class Script:
    """A story that says what the test hands it, and keeps the answers."""

    def __init__(self):
        self.lines = queue.SimpleQueue()
        self.answers = []
        self.thread = None

    def __call__(self, say):
        self.thread = threading.current_thread()
        for line in iter(self.lines.get, None):
            if isinstance(line, Exception):
                raise line
            self.answers.append(say(line))


async def test_the_story_is_narrated_and_then_says_how_to_reach_the_demo():
    script = Script()
    client = FakeClient(busy("demo"), folder="/nowhere/a [demo]")
    async with opened(client, SMALL, script) as viewer:
        for line in [*map(str, range(20)), "$ gpud offers\n  [3] offers", "", "the last line"]:
            script.lines.put(line)
        await viewer.sees("press t to take over", "the last line")
        shown = [line[:-1].rstrip() for line in viewer.lines()[-4:-1]]
        assert shown == [" $ gpud offers", "   [3] offers", " the last line"]
        assert "GPUD_HOME" not in viewer.text()
        script.lines.put(None)
        await viewer.sees("story is over", "the last line", "GPUD_HOME='/nowhere/a [demo]' gpud")
        assert script.answers == [True] * 23
        await viewer.loses("Take over")
        await viewer.press("s")
        await viewer.sees("Stop demo?")


@pytest.mark.parametrize(
    ("machine", "keys"),
    [(busy("demo"), ["t"]), (busy("demo"), ["s", "escape"]), (stopped("demo"), ["u", "escape"])],
)
async def test_its_key_or_start_or_stop_takes_over_but_looking_around_does_not(machine, keys):
    script = Script()
    async with opened(FakeClient(machine), story=script) as viewer:
        await viewer.press("j", "enter", "escape")
        script.lines.put("before")
        await viewer.until(lambda: script.answers == [True])
        await viewer.press(*keys)
        script.lines.put("too late")
        script.lines.put(None)
        await viewer.until(lambda: not script.thread.is_alive())
        await viewer.sees("you have taken over", "GPUD_HOME=")
        assert script.answers == [True, False]
        assert "too late" not in viewer.text()


async def test_an_error_of_the_story_is_shown_in_its_panel():
    script = Script()
    script.lines.put(GpudError("No [zone] has room."))
    async with opened(FakeClient(), SMALL, script) as viewer:
        await viewer.sees("Error: No [zone] has room.", "GPUD_HOME=")
        assert "No cloud" not in viewer.text()


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
async def test_after_the_app_the_story_is_told_to_end_and_fails_quietly(caplog):
    script = Script()
    async with opened(FakeClient(), story=script) as viewer:
        await viewer.until(lambda: script.thread)
    script.lines.put("anyone there?")
    script.lines.put(GpudError("The demo is over."))
    eventually(lambda: not script.thread.is_alive())
    assert script.answers == [False]
    assert caplog.records == []
