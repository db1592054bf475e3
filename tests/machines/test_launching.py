import pytest

from gpud.clouds.errors import Invalid, LoginFailed, OutcomeUnknown, QuotaExceeded, Throttled
from gpud.errors import GpudError
from tests.simulation.lab import HOUR, MINUTE


def test_up_takes_the_cheapest_offer_and_returns_once_the_gpu_answers(lab):
    machine = lab.up()
    assert (machine["state"], machine["zone"], machine["guarded"]) == ("running", "east-a", True)
    assert machine["gpus"][0]["name"] == "L4"


def test_scenario_8_a_lost_reply_gives_one_tracked_vm(lab):
    lab.cloud.lost_replies["launch"] = 3
    lab.cloud.unlisted_s = MINUTE
    machine = lab.up()
    assert (machine["state"], machine["instance_id"]) == ("running", lab.cloud.vm.id)
    assert len(lab.cloud.vms) == 1


@pytest.mark.parametrize("off_for_s", [1, 10 * MINUTE])
def test_scenario_8_a_daemon_killed_before_the_reply_finds_its_vm(lab, off_for_s):
    lab.cloud.unlisted_s = MINUTE
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vms, every_s=0.01)
    assert lab.view()["instance_id"] is None
    lab.restart_daemon(off_for_s)
    assert lab.wait_for("running")["instance_id"] == lab.cloud.vm.id
    assert len(lab.cloud.vms) == 1


def test_scenario_8_no_other_offer_is_tried_while_one_is_in_doubt(lab):
    lab.cloud.failing["launch"] = OutcomeUnknown("timed out")
    lab.ask_up()
    lab.wait(10 * MINUTE)
    assert lab.cloud.count("launch") > 3
    assert len(lab.messages("attempt")) == 1
    assert "finding out whether the launch in east-a took place" in lab.view()["reason"]


def test_scenario_8_a_repeat_that_meets_an_expired_login_settles_nothing(lab):
    lab.cloud.lost_replies["launch"] = 1
    lab.cloud.unlisted_s = MINUTE
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vms, every_s=0.01)
    lab.cloud.failing["launch"] = LoginFailed("expired")
    assert lab.wait_for("running")["instance_id"] == lab.cloud.vm.id


@pytest.mark.parametrize("reply_is_lost", [False, True])
def test_scenario_8_a_cancel_leaves_nothing(lab, reply_is_lost):
    lab.cloud.lost_replies["launch"] = reply_is_lost
    lab.cloud.unlisted_s = MINUTE
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vms, every_s=0.01)
    lab.ask("cancel")
    lab.wait_for("removed")
    assert lab.cloud.kinds() == []
    assert lab.cloud.count("launch") == 1


def test_a_cancelled_resume_stops_the_machine_and_keeps_its_disk(lab):
    lab.up()
    lab.ask("stop")
    lab.wait(5 * MINUTE)
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vm.state == "starting")
    lab.ask("cancel")
    lab.wait_for("stopped")
    assert lab.cloud.vm.state == "stopped"


def test_a_cancel_keeps_the_disk_of_a_machine_that_a_backup_shows_as_new(lab):
    lab.ask_up()
    lab.wait_until(lambda: lab.view()["instance_id"])
    lab.kill_daemon()
    backup = lab.home.database.read_bytes()
    lab.start_daemon()
    lab.wait_for("running")
    lab.cloud.contents[lab.cloud.vm.disk].add("thesis")
    lab.ask("stop")
    lab.wait(HOUR)
    lab.kill_daemon()
    lab.home.database.write_bytes(backup)
    lab.start_daemon()
    lab.wait(5 * MINUTE)

    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vm.state == "starting")
    lab.ask("cancel")
    lab.wait(10 * MINUTE)
    assert lab.state() == "stopped" and "thesis" in lab.cloud.contents[lab.cloud.vm.disk]


def test_a_launch_that_was_never_sent_is_not_sent_days_later(lab):
    lab.cloud.failing["launch"] = OutcomeUnknown("timed out")
    lab.ask_up()
    lab.wait(5)
    lab.kill_daemon()
    lab.cloud.failing.clear()
    lab.wait(48 * HOUR)
    lab.start_daemon()
    lab.wait_for("failed")
    assert lab.cloud.vms == []


