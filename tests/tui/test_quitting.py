import threading
from functools import partialmethod

import pytest

from tests.tui.fakes import NOW, FakeClient, busy, idle, stopped
from tests.tui.viewer import LARGE, Viewer
from tui.app import GpudApp, run
from tui.exit_summary import exit_summary
from tui.fleet import Fleet


@pytest.fixture
def printed_after(monkeypatch, capsys):
    def printed_after(keys, client, story=None):
        async def drive(pilot):
            await Viewer(pilot.app, pilot).is_on("lab")
            await pilot.press(*keys)

        headless = partialmethod(GpudApp.run, headless=True, size=LARGE, auto_pilot=drive)
        monkeypatch.setattr(GpudApp, "run", headless)
        run(client, story)
        return capsys.readouterr().out

    return printed_after


def fleet_of(*machines):
    fleet = Fleet(lambda: NOW)
    fleet.connect({"machines": list(machines), "removed": [], "events": []}, NOW)
    return fleet


@pytest.mark.parametrize("keys", [["q"], ["ctrl+c"], ["s", "q"]])
def test_quitting_says_which_machines_keep_running(printed_after, keys):
    assert printed_after(keys, FakeClient(busy("lab"), stopped("old"))).splitlines() == [
        "Still up:",
        "  lab: running at $0.3710/h, busy",
        "Spending $0.3858/h, disks included.",
    ]


def test_quitting_waits_for_no_call_and_names_the_one_left_unanswered(printed_after):
    client = FakeClient(busy("lab"))
    answer = client.block("stop")
    printed = printed_after(["s", "tab", "enter", "j", "q"], client)
    answer.set()
    assert "had not yet answered the request to stop lab" in printed


def test_quitting_the_demo_waits_for_no_story_and_prints_nothing(printed_after):
    end = threading.Event()
    assert printed_after(["q"], FakeClient(busy("lab")), lambda say: end.wait()) == ""
    end.set()


def test_a_long_list_puts_the_dearest_first_and_still_names_all():
    cheap = [busy(f"m{number:02}") for number in range(21)]
    lines = exit_summary(fleet_of(*cheap, idle("zed", billing_per_hour=30)), [])
    assert lines[1] == "  zed: running at $30.0000/h, idle, stops in 9m5s"
    assert lines[-2] == "  and 2 more: m19, m20"


def test_without_the_daemon_nothing_is_said_as_if_it_were_known():
    fleet = fleet_of(stopped("lab"))
    fleet.disconnect("gone", NOW)
    assert exit_summary(fleet, []) == [
        "The daemon was not connected. `gpud status` shows where things stand.",
        "No machine running when last heard of.",
        "Spending $0.0148/h when last heard of, disks included.",
    ]
