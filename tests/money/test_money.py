import pytest
from pytest import approx

from gpud.clouds.errors import LoginFailed
from gpud.errors import GpudError
from tests.simulation.cloud import BOOT_S
from tests.simulation.lab import DAY, HOUR, MINUTE

DISK_PER_HOUR = 100 * 0.08 / 730


def cost(lab, by="machine"):
    return lab.run(lab.daemon.costs.cost(by, days=400))


def work(lab, name="lab", **options):
    lab.up(name, **options)
    lab.cloud.work(lab.cloud.live[-1])


@pytest.mark.slow
def test_scenario_17_the_ledger_counts_running_time_and_stopped_disks_but_no_failure(lab):
    lab.cloud.full = set(lab.cloud.prices)
    lab.up("failed")
    lab.cloud.full.clear()
    lab.wait(10 * MINUTE)
    work(lab)
    lab.wait(90 * MINUTE)
    lab.cloud.work(lab.cloud.vm, is_working=False)
    lab.wait_for("stopped", within_s=HOUR)
    lab.restart_daemon(after_s=10 * DAY)

    (row,) = cost(lab)["rows"]
    assert (row["key"], row["hours"]) == ("lab", approx(2, abs=0.03))
    assert row["compute"] == approx(0.90 * row["hours"], abs=1e-5)
    assert row["ip"] == approx(0.005 * row["hours"], abs=1e-5)
    assert row["disk"] == approx(242 * DISK_PER_HOUR, abs=0.01)
    assert row["saved"] == approx(2 * row["compute"], abs=1e-5)
    assert row["idle"] == approx(0.45, abs=0.03)
    by_day = cost(lab, "day")["rows"]
    assert [each["disk"] for each in by_day[1:-1]] == [approx(24 * DISK_PER_HOUR, abs=1e-5)] * 9
    assert cost(lab, "cloud")["rows"][0]["total"] == approx(row["total"], abs=1e-5)

    lab.configure(f"[budget]\nmonth = {row['compute'] + 1}")
    with pytest.raises(GpudError, match="Nothing is left of the monthly budget"):
        lab.ask_up()
    lab.ask("remove")
    lab.wait(DAY / 4)
    assert cost(lab)["total"]["total"] == approx(row["total"], abs=0.001)


def test_each_hour_is_counted_at_the_price_that_held(lab):
    work(lab)
    lab.wait(HOUR + 1)
    lab.cloud.prices["east-a"] = 2.00
    lab.run(lab.daemon.chores.refresh_prices())
    lab.wait(HOUR)
    assert cost(lab)["total"]["compute"] == approx(2.90, abs=0.04)


@pytest.mark.parametrize("cloud_tells_when", [True, False])
def test_time_while_the_daemon_was_off_comes_from_the_guards_record(lab, cloud_tells_when):
    lab.cloud.tells = cloud_tells_when
    lab.up()
    lab.wait(10)
    lab.kill_daemon()
    lab.wait(5 * HOUR)
    lab.cloud.boot(lab.cloud.vm)  # and again from the console
    lab.wait(5 * HOUR)
    lab.start_daemon()
    lab.wait(MINUTE)
    lab.up()
    lab.wait(3 * MINUTE)
    assert cost(lab)["total"]["hours"] == approx((31 + 31 + 3) / 60, abs=0.04)


def test_a_vm_that_was_never_reached_is_counted_until_the_cloud_says_that_it_stopped(lab):
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vms, every_s=0.01)
    lab.restart_daemon(after_s=DAY)
    lab.wait(MINUTE)
    assert cost(lab)["total"]["hours"] == approx((31 * MINUTE + BOOT_S) / HOUR, abs=0.01)


@pytest.mark.parametrize("daemon_is_on", [True, False])
@pytest.mark.slow
def test_a_budget_is_shared_and_holds_with_the_laptop_off(lab, daemon_is_on):
    lab.configure("[budget]\nmonth = 10")
    work(lab, "one")
    work(lab, "two")
    lab.wait(10)
    if daemon_is_on:
        lab.wait(8 * HOUR)
        first, second = lab.messages("budget")
        assert first.startswith("$8.0")
        assert "Running machines stop" in second
        assert len([each for each in lab.messages("warning") if "stops in 4m" in each]) == 2
    else:
        lab.restart_daemon(after_s=8 * HOUR)
    assert [each["reason"] for each in lab.run(lab.daemon.machines.status())] == [
        "the monthly budget of $10.00 is spent"
    ] * 2
    assert cost(lab)["total"]["compute"] == approx(9.85, abs=0.1)
    assert lab.cloud.kinds().count("disk") == 2


