from contextlib import closing

import pytest

from gpud.clouds.errors import Invalid, LoginFailed, OutcomeUnknown, Throttled
from gpud.errors import GpudError, UsageError
from tests.simulation.lab import DAY, HOUR, MINUTE, Lab

ONE_MACHINE = ["disk", "firewall", "instance", "request"]
TO_WEST = {"filters": {"regions": ["west"]}}


def with_thesis(lab, **options):
    lab.up(idle="off", **options)
    lab.cloud.contents[lab.cloud.vm.disk].add("thesis")


def stop(lab):
    lab.ask("stop")
    lab.wait(5 * MINUTE)


def ask_move(lab, options):
    plan = lab.run(lab.daemon.moves.plan_move("lab", options))
    lab.run(lab.daemon.moves.move("lab", options, plan["offer"]["price_per_hour"]))
    return plan


def assert_whole(lab):
    """One running instance with the file on it, and nothing else."""
    lab.wait_for("running", within_s=3 * HOUR)
    lab.wait(5 * MINUTE)
    assert "thesis" in lab.cloud.contents[lab.cloud.vm.disk]
    assert (lab.cloud.kinds(), lab.view()["alert"]) == (ONE_MACHINE, None)


def test_scenario_21_a_stranded_machine_takes_its_disk_to_another_zone(lab):
    with_thesis(lab)
    stop(lab)
    old_disk = lab.cloud.vm.disk
    lab.cloud.full = {"east-a"}
    lab.ask_up()
    lab.wait_until(lambda: len(lab.cloud.vms) == 2, HOUR)
    assert old_disk in lab.cloud.things
    assert_whole(lab)
    assert lab.view()["zone"] == "east-b"


def test_scenario_21_with_its_region_full_it_offers_the_ways_out_and_changes_nothing(lab):
    with_thesis(lab, filters={"regions": ["west"]})
    stop(lab)
    lab.cloud.full = {"west-a"}
    failure = lab.up()["failure"]
    for way in ("--wait 1h", "gpud move lab --region east", "$2.00 and roughly 33m", "--gpu none"):
        assert way in failure
    assert (lab.cloud.kinds(), lab.cloud.vm.state) == (ONE_MACHINE, "stopped")


@pytest.mark.slow
def test_it_leaves_its_region_unasked_only_where_the_settings_allow(lab):
    with_thesis(lab)
    stop(lab)
    lab.cloud.full = {"east-a", "east-b"}
    assert lab.up()["state"] == "stopped"
    lab.configure('[defaults]\nmove_regions = ["west"]')
    lab.ask_up()
    assert_whole(lab)
    assert lab.view()["region"] == "west"


@pytest.mark.slow
def test_a_move_says_when_it_pays_for_itself_and_the_machine_keeps_its_new_needs(lab):
    with_thesis(lab)
    with pytest.raises(GpudError, match="already on the best"):
        ask_move(lab, {"cheapest": True})
    with pytest.raises(UsageError, match=r"--recipe .* `gpud sync lab: lab-2:`"):
        ask_move(lab, {"filters": {"clouds": ["aws"]}})
    lab.cloud.prices["north-a"] = 0.40
    lab.wait(2 * HOUR)
    lab.offers()
    lab.wait(5)
    assert "pays for itself after 4 hours" in ask_move(lab, {"cheapest": True})["notes"][-1]
    assert lab.state() == "moving"
    assert_whole(lab)
    ask_move(lab, {"filters": {"market": "on-demand"}})
    assert_whole(lab)
    stop(lab)
    assert (lab.up()["market"], lab.view()["region"]) == ("on-demand", "north")


@pytest.mark.slow
def test_a_move_that_finds_no_room_leaves_a_machine_that_starts_where_it_was(lab):
    with_thesis(lab)
    lab.cloud.full = {"west-a"}
    ask_move(lab, TO_WEST)
    assert "west-a" in lab.wait_for("stopped", within_s=3 * HOUR)["failure"]
    lab.ask_up()
    assert_whole(lab)
    assert lab.view()["region"] == "east"


def test_a_move_whose_stop_is_refused_leaves_the_machine_running(lab):
    with_thesis(lab)
    lab.cloud.vm.scratch_short_gb = 10
    lab.wait(10)
    ask_move(lab, TO_WEST)
    assert "not moved" in lab.wait_for("running", within_s=2 * MINUTE)["failure"]
    assert lab.cloud.count("delete") == 0


