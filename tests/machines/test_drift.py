"""What a person does in the cloud's console stands."""

import pytest

from tests.simulation.lab import HOUR, MINUTE


def test_price_gpus_and_cost_follow_a_resize(lab):
    lab.cloud.shapes["east-b"] = {"instance_type": "l4.big", "gpu_count": 4, "price_per_hour": 4.0}
    lab.up(idle="off")
    vm = lab.cloud.vm
    lab.cloud.stop_in_console(vm)
    lab.wait_for("stopped")
    lab.cloud.resize(vm, "l4.big")
    lab.wait(2 * MINUTE)
    view = lab.view()
    assert (view["state"], view["instance_type"]) == ("stopped", "l4.big")
    assert (view["gpu_count"], view["price_per_hour"], view["zone"]) == (4, 4.0, "east-a")
    spent = lab.daemon.history.ledger.tables.spent
    before = spent("").compute
    lab.cloud.boot(vm)
    lab.wait(HOUR)
    assert spent("").compute - before == pytest.approx(4.0, abs=0.2)


def test_a_resize_to_a_type_with_no_price_is_told(lab):
    lab.up(idle="off")
    lab.cloud.resize(lab.cloud.vm, "odd.large")
    lab.wait(5 * MINUTE)
    assert (lab.view()["instance_type"], lab.view()["price_per_hour"]) == ("odd.large", 0.9)
    assert ["old price" in each for each in lab.messages("alert")] == [True]


def test_a_machine_that_is_deleted_with_its_disk_stops_costing_and_is_not_made_again(lab):
    lab.up(idle="off")
    vm = lab.cloud.vm
    lab.cloud.end(vm, "api")
    del lab.cloud.things[vm.disk]
    view = lab.wait_for("failed", within_s=30 * MINUTE)
    assert ("deleted outside gpud" in view["reason"], view["billing_per_hour"]) == (True, 0)
    lab.wait(MINUTE)
    assert (lab.cloud.count("launch"), lab.cloud.kinds()) == (1, [])


def test_a_disk_that_one_listing_leaves_out_is_not_lost(lab):
    lab.up(idle="off")
    vm = lab.cloud.vm
    disk = lab.cloud.things.pop(vm.disk)
    lab.cloud.end(vm, "api")
    lab.wait_for("stopped")
    lab.wait(2 * MINUTE)
    lab.cloud.things[vm.disk] = disk
    lab.wait(HOUR)
    assert (lab.state(), lab.messages("alert")) == ("stopped", [])


def test_a_start_that_was_agreed_at_the_old_price_does_not_take_the_new_one(lab):
    lab.cloud.shapes["east-b"] = {"instance_type": "l4.big", "price_per_hour": 4.0}
    lab.up()
    lab.ask("stop")
    lab.wait_for("stopped")
    lab.cloud.resize(lab.cloud.vm, "l4.big")
    assert "above the limit" in lab.up()["failure"]
    assert lab.cloud.count("start") == 0
