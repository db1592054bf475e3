"""What the daemon does by itself: scheduled starts, set-ups, pulls and repeated launches."""

import asyncio

import pytest

from gpud.clouds.errors import OutcomeUnknown, Throttled
from gpud.errors import GpudError
from gpud.machines.steps import sync
from gpud.policy.transfers import from_folder
from gpud.sync.model import Report
from tests.simulation.lab import HOUR, MINUTE


@pytest.fixture
def pulls(monkeypatch):
    """When each transfer began. It takes five minutes."""
    began = []

    async def transfer(handle, pairs, problems):
        began.append(handle.services.clock())
        await asyncio.sleep(5 * MINUTE)
        return []

    monkeypatch.setattr(sync, "_transfer", transfer)
    return began


def test_a_stop_asked_for_before_the_guard_answers_outlasts_a_long_pull(lab, pulls):
    lab.up(keys={"pull": "results -> /results"})
    lab.cloud.work(lab.cloud.vm)
    lab.restart_daemon()
    lab.ask("stop")
    lab.wait_for("stopped")
    assert len(pulls) == 1


def test_a_link_that_a_later_checkout_brings_is_not_followed(lab, tmp_path, monkeypatch):
    sources, project = [], tmp_path.resolve() / "cloned"

    async def run_sync(login, source, destination, options):
        sources.append(source)
        return Report()

    monkeypatch.setattr(sync, "run_sync", run_sync)
    (project / ".git").mkdir(parents=True)
    (project / "data").symlink_to(project.parent / "big")
    keys = from_folder({"push": "code; data"}, str(project))
    (project / "code").symlink_to(project.parent / "secrets")
    lab.up(keys=keys)
    assert sources == [str(project.parent / "big")]
    assert f"{project}/code is now a link" in lab.messages("alert")[0]


def test_a_pull_that_hangs_is_named_with_the_way_round_it(lab, monkeypatch):
    monkeypatch.setattr(sync, "_transfer", lambda *_: asyncio.sleep(HOUR))
    lab.up(keys={"pull": "results -> /results"})
    lab.ask("stop")
    lab.wait(11 * MINUTE)
    assert "gpud set lab --pull off" in lab.view()["alert"]
    lab.run(lab.daemon.policies.set_policy({}, "lab", {"pull": "off"}))
    lab.wait_for("stopped", within_s=MINUTE)


def test_a_pull_that_breaks_blocks_a_removal_but_not_a_stop(lab, monkeypatch):
    async def transfer(handle, pairs, problems):
        raise OSError("Too many open files")

    monkeypatch.setattr(sync, "_transfer", transfer)
    lab.up(keys={"pull": "results -> /results"})
    lab.ask("stop")
    lab.wait_for("stopped", within_s=5 * MINUTE)
    assert "Too many open files" in lab.messages("alert")[0]
    with pytest.raises(GpudError, match="--pull off"):
        lab.ask("remove")


def test_a_machine_whose_results_cannot_be_reached_is_removed_only_once_they_are_given_up(lab):
    lab.up(keys={"pull": "results -> /results"})
    lab.cloud.vm.is_reachable = False
    lab.wait(MINUTE)
    with pytest.raises(GpudError, match="cannot be reached"):
        lab.ask("remove")
    lab.run(lab.daemon.policies.set_policy({}, "lab", {"pull": "off"}))
    lab.ask("remove")
    lab.wait_for("removed")


def test_a_start_time_that_had_passed_when_the_settings_gained_it_starts_nothing(lab):
    lab.configure("[policies.office]\nidle = '1h'")
    lab.up(policy="office")  # at 08:00
    lab.ask("stop")
    lab.wait(20 * MINUTE)
    lab.configure("[policies.office]\nidle = '1h'\nstart_at = '08:10'")
    lab.wait(10 * MINUTE)
    assert lab.cloud.vm.boots == 1


def test_a_stop_overrules_a_start_time_that_has_not_been_dealt_with(lab):
    lab.up(keys={"start_at": "08:10"})
    lab.cloud.failing["instances"] = Throttled("slow down")
    lab.restart_daemon(after_s=15 * MINUTE)
    lab.ask("stop")
    lab.wait(2 * MINUTE)
    lab.cloud.failing.clear()
    lab.wait(10 * MINUTE)
    assert (lab.state(), lab.cloud.vm.boots) == ("stopped", 1)


@pytest.mark.parametrize(("is_in_use", "state"), [(True, "running"), (False, "stopped")])
def test_a_failed_set_up_stops_only_a_machine_that_nobody_works_on(lab, is_in_use, state):
    lab.configure('[recipes.torch]\npip = ["torch"]')
    lab.cloud.setup = "running"
    lab.ask_up(recipe="torch")
    lab.wait(2 * MINUTE)
    if is_in_use:
        lab.ask("access")
    lab.cloud.work(lab.cloud.vm)
    lab.cloud.setup = "failed"
    lab.restart_daemon(after_s=HOUR)
    lab.wait(5 * MINUTE)
    assert lab.state() == state


def test_a_launch_in_doubt_is_not_repeated_above_a_cap_that_was_set_since(lab):
    lab.cloud.failing["launch"] = OutcomeUnknown("timed out")
    lab.ask_up()
    lab.wait(5)
    lab.ask_up(filters={"max_price": 0.50})
    lab.wait(1)
    lab.cloud.failing.clear()
    lab.wait(10 * MINUTE)
    assert lab.cloud.vms == []


def test_a_launch_that_is_stopped_while_in_doubt_says_so(lab):
    lab.cloud.failing["launch"] = OutcomeUnknown("timed out")
    lab.ask_up()
    lab.wait(5)
    lab.ask("stop")
    assert lab.wait_for("failed")["reason"] == "The launch was called off."
