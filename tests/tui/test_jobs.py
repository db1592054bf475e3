from gpud.errors import GpudError
from tests.cli.job_views import ended, job, pool, queued
from tests.tui.fakes import FakeClient, event
from tests.tui.viewer import SMALL, opened


def running(*jobs):
    client = FakeClient()
    client.job_list = list(jobs)
    return client


def change(client, *jobs):
    client.job_list = list(jobs)
    client.send(events=[event(1, None, "a job has changed", "job")])


def numbered(start, end):
    return "".join(f"line {at}.\n" for at in range(start, end))


async def test_the_log_is_live_and_safe_and_holds_still_while_it_is_scrolled_back():
    client = running(job())
    client.logs[1, 0] = "[/bold] a\tb\x1b]0;title\x07\r\n10%\r\x1b[K\x1b[31m90%\x1b[0m\r\x1b[2"
    async with opened(client, SMALL) as viewer:
        await viewer.press("7")
        await viewer.sees("running [/bold] a b 90% c Cancel")
        client.write_log("Jdone\n" + "語" * 50 + "end\n")
        await viewer.sees(f"a b done {'語' * 39} {'語' * 11}end")
        client.write_log(numbered(0, 5000))
        await viewer.sees("State running", "line 4999.")
        await viewer.press("enter", "g")
        await viewer.sees("State running line 4001.")
        client.write_log(numbered(5000, 7000))
        await viewer.until(client.followings[-1].updates.empty)
        await viewer.settles()
        assert "State running line 4001." in viewer.text()
        await viewer.press("G")
        await viewer.sees("line 6999.")


async def test_only_the_log_in_sight_is_followed_and_again_after_an_outage():
    client = running(job(1), job(2, machines=["a", "b"]))
    client.logs = {(1, 0): "of one", (2, 0): "first node", (2, 1): "second node"}
    async with opened(client) as viewer:
        for key, phrase in zip(
            "7vvj", ["first node", "second node", "first node", "of one"], strict=True
        ):
            await viewer.press(key)
            await viewer.sees(phrase)
        client.errors["follow_job"] = GpudError("Its log cannot be read.")
        await viewer.press("ctrl+r")
        await viewer.sees("Its log cannot be read. (ctrl+r tries again)")
        client.die()
        await viewer.sees("disconnected")
        client.errors.clear()
        await viewer.sees("of one")
        await viewer.press("1")
        await viewer.until(lambda: all(each.is_closed for each in client.followings))


async def test_a_cancel_asks_and_stays_with_its_job_whatever_the_list_does():
    client = running(queued(1), queued(2))
    async with opened(client, SMALL) as viewer:
        await viewer.press("7")
        await viewer.is_on("1")
        await viewer.press("c", "enter", "c")
        await viewer.sees("Cancel job 1?", "no work is lost")
        assert client.changes() == []
        change(client, job(1), job(2))
        await viewer.sees("It started 1h12m ago. Whatever it has not saved is lost.")
        await viewer.press("tab", "enter")
        await viewer.until(client.changes)
        await viewer.press("c")
        change(client, ended(1), job(2))
        await viewer.sees("Job 1 has already ended: succeeded.")
        await viewer.press("tab", "enter")
        await viewer.loses("c Cancel")
    assert client.changes() == [("cancel_job", 1)]


async def test_a_job_under_way_leads_1000_others_and_trouble_is_marked():
    missing = ended(1001, is_output_missing=True, left="Its output could not be copied.")
    client = running(job(1), *map(ended, range(2, 1001)), missing)
    client.pool_list = [*map(pool, "abcd"), pool("full", queued=9, note="the quota is used up")]
    async with opened(client) as viewer:
        await viewer.press("7")
        await viewer.sees("1,001 of 1,001", "> 1 running", "!1001 succeeded", "Also c, d")
        await viewer.sees("full: 2 of 2 up, 2 busy, 9 queued, $0.7420/h; the quota is used up")
        await viewer.press("j")
        await viewer.sees("Left Its output could not be copied.", "Log empty")