def test_a_vm_that_stopped_itself_before_it_was_ever_reached_is_not_started_again(lab):
    lab.ask_up()
    lab.wait_until(lambda: lab.view()["instance_id"])
    lab.restart_daemon(after_s=HOUR)
    assert "stopped before it was ready" in lab.wait_for("stopped")["reason"]
    lab.wait(HOUR)
    assert lab.cloud.vm.boots == 1
    assert lab.up()["state"] == "running"


def test_scenario_15_the_price_is_checked_again_and_no_fallback_passes_the_cap(lab):
    options = {"filters": {"max_price": 1.00}}
    plan = lab.run(lab.daemon.launches.plan({}, "lab", options))
    assert plan["offer"]["price_per_hour"] == 0.90
    lab.wait(MINUTE)  # the user reads the prompt
    lab.cloud.prices.update({"east-a": 1.40, "west-a": 1.40})
    lab.cloud.full = {"east-b"}
    lab.run(lab.daemon.launches.up({}, "lab", options, 0.90))
    assert "--max-price 1.4" in lab.wait_for("failed")["failure"]
    assert [("east-b" in each) for each in lab.messages("attempt")] == [True]


def test_scenario_15_with_the_feed_down_old_prices_show_their_age_and_a_cap_still_holds(lab):
    lab.offers()
    lab.cloud.failing = dict.fromkeys(["regions", "offers", "reprice"], OutcomeUnknown("feed down"))
    lab.restart_daemon(after_s=3 * HOUR)
    lab.offers()
    lab.wait(5)
    found = lab.offers()
    assert [each["price_per_hour"] for each in found["offers"]] == [0.90, 0.92, 0.95, 2.00]
    assert all(3 * HOUR <= each["price_age_s"] < 4 * HOUR for each in found["offers"])
    assert "feed down" in found["notes"][0]
    with pytest.raises(GpudError, match="price could not be checked"):
        lab.ask_up(filters={"max_price": 1.00})
    assert lab.cloud.count("launch") == 0
    assert lab.up()["price_per_hour"] == 0.90  # with no cap, the price shown is the one accepted


def test_scenario_15_a_resume_is_checked_against_the_cap_too(lab):
    lab.up(filters={"max_price": 1.00})
    lab.ask("stop")
    lab.wait(5 * MINUTE)
    lab.cloud.prices["east-a"] = 1.40
    with pytest.raises(GpudError, match=r"now costs \$1.4000/h"):
        lab.ask_up()
    assert lab.up(filters={"max_price": 1.40})["price_per_hour"] == 1.40


def test_without_a_cap_no_fallback_costs_a_quarter_more_than_was_accepted(lab):
    lab.cloud.full = {"east-a", "east-b", "west-a"}
    machine = lab.up()
    assert machine["state"] == "failed"
    assert "--max-price 2 to allow l4.small" in machine["failure"]
    lab.wait(MINUTE)
    assert lab.cloud.kinds() == []


def test_scenario_20_each_full_zone_costs_one_call_with_no_pause_and_then_cools_down(lab):
    lab.cloud.full = {"east-a", "east-b"}
    lab.ask_up()
    lab.cloud.calls.clear()
    lab.wait_until(lambda: lab.cloud.vms, within_s=2, every_s=0.01)
    assert lab.cloud.calls == ["launch", "launch", "reprice", "launch"]
    assert lab.wait_for("running")["zone"] == "west-a"
    assert "east-a at $0.9000/h (was full" in lab.ask("why")["choice"]

    def skipped():
        offers = lab.offers()["offers"]
        return [each["zone"] for each in offers if each["skipped"]]

    assert skipped() == ["east-a", "east-b"]
    assert lab.up("second")["zone"] == "west-a"
    assert lab.cloud.count("launch") == 4
    lab.wait(3 * MINUTE)
    assert skipped() == []
    assert {each.region for each in lab.cloud.things.values()} == {"west"}


def test_a_zone_that_is_cooling_down_is_still_tried_when_nothing_else_matches(lab):
    lab.cloud.full = {"west-a"}
    assert lab.up(filters={"regions": ["west"]})["state"] == "failed"
    lab.cloud.full.clear()
    assert lab.up(filters={"regions": ["west"]})["state"] == "running"


