import pytest

from gpud.clouds.errors import LoginFailed, OutcomeUnknown
from gpud.errors import GpudError
from tests.simulation.cloud import BOOT_S
from tests.simulation.lab import HOUR, MINUTE


def minutes_until_stop(lab):
    vm = lab.cloud.vm
    lab.wait_until(lambda: lab.cloud.vm.state == "running")
    booted_at = vm.changed_at
    lab.wait_until(lambda: lab.cloud.vm.state != "running", 2 * HOUR)
    return round((vm.changed_at - booted_at) / MINUTE)


@pytest.mark.slow
def test_scenario_5_every_boot_gets_a_full_fresh_wait(lab):
    lab.up()
    assert minutes_until_stop(lab) == 30
    assert lab.wait_for("stopped")["reason"] == "idle: nobody has used it"

    lab.up()
    lab.wait(10 * MINUTE)
    lab.restart_daemon()
    lab.cloud.vm.is_reachable = False
    lab.wait(2 * MINUTE)
    lab.cloud.vm.is_reachable = True
    assert minutes_until_stop(lab) == 30

    lab.wait_for("stopped")
    lab.cloud.boot(lab.cloud.vm)  # from the cloud's console
    lab.wait_for("running")
    assert minutes_until_stop(lab) == 30
    assert lab.cloud.count("stop") == 3


@pytest.mark.slow
def test_scenario_5_off_never_means_zero_and_survives_a_restart(lab):
    lab.up(idle="off")
    lab.ask("stop")
    lab.wait_for("stopped")
    lab.restart_daemon()
    lab.up()
    lab.wait(8 * HOUR)
    assert (lab.state(), lab.view()["stops_in_s"]) == ("running", None)


def test_a_stop_by_the_guard_stays_a_stop_when_the_daemon_returns(lab):
    lab.up()
    lab.restart_daemon(after_s=2 * HOUR)
    (machine,) = lab.ask("status")
    assert machine["state"] == "stopped"
    lab.wait(HOUR)
    assert (lab.cloud.vm.state, lab.cloud.vm.boots) == ("stopped", 1)


@pytest.mark.parametrize("fault", ["fails", "is ignored"])
@pytest.mark.slow
def test_scenario_9_stopped_is_shown_only_once_the_cloud_says_so(lab, fault):
    lab.up(idle="off")
    if fault == "fails":
        lab.cloud.failing["stop"] = OutcomeUnknown("InternalError")
    else:
        lab.cloud.ignores_stops = True
    lab.ask("stop")
    lab.wait(30 * MINUTE)
    lab.restart_daemon()
    calls_before = lab.cloud.count("stop")
    lab.wait(30 * MINUTE)

    machine = lab.view()
    assert machine["state"] == "stopping"
    assert machine["reason"].startswith("stopping, still billing")
    assert machine["billing_per_hour"] > 0.90
    assert "billing" in machine["alert"]
    assert 1 <= len(lab.messages("alert")) <= 3
    assert lab.cloud.count("stop") > calls_before + 10

    lab.cloud.failing.clear()
    lab.cloud.ignores_stops = False
    assert lab.wait_for("stopped", within_s=4 * MINUTE)["alert"] is None
    assert lab.cloud.vm.state == "stopped"


@pytest.mark.slow
def test_an_idle_stop_that_is_delayed_is_called_off_when_work_begins(lab):
    lab.up()
    lab.cloud.failing["stop"] = OutcomeUnknown("InternalError")
    lab.wait_for("stopping", within_s=HOUR)
    lab.wait(10)
    lab.cloud.work(lab.cloud.vm)
    lab.cloud.failing.clear()
    lab.wait(HOUR)
    assert (lab.state(), lab.cloud.vm.boots, lab.cloud.vm.state) == ("running", 1, "running")


def test_a_stop_that_took_effect_unseen_does_not_end_a_later_boot(lab):
    lab.up()
    lab.ask("stop")
    lab.wait_until(lambda: lab.messages("stopping"))
    lab.kill_daemon()
    lab.wait(HOUR)
    lab.cloud.boot(lab.cloud.vm)
    lab.wait(BOOT_S + 1)
    lab.cloud.work(lab.cloud.vm)
    lab.start_daemon()
    lab.wait(HOUR)
    assert (lab.state(), lab.cloud.count("stop")) == ("running", 1)


def test_a_silent_guard_does_not_block_a_stop_that_the_user_asked_for(lab):
    lab.up()
    lab.cloud.vm.is_reachable = False
    lab.ask("stop")
    assert lab.wait_for("stopped", within_s=2 * MINUTE)["reason"] == "you asked for it"


def test_an_instance_that_is_powered_off_but_billed_is_stopped_properly(lab):
    lab.up()
    lab.cloud.vm.state = "halted"
    assert lab.wait_for("stopping")["billing_per_hour"] > 0.90
    lab.wait_for("stopped")
    assert lab.cloud.count("stop") == 1


