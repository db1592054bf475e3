import pytest

from gpud.clouds.errors import NotFound, OutcomeUnknown
from gpud.machines import gc
from tests.simulation.cloud import new_host_key
from tests.simulation.lab import HOUR, MINUTE

ONE_MACHINE = ["disk", "firewall", "instance", "request"]


@pytest.fixture
def interrupted(lab):
    lab.up()
    lab.cloud.contents[lab.cloud.vm.disk].add("thesis")
    lab.cloud.preempt(lab.cloud.vm)
    lab.wait_for("stopped")
    lab.wait(MINUTE)
    return lab


def test_an_interrupted_idle_machine_keeps_only_its_disk_and_stays_stopped(interrupted):
    lab = interrupted
    lab.wait(HOUR)
    assert (lab.state(), lab.view()["reason"]) == ("stopped", "the cloud preempted it")
    assert lab.cloud.kinds() == ["disk", "firewall"]


@pytest.mark.slow
def test_up_restores_it_in_any_zone_of_its_region_as_a_new_instance(interrupted):
    lab = interrupted
    lab.cloud.full = {"east-a"}
    lab.cloud.prices["west-a"] = 0.10
    assert lab.up()["zone"] == "east-b"
    assert "thesis" in lab.cloud.contents[lab.cloud.vm.disk]
    lab.wait(MINUTE)
    assert lab.cloud.kinds() == ONE_MACHINE
    assert lab.cloud.vm.spec.tags.generation == 2


def test_the_old_disk_stays_if_the_new_one_cannot_be_shown_to_be_its_copy(interrupted):
    lab = interrupted
    (old_disk,) = [each.id for each in lab.cloud.things.values() if each.kind == "disk"]
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.live, HOUR)
    lab.cloud.contents[lab.cloud.vm.disk].clear()
    lab.wait(10 * MINUTE)
    assert old_disk in lab.cloud.things
    assert old_disk in lab.view()["alert"]
    assert lab.view()["stopped_per_month"] == 8 + 8 + 5
    lab.run(lab.daemon.moves.drop_old_disks("lab"))
    lab.wait(MINUTE)
    assert (lab.cloud.kinds(), lab.view()["alert"]) == (ONE_MACHINE, None)


@pytest.mark.slow
def test_a_restore_survives_the_daemon_being_killed_again_and_again(interrupted):
    lab = interrupted
    lab.ask_up()
    for attempt in range(400):
        lab.wait(0.13 * (attempt % 9) + (20 if "copying" in lab.view()["reason"] else 0.5))
        lab.restart_daemon()
        if lab.state() == "running":
            break
    lab.wait(2 * MINUTE)
    assert lab.state() == "running"
    assert "thesis" in lab.cloud.contents[lab.cloud.vm.disk]
    assert (lab.cloud.kinds(), len(lab.cloud.vms)) == (ONE_MACHINE, 2)


def test_a_disk_that_was_deleted_elsewhere_gives_an_error_and_no_blank_machine(interrupted):
    lab = interrupted
    lab.cloud.things = {key: each for key, each in lab.cloud.things.items() if each.kind != "disk"}
    assert "does not exist" in lab.up()["failure"]
    assert lab.cloud.live == []


@pytest.mark.slow
def test_a_working_machine_is_restarted_after_preemption_three_times_at_most(lab):
    lab.up()
    for instances in (2, 3, 4, 4):
        lab.cloud.work(lab.cloud.vm)
        lab.wait(10)
        lab.cloud.preempt(lab.cloud.vm)
        lab.wait(30 * MINUTE)
        assert len(lab.cloud.vms) == instances
    assert lab.state() == "stopped"


def test_scenario_10_rm_cancels_the_request_first_and_leaves_nothing(lab):
    lab.cloud.full = {"east-a", "east-b"}
    lab.up()
    lab.up("neighbour")
    lab.cloud.failing["delete"] = OutcomeUnknown("InternalError")
    lab.ask("remove")
    lab.restart_daemon(after_s=MINUTE)
    lab.wait(5 * MINUTE)
    assert lab.state() == "removing"
    lab.cloud.failing.clear()
    lab.wait_for("removed")
    assert lab.cloud.kinds() == ONE_MACHINE
    assert {each.tags.machine_name for each in lab.cloud.things.values()} == {"neighbour"}


def test_scenario_10_rm_during_a_restore_takes_the_copy_too(interrupted):
    lab = interrupted
    lab.ask_up()
    lab.wait_until(lambda: "image" in lab.cloud.kinds())
    lab.ask("remove")
    lab.wait_for("removed")
    assert lab.cloud.kinds() == []


