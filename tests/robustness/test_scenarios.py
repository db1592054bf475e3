"""Each of the situations that have cost users of similar tools work or money has a test.

Most stand with the part that they test. Here is what those leave out.
"""

import asyncio
import re
import select
import socket
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from gpud.remote import connection
from gpud.remote.link import GuardLink, LinkError
from gpud.vm.guard.activity.rule import Sample
from tests.remote.test_link import LOGIN_KEY, REPORT, REPORT_LINE, sends
from tests.simulation.lab import HOUR, MINUTE
from tests.simulation.link import FakeLink
from tests.vm.guard.clocked import Guard
from tests.vm.guard.contained import DEFAULT

SCENARIOS = 37


def test_each_scenario_has_a_test_that_bears_its_number():
    sources = (path.read_text() for path in Path(__file__).parents[1].rglob("test_*.py"))
    named = re.findall(r"(?m)^(?:async )?def test_scenario_([0-9]+)_", "\n".join(sources))
    assert set(map(int, named)) == set(range(1, SCENARIOS + 1))


def test_scenario_3_an_unknown_machine_has_one_alert_and_keeps_its_longest_run(vm, told):
    guard = Guard(vm)
    guard.set_policy(replace(DEFAULT, longest_run_s=HOUR))
    unknown = Sample(programs=("train.py",), doubt="Driver/library version mismatch")
    report = guard.run(50 * MINUTE, unknown)
    assert (report.activity, "mismatch" in report.reason) == ("unknown", True)
    assert ["mismatch" in text for text in told] == [True]
    assert "longest run" in guard.assert_stops_after(10 * MINUTE, unknown)


def test_scenario_4_a_dead_guard_is_shown_as_unprotected(lab, wire, monkeypatch):
    assert lab.up()["guarded"]
    monkeypatch.setattr(
        FakeLink, "_news", lambda _: LinkError("no_guard", "it ended with status 1")
    )
    lab.wait(MINUTE)
    assert "unprotected" in wire.command("status")[1]
    assert not lab.view()["guarded"]


async def test_scenario_24_a_host_that_is_silent_from_the_start_holds_up_no_other(
    attach, monkeypatch
):
    healthy, news = await attach(sends(REPORT_LINE))
    healthy.close()
    silent_news, turns = asyncio.Queue(), asyncio.Semaphore(1)
    with socket.create_server(("127.0.0.1", 0)) as silent, ExitStack() as stack:
        target = replace(healthy.target, port=silent.getsockname()[1])
        for each, queue in ((target, silent_news), (healthy.target, news)):
            stack.callback(GuardLink(each, queue.put_nowait, key=LOGIN_KEY, handshakes=turns).close)
        assert (await news.get(), silent_news.empty()) == (REPORT, True)

        monkeypatch.setattr(connection, "CONNECT_TIMEOUT_S", 0.05)
        stack.callback(
            GuardLink(target, silent_news.put_nowait, key=LOGIN_KEY, handshakes=turns).close
        )
        assert await silent_news.get() == LinkError("unreachable", "no answer in time")


def test_scenario_27_the_command_reaches_the_daemon_without_the_proxy(gpud):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        gpud.environment |= dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], url)
        assert gpud.json("status") == []
        assert select.select([proxy], [], [], 0)[0] == []


def test_scenario_28_a_machine_that_is_held_for_repair_is_diagnosed_and_not_stopped(lab):
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vms)
    lab.cloud.vm.has_gpu = False
    lab.wait(2 * MINUTE)
    lab.cloud.work(lab.cloud.vm)  # as which a guard reports a hold
    lab.wait(HOUR)
    assert "version mismatch" in lab.view()["failure"]
    assert (lab.cloud.vm.state, lab.messages("ready")) == ("running", [])