@pytest.mark.slow
def test_an_instance_that_the_cloud_restarts_during_its_deletion_is_still_deleted(lab):
    with_thesis(lab)
    stop(lab)
    first = lab.cloud.vm

    def restart_once(method):
        if method == "delete" and first.state == "stopped":
            lab.cloud.boot(first)

    lab.cloud.on_call = restart_once
    ask_move(lab, TO_WEST)
    assert_whole(lab)
    assert (first.boots, first.state) == (2, "gone")


def moving_lab(folder):
    lab = Lab(folder)
    lab.cloud.copy_s = 5
    with_thesis(lab)
    ask_move(lab, TO_WEST)
    lab.cloud.calls.clear()
    return lab


def calls_of_a_move(folder):
    with closing(moving_lab(folder)) as lab:
        lab.wait_for("running")
        lab.wait_until(lambda: lab.cloud.kinds() == ONE_MACHINE)
        return len(lab.cloud.calls)


def kill_at(number):
    def fault(lab):
        lab.wait_until(lambda: len(lab.cloud.calls) > number, every_s=0.05)
        lab.restart_daemon(after_s=number % 3 * 40)

    return fault


def fail_at(number, error, after_effect=False):
    def fault(lab):
        def on_call(method):
            if len(lab.cloud.calls) == number + 1:
                if not after_effect:
                    raise error
                lab.cloud.lost_replies[method] = 1

        lab.cloud.on_call = on_call

    return fault


@pytest.mark.parametrize(
    "fault_at",
    [
        kill_at,
        lambda number: fail_at(number, OutcomeUnknown("timed out")),
        lambda number: fail_at(number, None, after_effect=True),
        lambda number: fail_at(number, Throttled("slow down")),
        lambda number: fail_at(number, LoginFailed("expired")),
        lambda number: fail_at(number, Invalid("denied")),
    ],
    ids=["kill", "timeout", "lost reply", "throttle", "login", "refusal"],
)
@pytest.mark.slow
def test_a_move_survives_a_fault_at_each_of_its_cloud_calls_in_turn(tmp_path, fault_at):
    count = calls_of_a_move(tmp_path / "count")
    assert count > 30
    for number in range(count):
        with closing(moving_lab(tmp_path / str(number))) as lab:
            fault_at(number)(lab)
            lab.wait_until(lambda lab=lab: lab.state() != "moving", HOUR, every_s=5)
            if lab.view()["failure"]:  # a refusal ends the move, and the user asks again
                assert "denied" in lab.view()["failure"] or "expired" in lab.view()["failure"]
                ask_move(lab, TO_WEST)
            assert_whole(lab)
            assert lab.view()["region"] == "west", number


def test_parking_deletes_the_disk_only_once_its_copy_is_complete_and_up_undoes_it(lab):
    with_thesis(lab)
    with pytest.raises(GpudError, match="gpud stop lab"):
        lab.run(lab.daemon.moves.park("lab"))
    stop(lab)
    lab.run(lab.daemon.moves.park("lab"))
    lab.wait(20 * MINUTE)
    assert (lab.state(), "disk" in lab.cloud.kinds()) == ("moving", True)
    assert lab.wait_for("parked")["stopped_per_month"] == 5
    lab.restart_daemon(after_s=MINUTE)
    lab.wait(MINUTE)
    assert lab.cloud.kinds() == ["firewall", "image", "snapshot", "snapshot"]

    lab.cloud.failing["launch"] = Invalid("denied")
    assert lab.up()["state"] == "parked"
    lab.cloud.failing.clear()
    lab.ask_up()
    assert_whole(lab)


@pytest.mark.slow
def test_scenario_30_a_snapshot_that_fails_keeps_the_disk(lab):
    with_thesis(lab)
    stop(lab)
    lab.run(lab.daemon.moves.park("lab"))
    lab.wait(MINUTE)
    lab.cloud.failing["save_disk"] = Invalid("the snapshot failed")
    lab.wait_for("stopped")
    lab.wait(MINUTE)
    assert lab.cloud.kinds() == ["disk", "firewall"]
    lab.cloud.failing.clear()
    lab.ask_up()
    assert_whole(lab)


@pytest.mark.parametrize(("keys", "state"), [({}, "stopped"), ({"park_after": "7d"}, "parked")])
def test_park_after_is_off_by_default(lab, keys, state):
    with_thesis(lab, keys=keys)
    stop(lab)
    lab.loop.suspend(8 * DAY)
    lab.wait(HOUR)
    assert lab.state() == state
    lab.ask("remove")
    lab.wait_for("removed")
    assert lab.cloud.kinds() == []