@pytest.mark.slow
def test_scenario_22_a_vm_whose_stop_would_destroy_its_disk_is_never_stopped(lab):
    lab.up()
    lab.cloud.vm.can_stop = lab.cloud.vm.disk_outlives = False
    lab.wait(3 * HOUR)
    with pytest.raises(GpudError, match="without destroying its disk"):
        lab.ask("stop")
    assert (lab.state(), lab.cloud.vm.state) == ("running", "running")


def test_scenario_22_a_vm_that_cannot_stop_is_replaced_by_its_disk_if_that_outlives_it(lab):
    lab.up()
    lab.cloud.vm.can_stop = False
    lab.ask("stop")
    lab.wait_for("stopped")
    lab.wait(MINUTE)
    assert lab.cloud.kinds() == ["disk", "firewall"]


def test_scenario_22_a_start_just_after_a_stop_is_tried_until_it_works(lab):
    lab.up()
    lab.ask("stop")
    lab.wait(5)
    assert lab.up()["state"] == "running"
    assert lab.cloud.count("start") > 1
    assert (lab.cloud.vm.boots, lab.messages("alert")) == (2, [])


def test_a_stop_just_after_a_start_is_not_confirmed_by_a_stale_listing(lab):
    lab.up()
    lab.ask("stop")
    lab.wait(5 * MINUTE)
    stale = lab.cloud.instances("east", "ada")
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vm.state == "starting", every_s=0.01)
    lab.cloud.instances = lambda region, owner: stale
    lab.ask("stop")
    lab.wait(MINUTE)
    assert lab.state() == "stopping"
    del lab.cloud.instances
    lab.wait_for("stopped")
    assert lab.cloud.vm.state == "stopped"


@pytest.mark.slow
def test_scenario_24_a_dead_connection_is_shown_and_nothing_is_inferred_from_it(lab):
    for name in ("one", "two", "three"):
        lab.up(name)
        lab.cloud.work(lab.cloud.live[-1])
    lab.cloud.live[1].is_reachable = False
    lab.wait(3 * HOUR)
    two = lab.view("two")
    assert (two["state"], two["activity"], two["guarded"]) == ("running", "unknown", False)
    assert "unreachable" in two["reason"]
    assert [lab.view(name)["activity"] for name in ("one", "three")] == ["busy", "busy"]
    assert (lab.cloud.count("stop"), lab.messages("preempted")) == (0, [])
    assert len(lab.messages("alert")) == 1

    lab.cloud.live[1].is_reachable = True
    lab.wait(10)
    assert (lab.view("two")["activity"], lab.view("two")["alert"]) == ("busy", None)


def test_scenario_36_waking_refreshes_once_and_does_not_count_the_gap_as_idle(lab):
    lab.up("works")
    lab.up("sleeps")
    working, _ = lab.cloud.live
    lab.wait(25 * MINUTE)
    lab.loop.suspend(MINUTE)
    lab.cloud.work(working)
    lab.loop.suspend(8 * HOUR)
    lab.cloud.calls.clear()
    lab.wait(10)
    assert lab.cloud.calls.count("instances") == 1
    assert len(lab.messages("daemon")) == 1
    assert (lab.view("works")["activity"], lab.state("sleeps")) == ("busy", "stopped")
    assert lab.up("sleeps")["state"] == "running"
    assert (working.state, working.boots, lab.cloud.count("stop")) == ("running", 1, 0)


def test_a_sleep_during_a_boot_does_not_use_up_its_deadline(lab):
    lab.ask_up(idle="off")
    lab.wait_until(lambda: lab.view()["instance_id"])
    lab.loop.suspend(8 * HOUR)
    assert lab.wait_for("running")["failure"] is None


def test_scenario_35_an_expired_login_gives_one_notice_and_recovers_by_itself(lab):
    lab.up("other", idle="off")
    lab.up(idle="off")
    lab.cloud.failing = dict.fromkeys(
        ["instances", "resources"], LoginFailed("Run `aws sso login`.")
    )
    lab.wait(HOUR)
    assert lab.messages("alert") == ["Run `aws sso login`. Still billing: lab, other."]
    lab.cloud.failing.clear()
    lab.wait(2 * MINUTE)
    assert (lab.state(), lab.view()["alert"]) == ("running", None)


def test_a_login_that_may_read_but_not_write_gives_one_notice_an_hour(lab):
    lab.up(idle="off")
    lab.ask("stop")
    lab.wait_for("stopped")
    lab.cloud.failing = {"delete": LoginFailed("Log in with MFA.")}
    lab.ask("remove")
    lab.wait(50 * MINUTE)
    assert lab.cloud.count("delete") > 10
    assert lab.messages("alert").count("Log in with MFA.") == 1


