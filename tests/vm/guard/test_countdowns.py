"""The longest run, schedules, budgets and holds, under a fake clock."""

import json
import os
import stat

import pytest
from msgspec.structs import replace

from gpud.vm.guard.activity.rule import Sample
from tests.vm.guard.clocked import EPOCH, QUIET, WORKING, Guard
from tests.vm.guard.contained import DEFAULT, OFF, short

EVENINGS = replace(OFF, stop_at=("19:00",))
FORCED = replace(EVENINGS, scheduled_stop="force")


def test_the_longest_run_stops_work_after_a_warning_on_every_boot(vm, told):
    Guard(vm).set_policy(replace(DEFAULT, longest_run_s=900))
    guard = Guard(vm)
    report = guard.run(590, WORKING)
    assert (report.stop_kind, report.stops_in_s, report.is_warning) == ("longest_run", 310, False)
    assert guard.run(10, WORKING).is_warning
    assert told == [
        "this machine stops in 5 minutes: it has reached its longest run of 15 minutes. "
        "`gpud hold 2h` postpones that."
    ]
    assert guard.assert_stops_after(300, WORKING) == report.stop_reason


def test_a_longest_run_that_is_already_over_still_warns_first(vm):
    guard = Guard(vm)
    guard.run(600, WORKING)
    guard.set_policy(replace(DEFAULT, longest_run_s=600))
    guard.assert_stops_after(300, WORKING)


def test_a_forced_schedule_stops_work_on_time(vm):
    guard = Guard(vm)
    guard.set_policy(FORCED, stop_times=(EPOCH + 600, EPOCH + 9000))
    assert guard.run(10, WORKING).stop_kind == "schedule"
    assert "scheduled" in guard.assert_stops_after(590, WORKING)


@pytest.mark.parametrize("sample", [WORKING, Sample(doubt="no answer")], ids=["work", "unknown"])
def test_a_schedule_waits_for_work_to_end(vm, told, sample):
    guard = Guard(vm)
    guard.set_policy(EVENINGS, stop_times=(EPOCH + 600,))
    assert guard.run(1000, sample).stops_in_s is None
    guard.set_policy(EVENINGS, stop_times=(EPOCH + 87000,))  # the daemon lists the coming ones
    guard.run(10, WORKING)
    guard.run(290, QUIET)
    guard.run(10, WORKING)
    assert not [text for text in told if "stops in" in text]
    guard.assert_stops_after(600, QUIET)


@pytest.mark.parametrize("sample", [Sample(programs=("sleep",)), Sample(gpu_holder="a kernel")])
def test_a_schedule_gives_a_quiet_program_the_holding_wait(vm, sample):
    guard = Guard(vm)
    guard.set_policy(replace(EVENINGS, holding_s=1800), stop_times=(EPOCH + 600,))
    guard.run(10, sample._replace(work=WORKING.work))
    assert "scheduled" in guard.assert_stops_after(1800, sample)


def test_with_the_holding_wait_off_a_schedule_waits_for_the_program_to_end(vm):
    guard = Guard(vm)
    guard.set_policy(EVENINGS, stop_times=(EPOCH + 600,))
    assert guard.run(1000, Sample(programs=("sleep",))).stops_in_s is None
    guard.run(10, QUIET)
    guard.assert_stops_after(300, QUIET)


def test_a_schedule_that_is_taken_back_no_longer_waits(vm):
    guard = Guard(vm)
    guard.set_policy(EVENINGS, stop_times=(EPOCH + 20,))
    guard.run(100, WORKING)
    guard.set_policy(replace(OFF, revision=2))
    assert guard.run(10).stops_in_s is None


def test_an_instant_that_passed_before_this_boot_is_spent(vm):
    Guard(vm).set_policy(FORCED, stop_times=(EPOCH + 600, EPOCH + 9000))
    assert Guard(vm, booted_at=EPOCH + 700).run(10).stops_in_s == 9000 - 710