@pytest.mark.slow
def test_a_daily_budget_that_lasts_today_still_binds_tomorrow(lab):
    lab.wait(DAY - lab.cloud.clock() % DAY - HOUR)
    lab.configure("[budget]\nday = 5")
    work(lab)
    lab.wait(10)
    lab.restart_daemon(after_s=12 * HOUR)
    assert cost(lab, "day")["rows"][-1]["total"] == approx(5.07, abs=0.05)


@pytest.mark.slow
def test_a_machines_own_budget_stops_it_even_if_its_guard_cannot_be_told(lab):
    work(lab)
    work(lab, "other")
    lab.cloud.live[0].is_reachable = False
    lab.wait(10)
    lab.run(lab.daemon.policies.set_policy({}, "lab", {"budget": "1"}))
    assert "lab's monthly budget" in lab.wait_for("stopped", within_s=80 * MINUTE)["reason"]
    assert lab.state("other") == "running"


@pytest.mark.parametrize(("limit", "word"), [("machines = 1", "one"), ("hourly = 1.5", "1.8")])
def test_limits_on_count_and_hourly_spend_refuse_a_start_even_in_a_race(lab, limit, word):
    lab.configure(f"[budget]\n{limit}")
    launches = lab.daemon.launches
    lab.run(launches.plan({}, "two", {}))
    lab.ask_up("one")
    lab.run(launches.up({}, "two", {}, 0.90))
    assert word in lab.wait_for("failed", "two")["failure"]
    with pytest.raises(GpudError, match=r"budget\."):
        lab.ask_up("three")
    assert len(lab.cloud.live) == 1


@pytest.mark.slow
def test_hints_are_said_once_and_stop_nothing(lab):
    work(lab)
    lab.wait(3 * HOUR)
    assert "unused for an hour while the CPU works" in lab.view()["hint"]
    assert (len(lab.messages("hint")), lab.state()) == (1, "running")
    lab.ask("stop")
    lab.wait(10 * MINUTE)
    assert lab.view()["hint"] is None
    lab.loop.suspend(30 * DAY)
    lab.wait(5 * MINUTE)
    assert "gpud rm lab" in lab.view()["hint"]


@pytest.mark.slow
def test_the_record_of_minutes_is_bounded(lab):
    work(lab)
    lab.wait(10)
    lab.restart_daemon(after_s=9 * DAY)
    lab.wait(2 * MINUTE)
    lab.run(lab.daemon.chores.prune())
    assert cost(lab)["total"]["hours"] == approx(9 * 24, abs=0.1)
    lab.run(lab.daemon.chores.prune())
    assert len(lab.run(lab.daemon.costs.history("lab"))) == approx(7 * 24 * 60, abs=3)


def test_a_removal_that_is_held_up_counts_no_time_that_nobody_confirmed(lab):
    lab.up()
    lab.cloud.failing["resources"] = LoginFailed("expired")
    lab.ask("remove")
    lab.wait(MINUTE)
    lab.restart_daemon(after_s=DAY)
    lab.cloud.failing.clear()
    lab.wait_for("removed")
    assert cost(lab)["total"]["hours"] < 0.6  # its guard stopped it after half an hour


def test_a_full_disk_loses_none_of_an_images_cost(lab):
    lab.up()
    lab.run(lab.daemon.images.save_image("lab", "torch"))
    lab.ask("remove")
    lab.wait(HOUR)
    lab.fill_disk()
    lab.loop.suspend(10 * DAY)
    lab.wait(MINUTE)
    lab.fill_disk(False)
    assert cost(lab)["total"]["images"] == approx(5 * 241 / 730, abs=0.01)


def test_fees_for_copies_between_regions_and_for_syncs_count_against_a_budget(lab):
    lab.cloud.copy_s = 1
    lab.configure("[budget]\nmonth = 10")
    work(lab)
    options = {"filters": {"regions": ["west"]}}
    lab.run(lab.daemon.moves.move("lab", options, 0.95))
    lab.wait_until(lambda: (lab.state(), lab.view()["region"]) == ("running", "west"))
    lab.run(lab.daemon.images.save_image("lab", "torch"))
    lab.wait(MINUTE)
    lab.run(lab.daemon.images.copy_image("torch", "east"))
    lab.wait(MINUTE)
    lab.run(lab.daemon.costs.count_transfer("lab", 7))
    total = cost(lab)["total"]
    assert (total["images"], total["transfer"]) == (approx(2 * 100 * 0.02, abs=0.01), 7)
    assert "budget" in lab.wait_for("stopped", within_s=7 * MINUTE)["reason"]