def test_another_accounts_empty_listing_does_not_mean_that_the_machine_is_gone(lab):
    lab.up(idle="off")
    lab.cloud.account_id = "2222"
    lab.cloud.instances = lambda region, owner: []
    lab.wait(HOUR)
    assert lab.state() == "running"
    assert "account 1111" in lab.view()["alert"]


def test_one_listing_that_omits_a_running_vm_changes_nothing(lab):
    lab.up(idle="off")
    lab.cloud.instances = lambda region, owner: []
    lab.wait(80)
    del lab.cloud.instances
    lab.wait(10 * MINUTE)
    assert (lab.state(), lab.cloud.count("delete"), lab.messages("stopped")) == ("running", 0, [])


@pytest.mark.parametrize("fate", ["login expired", "reply lost", "never sent"])
@pytest.mark.parametrize("link_is_slow", [False, True])
def test_a_stop_that_was_left_hanging_does_not_end_a_later_boot(lab, fate, link_is_slow):
    lab.up()
    vm = lab.cloud.vm
    if fate == "reply lost":
        lab.cloud.lost_replies["stop"] = 1
    else:
        lab.cloud.failing["stop"] = LoginFailed("expired")
    if fate == "never sent":
        vm.is_reachable = False
        lab.wait(10)
    lab.ask("stop")
    lab.wait(1)
    lab.kill_daemon()
    lab.wait(5 * HOUR)
    lab.cloud.boot(lab.cloud.vm)
    lab.wait(BOOT_S + 1)
    lab.cloud.work(vm)
    lab.cloud.failing.clear()
    vm.is_reachable = not link_is_slow
    lab.start_daemon()
    lab.wait(15)
    vm.is_reachable = True
    lab.wait(HOUR)
    assert (lab.state(), lab.cloud.vm.state) == ("running", "running")


def test_up_takes_back_a_stop_that_the_cloud_never_got(lab):
    lab.up()
    lab.cloud.work(lab.cloud.vm)
    lab.cloud.failing["stop"] = LoginFailed("expired")
    lab.ask("stop")
    lab.wait(20)
    assert lab.up()["state"] == "running"
    lab.cloud.failing.clear()
    lab.wait(HOUR)
    assert (lab.state(), lab.cloud.vm.boots) == ("running", 1)


def test_a_vm_whose_guard_reports_is_not_gone_whatever_the_listings_say(lab):
    lab.up(idle="off")
    lab.cloud.instances = lambda region, owner: []
    lab.wait(HOUR)
    assert (lab.state(), lab.cloud.count("delete")) == ("running", 0)


def test_a_start_whose_outcome_was_never_seen_is_not_made_again_the_next_day(lab):
    lab.up()
    lab.ask("stop")
    lab.wait(5 * MINUTE)
    lab.ask_up(wait="1d")
    lab.wait_until(lambda: lab.cloud.vm.boots == 2, every_s=0.01)
    lab.restart_daemon(after_s=20 * HOUR)
    lab.wait(HOUR)
    assert (lab.state(), lab.cloud.vm.boots) == ("stopped", 2)


def test_a_wait_goes_on_when_an_accepted_start_falls_back_for_lack_of_room(lab):
    lab.up(filters={"regions": ["west"]})
    lab.ask("stop")
    lab.wait(5 * MINUTE)
    lab.ask_up(wait="1h")
    lab.wait_until(lambda: lab.view()["reason"] == "booting")
    lab.cloud.vm.state, lab.cloud.vms[0].cause = "stopped", "no_capacity"
    assert lab.wait_for("running")["failure"] is None


def test_why_it_stopped_is_known_although_the_daemon_was_off(lab):
    lab.up()
    lab.restart_daemon(after_s=2 * HOUR)
    assert lab.ask("why")["machine"]["reason"] == "idle: nobody has used it"
    (message,) = lab.messages("stopped")
    assert message.startswith("stopped 1h")
    assert message.endswith("earlier: idle: nobody has used it")


@pytest.mark.slow
def test_scenario_6_scratch_files_that_do_not_fit_keep_it_up_with_an_hourly_alert(lab):
    lab.up()
    lab.cloud.vm.scratch_short_gb = 30
    lab.ask("stop")
    lab.wait(3 * HOUR + 5 * MINUTE)
    assert lab.state() == "running"
    assert "scratch files do not fit" in lab.messages("failed")[0]
    assert len(lab.messages("warning")) == 4
    assert "$0.9000/h" in lab.view()["alert"]
    assert "gpud set lab --disk 150" in lab.view()["alert"]
    assert lab.run(lab.daemon.policies.grow_disk("lab", 150))["disk_gb"] == 150
    lab.run(lab.daemon.machines.stop("lab", force=True))
    lab.wait_for("stopped")
