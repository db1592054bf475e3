"""No stop erases scratch files that the guard has not had the chance to save."""

from functools import partial

import pytest

from gpud.clouds.errors import Invalid, OutcomeUnknown
from tests.simulation import link
from tests.simulation.lab import HOUR, MINUTE

REFUSAL = "the guard did not answer, so its scratch files could not be saved"


@pytest.fixture
def lab(lab):
    lab.cloud.shapes = {zone: {"scratch_gb": 250} for zone in lab.cloud.prices}
    return lab


def go_silent(lab):
    lab.up()
    lab.cloud.work(lab.cloud.vm)
    lab.cloud.vm.is_reachable = False


def test_a_machine_is_not_ready_until_its_scratch_files_are_back(lab, monkeypatch):
    with monkeypatch.context() as restoring:
        restoring.setattr(link, "Report", partial(link.Report, is_restoring_scratch=True))
        lab.ask_up(idle="off")
        lab.wait(HOUR)
        assert (lab.state(), lab.view()["failure"]) == ("launching", None)
    lab.wait_for("running", within_s=MINUTE)


def test_a_stop_is_refused_while_the_guard_is_silent_unless_forced(lab):
    go_silent(lab)
    lab.ask("stop")
    lab.wait(5 * MINUTE)
    assert (lab.state(), lab.cloud.count("stop")) == ("running", 0)
    assert lab.messages("failed") == [f"the stop was called off: {REFUSAL}"]
    lab.run(lab.daemon.machines.stop("lab", force=True))
    lab.wait_for("stopped", within_s=2 * MINUTE)


def test_a_stop_waits_for_a_link_that_comes_back(lab):
    go_silent(lab)
    lab.ask("stop")
    lab.wait(MINUTE)
    assert lab.cloud.count("stop") == 0
    lab.cloud.vm.is_reachable = True
    assert lab.wait_for("stopped", within_s=2 * MINUTE)["reason"] == "you asked for it"


def test_disposable_scratch_holds_no_stop_up(lab):
    go_silent(lab)
    lab.run(lab.daemon.policies.set_policy({}, "lab", {"scratch": "disposable"}))
    lab.ask("stop")
    lab.wait_for("stopped", within_s=2 * MINUTE)


def test_calling_off_a_start_does_not_erase_the_files_that_the_boot_put_back(lab):
    lab.up()
    lab.ask("stop")
    lab.wait_for("stopped")
    lab.cloud.vm.is_reachable = False
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vm.state == "running")
    lab.ask("cancel")
    lab.wait(5 * MINUTE)
    assert (lab.cloud.vm.state, lab.cloud.count("stop")) == ("running", 1)


def test_a_move_says_why_the_machine_could_not_be_stopped(lab):
    go_silent(lab)
    options = {"filters": {"market": "on-demand"}}
    plan = lab.run(lab.daemon.moves.plan_move("lab", options))
    lab.run(lab.daemon.moves.move("lab", options, plan["offer"]["price_per_hour"]))
    lab.wait(5 * MINUTE)
    assert (lab.state(), lab.view()["failure"]) == ("running", f"It was not moved: {REFUSAL}.")


def test_a_spent_budget_is_left_to_a_guard_that_cannot_be_reached(lab):
    go_silent(lab)
    lab.wait(HOUR)
    lab.run(lab.daemon.policies.set_policy({}, "lab", {"budget": "0.1"}))
    lab.wait(HOUR)
    assert (lab.cloud.count("stop"), lab.messages("failed")) == (0, [])
    assert "still billing" in lab.view()["alert"]


def overfill(lab, short_gb, uses_new_room=True):
    lab.up()
    lab.cloud.vm.scratch_short_gb, lab.cloud.vm.uses_new_room = short_gb, uses_new_room
    lab.wait_until(lambda: lab.daemon.reconciler.get("lab").observed.report.scratch_short_gb)


def test_a_failed_job_whose_scratch_does_not_fit_gets_a_larger_disk_and_stops(lab):
    lab.submit(status=1)
    lab.wait_until(lambda: lab.job()["state"] == "running")
    lab.cloud.vm.scratch_short_gb = 120
    lab.settled()
    assert (lab.state("job-1"), lab.view("job-1")["disk_gb"]) == ("stopped", 240)
    assert "from 100 to 240 GB, for $11.20 more a month" in lab.messages("alert")[0]


def test_a_stop_waits_for_a_growth_whose_reply_is_lost(lab):
    lab.cloud.failing["grow_disk"] = OutcomeUnknown("no answer")
    overfill(lab, 30)
    lab.ask("stop")
    lab.wait(MINUTE)
    lab.cloud.failing.clear()
    lab.cloud.lost_replies["grow_disk"] = 1
    assert lab.wait_for("stopped")["reason"] == "you asked for it"
    assert lab.view()["disk_gb"] == 140


def test_a_growth_that_costs_over_a_day_of_the_machine_is_made_only_for_a_budget(lab):
    overfill(lab, 300)
    lab.wait(HOUR)
    assert (lab.view()["disk_gb"], "--disk 400" in lab.view()["alert"]) == (100, True)
    lab.configure("[budget]\nmonth = 1")
    assert lab.wait_for("stopped")["disk_gb"] == 430


def test_a_growth_that_does_not_help_is_not_repeated(lab):
    overfill(lab, 30, uses_new_room=False)
    lab.ask("stop")
    lab.wait(HOUR)
    assert (lab.state(), lab.view()["disk_gb"], lab.cloud.count("stop")) == ("running", 140, 0)
    assert "do not fit" in lab.view()["alert"]


def test_a_cloud_that_refuses_the_growth_is_asked_once_and_quoted(lab):
    lab.cloud.failing["grow_disk"] = Invalid("Only while it is stopped.")
    overfill(lab, 30)
    lab.wait(10 * MINUTE)
    assert (lab.state(), lab.cloud.count("grow_disk")) == ("running", 1)
    assert "could not grow: Only while it is stopped. Delete some" in lab.view()["alert"]
