from contextlib import closing

import pytest
from msgspec.structs import replace

from gpud.machines.views import machine_view
from tests.simulation.lab import Lab
from tests.tui.fakes import FakeClient, busy, event, warned
from tests.tui.viewer import SMALL, opened


async def test_a_coming_stop_shows_in_every_view_and_its_key_holds_that_machine():
    client = FakeClient(busy("a"), warned("later", stops_in_s=200), warned("soon"))
    async with opened(client, SMALL) as viewer:
        for view in "41":
            await viewer.press(view)
            await viewer.sees("! soon stops in 1m20s: idle for 10m. Press h to hold it for 1h.")
        assert viewer.text().count("Press h") == 1
        await viewer.press("h", "j")
        await viewer.sees("later stops in 3m20s: idle for 10m. Press h")
        await viewer.press("h")
        await viewer.until(lambda: len(client.changes()) == 2)
    assert sorted(client.changes()) == [("hold", "later", "3600s"), ("hold", "soon", "3600s")]


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"is_being_preempted": True, "warning": "It is being taken."}, "lab: It is being taken."),
        ({"stop_kind": "budget", "stop_reason": "the money is spent"}, "raise the budget"),
    ],
)
async def test_no_hold_is_promised_where_it_would_not_help(changes, phrase):
    async with opened(FakeClient(warned("lab", **changes)), showing=phrase) as viewer:
        assert "Press h" not in viewer.text()


async def test_a_hold_adds_to_the_one_in_force():
    client = FakeClient(busy("lab", hold_s=7200))
    async with opened(client) as viewer:
        await viewer.press("h")
        await viewer.until(client.changes)
    assert client.changes() == [("hold", "lab", "10800s")]


async def test_the_header_marks_a_budget_nearly_spent_and_a_lapsed_login():
    client = FakeClient(busy("lab"))
    gcp = {"name": "gcp", "account": None, "problem": "Log in to [gcp].", "prices_age_s": None}
    client.summary["clouds"].append(gcp)
    client.summary["budgets"] = [{"period": "day", "limit": 20}, {"period": "month", "limit": 200}]
    client.summary |= {"today": 3.2, "month": 170, "saved": 88.1}
    async with opened(client, SMALL) as viewer:
        await viewer.sees(
            "✓ aws ✗ gcp prices 4m old",
            "Today $3.20 of $20 ! Month $170.00 of $200 Saved $88.10",
            "Log in to [gcp].",
        )


async def test_the_daemon_s_notices_show_in_every_view_for_as_long_as_they_stand():
    client = FakeClient(busy("lab"))
    client.notice_list = ["state.db was [damaged]."]
    async with opened(client, SMALL, showing="! state.db was [damaged].") as viewer:
        await viewer.press("4")
        await viewer.sees("! state.db was [damaged].")
        client.notice_list = ["This computer only watches."]
        client.send(events=[event(1, None, "Another has taken over.", kind="alert")])
        await viewer.sees("! This computer only watches.")
        assert "damaged" not in viewer.text()


def test_the_daemon_tells_which_budget_and_which_kind_of_stop(tmp_path):
    with closing(Lab(tmp_path)) as lab:
        lab.configure("[budget]\nday = 50\nmonth = 200")
        lab.up("lab")
        budgets = lab.run(lab.daemon.costs.overview({}))["budgets"]
        assert {each["period"]: each["limit"] for each in budgets} == {"day": 50, "month": 200}

        handle = lab.daemon.reconciler.named("lab")
        report = handle.observed.report

        def told(**changes):
            handle.observed.report = replace(report, **changes)
            view = machine_view(handle)
            return view["stop_kind"], view["is_being_preempted"]

        assert told(stops_in_s=60, stop_kind="budget") == ("budget", False)
        assert told(stops_in_s=None, is_preempted=True) == (None, True)