def test_scenario_20_a_wait_gets_room_when_it_appears(lab):
    lab.cloud.full = set(lab.cloud.prices)
    lab.ask_up(wait="2h")
    lab.wait(HOUR)
    assert lab.state() == "waiting"
    lab.cloud.full.remove("east-b")
    assert lab.wait_for("running", within_s=3 * MINUTE)["zone"] == "east-b"


@pytest.mark.parametrize("ending", ["cancel", "stop", "expiry", "daemon off"])
def test_scenario_20_no_vm_appears_after_a_wait_has_ended(lab, ending):
    lab.cloud.full = set(lab.cloud.prices)
    lab.ask_up(wait="10m")
    lab.wait_for("waiting")
    if ending == "expiry":
        assert "within 10m" in lab.wait_for("failed")["failure"]
    elif ending == "daemon off":
        lab.restart_daemon(after_s=72 * HOUR)
    else:
        lab.ask(ending)
    lab.cloud.full.clear()
    lab.wait(HOUR)
    assert lab.cloud.kinds() == []
    assert lab.state() in ("failed", "removed")


@pytest.mark.parametrize(
    ("error", "launches"),
    [
        (QuotaExceeded("limit 0"), 2),
        (Throttled("no connection"), 12),
        (Invalid("no default VPC"), 2),
        (LoginFailed("expired"), 1),
    ],
)
def test_a_refusal_rules_out_all_that_it_applies_to(lab, error, launches):
    lab.cloud.failing["launch"] = error
    assert str(error) in lab.up()["failure"]
    assert lab.cloud.count("launch") == launches


def test_throttling_delays_a_launch_without_costing_the_best_offer(lab):
    lab.cloud.failing["launch"] = Throttled("slow down")
    lab.ask_up()
    lab.wait(20)
    lab.cloud.failing.clear()
    assert lab.wait_for("running")["zone"] == "east-a"


def test_an_instance_that_the_cloud_ends_before_it_boots_fails_over(lab):
    lab.ask_up()
    lab.wait_until(lambda: lab.view()["instance_id"])
    lab.cloud.vm.state, lab.cloud.vms[0].cause = "gone", "no_capacity"
    assert lab.wait_for("running")["zone"] == "east-b"
    lab.wait(MINUTE)
    assert lab.cloud.kinds() == ["disk", "firewall", "instance", "request"]


def test_a_gpu_that_never_answers_is_never_ready_and_its_machine_is_stopped(lab):
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vms)
    lab.cloud.vm.has_gpu = False
    assert "Driver/library version mismatch" in lab.wait_for("stopped")["reason"]
    assert lab.messages("ready") == []
    assert "disk" in lab.cloud.kinds()


def test_an_attempt_that_cannot_be_stored_is_not_sent(lab, caplog):
    db = lab.daemon.services.store.db
    db.execute(
        "CREATE TRIGGER full BEFORE INSERT ON events WHEN new.kind = 'attempt' "
        "BEGIN SELECT RAISE(ABORT, 'database or disk is full'); END"
    )
    lab.ask_up()
    lab.wait(MINUTE)
    assert lab.cloud.count("launch") == 0
    assert "disk is full" in lab.view()["alert"]
    db.execute("DROP TRIGGER full")
    lab.wait_for("running")
    caplog.clear()


def test_a_region_that_stays_unreachable_neither_alarms_nor_holds_up_a_removal(lab):
    def unless_east(method, region_of):
        def call(*arguments):
            if region_of(arguments[0]) == "east":
                raise Throttled("east cannot be reached")
            return method(*arguments)

        return call

    lab.cloud.launch = unless_east(lab.cloud.launch, lambda spec: spec.offer.region)
    lab.cloud.resources = unless_east(lab.cloud.resources, str)
    assert lab.up()["zone"] == "west-a"
    lab.wait(10 * MINUTE)
    assert lab.view()["alert"] is None
    lab.ask("remove")
    lab.wait_for("removed")


def test_a_launch_that_shows_up_long_after_it_was_given_up_is_deleted(lab):
    lab.cloud.lost_replies["launch"] = 1
    lab.cloud.unlisted_s = 10 * MINUTE
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vms, every_s=0.01)
    lab.ask("stop")
    lab.wait(HOUR)
    assert lab.cloud.kinds() == []
