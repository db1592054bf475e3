"""This computer's clock is set, while the cloud's and the VMs' stay right."""

import pytest
from pytest import approx

from tests.money.test_money import DISK_PER_HOUR, cost, work
from tests.simulation import link
from tests.simulation.lab import DAY, HOUR, MINUTE


def set_clock(lab, error_s, daemon="running", off_s=10 * MINUTE):
    if daemon != "running":
        lab.kill_daemon()
    lab.clock_error_s = error_s
    lab.wait(off_s)
    if daemon == "rebooted":
        lab.booted_at = lab.loop.wall() - 30
    if daemon != "running":
        lab.start_daemon()


@pytest.mark.parametrize("daemon", ["running", "off", "rebooted"])
@pytest.mark.parametrize("error_s", [-2 * HOUR, 40 * DAY])
def test_spending_and_a_budget_follow_the_real_time(lab, error_s, daemon):
    lab.configure("[budget]\nmonth = 0.6")
    work(lab)
    lab.wait(5 * MINUTE)
    set_clock(lab, error_s, daemon)
    lab.wait(5 * MINUTE)
    assert cost(lab)["total"]["hours"] == approx(20.5 / 60, abs=0.01)
    assert (lab.state(), lab.messages("budget")) == ("running", [])
    assert "clock seems to be" in lab.daemon.recovery.notices()[0]
    assert "budget" in lab.wait_for("stopped", within_s=25 * MINUTE)["reason"]
    set_clock(lab, 0, off_s=2 * MINUTE)
    (day,) = cost(lab, "day")["rows"]
    assert (day["total"], lab.daemon.recovery.notices()) == (approx(0.6, abs=0.02), [])


@pytest.mark.parametrize("error_s", [-2 * HOUR, 40 * DAY])
def test_a_machine_that_is_launched_with_the_clock_wrong_is_counted_and_stops(lab, error_s):
    set_clock(lab, error_s, "rebooted")
    assert lab.up()["state"] == "running"
    lab.wait(5 * MINUTE)
    set_clock(lab, 0, off_s=5 * MINUTE)
    lab.ask("stop")
    lab.wait_for("stopped", within_s=2 * MINUTE)
    (day,) = cost(lab, "day")["rows"]
    assert day["hours"] == approx(11 / 60, abs=0.01)


@pytest.mark.parametrize("error_s", [-40 * DAY, 40 * DAY])
def test_a_stopped_disk_is_counted_once_and_no_wait_ends_early(lab, error_s):
    lab.up()
    lab.ask("stop")
    lab.wait(5 * MINUTE)
    set_clock(lab, error_s, off_s=25 * MINUTE)
    assert lab.daemon.services.clock.proven() == approx(lab.cloud.clock(), abs=1)
    set_clock(lab, 0, off_s=30 * MINUTE)
    (day,) = cost(lab, "day")["rows"]
    assert day["disk"] == approx(DISK_PER_HOUR, rel=0.02)


def test_a_run_that_ended_unwatched_is_counted_though_the_clock_went_back(lab):
    lab.up()
    set_clock(lab, -2 * HOUR, "rebooted", off_s=HOUR)
    lab.wait(2 * MINUTE)
    assert cost(lab)["total"]["hours"] == approx(31.5 / 60, abs=0.02)


def test_a_sleep_that_uptime_misses_is_counted(lab):
    work(lab)
    lab.loop.suspend(3 * HOUR)
    lab.booted_at += 3 * HOUR  # as when gpud runs in a VM whose host sleeps
    lab.wait(MINUTE)
    assert cost(lab)["total"]["hours"] == approx(3.03, abs=0.02)
    assert lab.daemon.services.clock.proven() == approx(lab.cloud.clock(), abs=1)


@pytest.mark.parametrize("error_s", [-40 * DAY, 40 * DAY])
def test_a_vm_with_a_wrong_clock_changes_nothing(lab, monkeypatch, error_s):
    lab.up()
    report = link.Report
    monkeypatch.setattr(link, "Report", lambda at, **rest: report(at=at + error_s, **rest))
    lab.restart_daemon()
    lab.wait(MINUTE)
    assert (lab.view()["guarded"], lab.daemon.services.clock.skew_s) == (True, 0)


def test_the_latest_save_is_kept_whatever_the_clock_said_at_an_earlier_one(lab):
    lab.cloud.copy_s = 1
    lab.up(keys={"save_at_stop": "on", "keep_saves": "1"})
    lab.ask("stop")
    set_clock(lab, 40 * DAY, off_s=5 * MINUTE)
    (first,) = lab.images()
    set_clock(lab, 0, off_s=2 * MINUTE)
    lab.up()
    lab.ask("stop")
    lab.wait(10 * MINUTE)
    (kept,) = lab.images()
    assert kept["id"] != first["id"]


@pytest.mark.parametrize("daemon", ["running", "rebooted"])
def test_a_failed_jobs_machine_gets_its_whole_day(lab, daemon):
    lab.submit(60, status=1)
    lab.settled()
    lab.wait_for("stopped", "job-1")
    set_clock(lab, 40 * DAY, daemon)
    lab.wait(5 * MINUTE)
    assert lab.state("job-1") == "stopped"
    lab.loop.suspend(DAY)
    lab.wait_for("removed", "job-1")


def test_a_job_that_waits_for_room_goes_on_when_the_clock_is_set_right(lab):
    set_clock(lab, 40 * DAY, off_s=MINUTE)
    lab.cloud.full = set(lab.cloud.prices)
    lab.submit(60, wait="1h")
    lab.wait(5 * MINUTE)
    set_clock(lab, 0, off_s=2 * MINUTE)
    lab.cloud.full.clear()
    assert lab.settled(within_s=20 * MINUTE)["exit_code"] == 0


def test_time_that_a_vm_and_this_computer_both_had_wrong_keeps_its_length(lab, monkeypatch):
    report = link.Report
    with monkeypatch.context() as ahead:
        ahead.setattr(link, "Report", lambda at, **rest: report(at=at + HOUR, **rest))
        set_clock(lab, HOUR, off_s=MINUTE)
        work(lab)
        lab.wait(10 * MINUTE)
    set_clock(lab, 40 * DAY, off_s=5 * MINUTE)
    set_clock(lab, 0, "off", off_s=5 * MINUTE)
    lab.wait(MINUTE)
    assert lab.daemon.services.clock() == approx(lab.cloud.clock(), abs=1)
    assert cost(lab)["total"]["hours"] == approx(21.5 / 60, abs=0.02)


def test_a_daemon_that_ends_before_its_time_is_checked_leaves_nothing_miscounted(lab):
    work(lab)
    lab.cloud.vm.is_reachable = False
    set_clock(lab, 40 * DAY, "off", off_s=MINUTE)
    lab.wait(5)
    lab.cloud.vm.is_reachable = True
    set_clock(lab, 0, "off", off_s=MINUTE)
    lab.wait(2 * MINUTE)
    assert cost(lab)["total"]["hours"] == approx(4.6 / 60, abs=0.01)