def test_scenario_23_the_new_address_is_used_when_another_vm_takes_the_old_one(lab):
    lab.up()
    first = lab.cloud.vm
    old_address = first.address
    lab.up("other")
    lab.kill_daemon()
    lab.cloud.boot(first)
    lab.cloud.live[1].address = old_address
    lab.wait(MINUTE)
    lab.start_daemon()
    lab.wait(10)
    assert lab.ask("access")["address"] == first.address != old_address
    assert (lab.view()["guarded"], lab.view()["alert"]) == (True, None)


def test_scenario_23_an_unexplained_key_change_is_refused_with_a_way_out(lab):
    lab.up()
    lab.cloud.vm.host_key = new_host_key()
    lab.wait(20)
    assert "gpud up lab --repin" in lab.view()["alert"]
    assert not lab.view()["guarded"]
    assert "host key" in lab.up()["failure"]
    lab.ask("stop")
    lab.wait_for("stopped")
    assert lab.up(repin=True)["guarded"]


@pytest.mark.slow
def test_a_new_instance_that_dies_before_booting_does_not_cost_the_kept_disk(interrupted):
    lab = interrupted
    lab.ask_up()
    lab.wait_until(lambda: lab.view()["instance_id"], HOUR)
    dying = lab.cloud.vm
    dying.state, dying.cause, dying.changed_at = "stopping", "no_capacity", lab.cloud.clock()
    lab.wait(10)
    dying.state = "gone"
    lab.wait_for("running", within_s=HOUR)
    assert "thesis" in lab.cloud.contents[lab.cloud.vm.disk]


@pytest.mark.slow
def test_a_disk_is_kept_if_its_instance_ran_and_went_while_nobody_looked(interrupted):
    lab = interrupted
    lab.ask_up()
    lab.wait_until(lambda: lab.view()["instance_id"], HOUR)
    lab.kill_daemon()
    lab.wait(20 * MINUTE)
    lab.cloud.contents[lab.cloud.vm.disk].add("chapter two")
    lab.cloud.vm.state = "gone"
    lab.start_daemon()
    lab.wait_for("stopped")
    lab.up()
    assert {"thesis", "chapter two"} <= lab.cloud.contents[lab.cloud.vm.disk]


@pytest.mark.slow
def test_a_copy_that_someone_deleted_is_made_again(interrupted):
    lab = interrupted
    lab.cloud.full = set(lab.cloud.prices)
    assert lab.up()["state"] == "stopped"
    lab.cloud.full.clear()
    lab.cloud.things = {key: each for key, each in lab.cloud.things.items() if each.kind != "image"}
    assert lab.up()["state"] == "running"


@pytest.mark.slow
def test_a_copy_that_goes_missing_is_not_taken_for_a_missing_disk(interrupted):
    lab = interrupted
    lab.ask_up()
    lab.wait_until(lambda: lab.view()["old_disks"], HOUR, every_s=0.1)
    lab.cloud.contents[lab.cloud.vm.disk].add("chapter two")
    lab.cloud.preempt(lab.cloud.vm)
    lab.wait(5 * MINUTE)
    lab.cloud.failing["save_disk"] = NotFound("the snapshot does not exist")
    lab.up()
    lab.cloud.failing.clear()
    lab.up()
    assert "chapter two" in lab.cloud.contents[lab.cloud.vm.disk]


def test_rm_takes_a_copy_that_is_too_new_to_be_listed(interrupted):
    lab = interrupted
    lab.wait(10 * MINUTE)
    lab.cloud.unlisted_s = 60
    lab.ask_up()
    lab.wait_until(lambda: "image" in lab.cloud.kinds())
    lab.ask("remove")
    lab.wait_for("removed")
    assert lab.cloud.kinds() == []


@pytest.mark.slow
def test_what_is_written_off_is_remembered_however_many_refusals_follow(interrupted, monkeypatch):
    lab = interrupted
    monkeypatch.setattr(gc, "TOKENS_KEPT", 5)
    lab.cloud.failing["delete"] = OutcomeUnknown("InternalError")
    lab.run(lab.daemon.moves.park("lab"))
    lab.wait_for("parked", within_s=HOUR)
    lab.cloud.full = set(lab.cloud.prices)
    lab.cloud.failing["save_disk"] = NotFound("the disk does not exist")
    lab.up(wait="10m")
    lab.cloud.failing.clear()
    lab.wait(5 * MINUTE)
    assert "disk" not in lab.cloud.kinds()


def test_a_command_that_ends_after_rm_does_not_bring_the_record_back(lab):
    lab.up()
    lab.wait(10 * MINUTE)
    lab.loop.delays = [(0, 80)]
    growing = lab.loop.create_task(lab.daemon.policies.grow_disk("lab", 200))
    lab.wait(0.01)
    lab.ask("remove")
    lab.wait_for("removed", within_s=70)
    lab.run(growing)
    assert lab.up()["state"] == "running"
