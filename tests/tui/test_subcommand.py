from tests.tui.fakes import FakeClient, busy, stopped
from tests.tui.viewer import opened


async def test_no_key_wakes_a_stopped_machine_without_a_question(terminal):
    async with opened(FakeClient(stopped("lab"))) as viewer:
        await viewer.press("x", "J", "y", "h")
        assert len(viewer.app.screen_stack) == 1
    assert "$ gpud" not in terminal()


async def test_a_terminal_that_cannot_be_handed_over_names_the_command():
    async with opened(FakeClient(busy("lab"))) as viewer:
        await viewer.press("x")
        await viewer.sees("In another, run: gpud ssh lab")
