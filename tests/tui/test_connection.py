from gpud.errors import DaemonUnavailable
from tests.tui.fakes import FakeClient, busy, idle, stopped
from tests.tui.viewer import SMALL, opened


async def test_loading_takes_keys_and_then_an_empty_list_says_what_to_press():
    client = FakeClient()
    answer = client.block("watch")
    async with opened(client, SMALL, showing="Connecting to the daemon") as viewer:
        assert "No machines" not in viewer.text()
        assert "Spending" not in viewer.text()
        await viewer.press("s", "u", "enter", "question_mark")
        await viewer.sees("Help Machines")
        await viewer.press("question_mark")
        answer.set()
        await viewer.sees("No machines yet", "2 browse the offers")
        client.send(busy("lab"), busy("next"))
        await viewer.is_on("lab")
        await viewer.press("j")
        await viewer.is_on("next")
        client.send(removed=["lab", "next"])
        await viewer.sees("No machines yet")


async def test_a_dead_daemon_is_reported_and_the_view_catches_up_when_it_returns():
    client = FakeClient(busy("gone"), idle("lab"))
    async with opened(client) as viewer:
        await viewer.press("j")
        client.die()
        await viewer.sees("disconnected", "The daemon went away.", "Was spending $0.7420/h")
        assert "0.3512 – – idle" in viewer.row("lab")
        await viewer.press("s")
        assert len(viewer.app.screen_stack) == 1

        client.machines = {"lab": stopped("lab"), "new": busy("new")}
        client.errors.clear()
        await viewer.sees("● connected", "Spending $0.3858/h")
        await viewer.until(lambda: viewer.row("lab").startswith("stopped"))
        assert viewer.row("gone") == ""
        await viewer.is_on("lab")


async def test_a_daemon_that_cannot_start_says_why_and_a_key_tries_again(monkeypatch):
    monkeypatch.setattr("tui.feed.FIRST_RETRY_S", 3600)
    client = FakeClient(busy("lab"))
    client.errors["watch"] = DaemonUnavailable("The daemon could not start: [Errno 28] No space")
    async with opened(client, showing="could not start: [Errno 28] No space") as viewer:
        assert "No machines" not in viewer.text()
        client.errors.clear()
        await viewer.press("ctrl+r")
        await viewer.is_on("lab")


async def test_closing_hangs_up():
    client = FakeClient()
    async with opened(client):
        pass
    assert [watch.is_closed for watch in client.watches] == [True]