@pytest.mark.slow
def test_parking_does_not_trust_an_earlier_copy_that_has_since_been_deleted(lab):
    with_thesis(lab)
    lab.cloud.full = {"west-a"}
    ask_move(lab, TO_WEST)
    lab.wait_for("stopped", within_s=3 * HOUR)
    lab.cloud.things = {key: each for key, each in lab.cloud.things.items() if each.kind != "image"}
    lab.run(lab.daemon.moves.park("lab"))
    lab.wait_for("parked", within_s=HOUR)
    lab.wait(5 * MINUTE)
    assert [each.kind for each in lab.cloud.holds("thesis")] == ["image"]


def test_calling_a_move_off_calls_off_its_stop(lab):
    with_thesis(lab)
    ask_move(lab, TO_WEST)
    lab.ask("cancel")
    assert_whole(lab)
    assert lab.cloud.count("stop") == 0


@pytest.mark.slow
def test_the_price_of_a_move_that_never_happened_raises_no_later_limit(lab):
    with_thesis(lab)
    stop(lab)
    lab.cloud.full = set(lab.cloud.prices)
    ask_move(lab, {"filters": {"market": "on-demand"}})
    lab.wait_for("stopped", within_s=HOUR)
    lab.cloud.full.clear()
    lab.cloud.prices |= {"east-a": 2.50, "east-b": 2.50}
    lab.run(lab.daemon.policies.set_policy({}, "lab", {"start_at": "10:00"}))
    lab.wait(3 * HOUR)
    assert "its schedule starts it" in lab.messages("asked")
    assert lab.cloud.live == []


@pytest.mark.slow
def test_up_joins_the_move_of_a_machine_that_has_no_instance(lab):
    with_thesis(lab)
    lab.cloud.preempt(lab.cloud.vm)
    lab.wait(5 * MINUTE)
    ask_move(lab, TO_WEST)
    assert lab.ask_up()["action"] == "none"
    assert_whole(lab)
    assert lab.view()["region"] == "west"


@pytest.mark.slow
def test_a_machine_that_is_stopped_as_its_move_ends_can_be_brought_up(lab):
    with_thesis(lab)
    ask_move(lab, {"filters": {"market": "on-demand"}})
    lab.wait_until(lambda: len(lab.cloud.vms) == 2, HOUR, every_s=0.05)
    stop(lab)
    assert (lab.up()["state"], lab.view()["market"]) == ("running", "on-demand")


def test_a_machine_whose_move_died_before_booting_can_be_brought_up_again_and_again(lab):
    with_thesis(lab)
    ask_move(lab, TO_WEST)
    lab.wait_until(lambda: len(lab.cloud.vms) == 2, 2 * HOUR, every_s=5)
    lab.wait(2)
    lab.cloud.end(lab.cloud.vm, "api")
    lab.wait_for("stopped")
    lab.up()
    stop(lab)
    assert lab.up()["state"] == "running"


def test_a_deletion_that_was_cut_short_spares_a_machine_that_is_at_work_again(lab):
    with_thesis(lab)
    stop(lab)
    lab.cloud.failing["delete"] = Throttled("slow down")
    ask_move(lab, TO_WEST)
    lab.wait(10)
    lab.kill_daemon()
    lab.cloud.failing.clear()
    lab.cloud.boot(lab.cloud.vm)
    lab.cloud.work(lab.cloud.vm)
    lab.wait(HOUR)
    lab.start_daemon()
    lab.wait(MINUTE)
    assert (lab.state(), "not moved" in lab.view()["failure"]) == ("running", True)
    assert lab.cloud.kinds() == ONE_MACHINE


def test_a_move_to_another_gpu_drops_the_sizes_that_were_chosen_for_the_old_one(lab):
    big, *others = lab.cloud.prices
    lab.cloud.shapes = {big: {"cpus": 16}} | {zone: {"gpu": "T4"} for zone in others}
    lab.up(filters={"cpus": 16})
    offer = ask_move(lab, {"filters": {"gpu": "T4"}, "cheapest": True})["offer"]
    assert (offer["gpu"], offer["cpus"]) == ("T4", 4)


@pytest.mark.slow
def test_the_old_disk_cannot_be_dropped_in_the_middle_of_a_move(lab):
    with_thesis(lab)
    ask_move(lab, TO_WEST)
    lab.wait_until(lambda: lab.daemon.reconciler.named("lab").machine.old_disks, 3 * HOUR, 0.1)
    with pytest.raises(GpudError, match="not been checked yet"):
        lab.run(lab.daemon.moves.drop_old_disks("lab"))
    assert_whole(lab)