@pytest.mark.parametrize(("policy", "warning_s"), [(DEFAULT, 300), (OFF, 300), (short(60), 30)])
def test_a_spent_allowance_warns_first_however_often_it_is_sent(vm, policy, warning_s):
    guard = Guard(vm, policy)
    guard.run(10, WORKING)
    guard.allow(0)
    report = guard.report()
    assert (report.stop_kind, report.stops_in_s, report.is_warning) == ("budget", warning_s, True)
    guard.run(10, WORKING)
    guard.allow(0)
    guard.restart()
    assert guard.assert_stops_after(warning_s - 10, WORKING) == "the budget is spent"


def test_a_warning_never_outlasts_what_is_left_of_an_allowance(vm, told):
    guard = Guard(vm)
    guard.run(10, WORKING)
    guard.allow(90)
    assert (guard.report().stops_in_s, guard.report().is_warning, len(told)) == (90, True, 1)
    guard.run(70, WORKING)
    guard.allow(0)
    guard.restart()
    guard.assert_stops_after(20, WORKING)


def test_an_allowance_counts_only_running_time_over_several_boots(vm):
    guard = Guard(vm, OFF)
    guard.allow(1000)
    guard.run(600)
    Guard(vm, OFF, booted_at=EPOCH + 50_000).assert_stops_after(400)


@pytest.mark.parametrize("terms", [{"run_s": None}, {"run_s": 600, "lapses_at": EPOCH + 500}])
def test_an_allowance_that_is_lifted_or_renews_in_time_stops_nothing(vm, terms):
    guard = Guard(vm, OFF)
    guard.allow(0)
    guard.allow(**terms)
    assert guard.run(10).stops_in_s is None
    assert Guard(vm, OFF).run(10).stops_in_s is None


@pytest.mark.parametrize(
    ("policy", "then_s"),
    [(DEFAULT, 590), (FORCED, 300), (replace(OFF, longest_run_s=600), 300)],
    ids=["idle", "schedule", "longest run"],
)
def test_a_hold_postpones_a_stop_and_then_expires_by_itself(vm, policy, then_s):
    guard = Guard(vm)
    guard.set_policy(policy, stop_times=(EPOCH + 600,) if policy.stop_at else ())
    guard.run(10, WORKING)
    assert guard.run(400).is_warning
    assert guard.hold(7200).reason == "it is held for 2 hours"
    guard.restart()
    report = guard.run(3600)
    assert (report.activity, report.hold_s, report.stops_in_s) == ("busy", 3600, None)
    assert report.reason == "it is held for another 60 minutes"
    guard.run(3600)
    guard.assert_stops_after(then_s)


def test_a_hold_never_postpones_a_budget_and_ends_with_the_boot(vm):
    guard = Guard(vm)
    guard.run(10)
    guard.allow(400)
    assert "a budget still stops it in 7 minutes" in guard.hold(7200).reason
    guard.assert_stops_after(400)
    assert Guard(vm).run(10).hold_s is None


def test_the_webhook_outlasts_a_guard_but_is_never_on_the_lasting_disk(vm):
    def places():
        files = filter(os.path.isfile, vm.root.glob("[rv]*/**/*"))
        return [x.relative_to(vm.root).parts[0] for x in files if b"//hush" in x.read_bytes()]

    guard = Guard(vm)
    guard.set_policy(FORCED, webhook="https://hush")
    guard.restart()
    assert (guard.controller.config.text("webhook"), places()) == ("https://hush", ["run"])

    [policy] = vm.root.glob("var/lib/gpud/policy-*.json")  # Version 0.2.0 kept the URL here.
    policy.write_text(json.dumps({**json.loads(policy.read_text()), "webhook": "https://hush/2"}))
    with policy.open("rb") as old_blocks:
        guard.restart()
        assert set(old_blocks.read()) == {0}
    assert (guard.controller.config.text("webhook"), places()) == ("https://hush/2", ["run"])


def test_orders_are_closed_to_other_users_and_an_image_inherits_none(vm):
    guard = Guard(vm)
    guard.set_policy(replace(FORCED, before_stop="hush"), stop_times=(EPOCH + 60,), webhook="hush")
    guard.allow(0, "hush")

    def with_secrets():
        return [x for x in vm.root.glob("var/lib/gpud/*") if b"hush" in x.read_bytes()]

    assert [stat.S_IMODE(path.stat().st_mode) for path in with_secrets()] == [0o600, 0o600]
    assert Guard(vm, OFF, token="another").run(10).stops_in_s is None
    assert with_secrets() == []
