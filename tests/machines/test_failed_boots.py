"""Instances that a cloud accepts and does not bring up, or takes away while they are stopped."""

import pytest
from msgspec.structs import replace

from tests.simulation.lab import DAY, MINUTE

DENIED = "the cloud may not use the disk's key"


def show_as(lab, monkeypatch, **facts):
    """Has the cloud's listings say these things of every instance that is not up."""
    plain = lab.cloud._instance

    def changed(vm):
        return plain(vm) if vm.state in ("starting", "running") else replace(plain(vm), **facts)

    monkeypatch.setattr(lab.cloud, "_instance", changed)


def test_a_launch_that_the_cloud_ends_costs_its_region_and_its_request_goes_first(lab, monkeypatch):
    show_as(lab, monkeypatch, boot_failure=DENIED)
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vms, every_s=0.01)
    lab.cloud.end(lab.cloud.vm, "other")
    lab.wait_for("running")
    assert [vm.spec.offer.zone for vm in lab.cloud.vms] == ["east-a", "west-a"]
    assert any(DENIED in message for message in lab.messages())
    calls = [call for call in lab.cloud.calls if call in ("launch", "delete")]
    assert calls[:2] == ["launch", "delete"]


def test_a_start_that_the_cloud_calls_off_names_the_cause_and_keeps_the_disk(lab, monkeypatch):
    lab.up()
    lab.ask("stop")
    lab.wait_for("stopped")
    show_as(lab, monkeypatch, boot_failure=DENIED)
    lab.ask_up()
    lab.wait_until(lambda: lab.cloud.vm.state == "starting")
    lab.cloud._change(lab.cloud.vm, "stopped", "other")
    assert DENIED in lab.wait_for("stopped")["reason"]
    assert (lab.cloud.count("launch"), "disk" in lab.cloud.kinds()) == (1, True)


def test_a_machine_whose_host_key_cannot_be_had_is_stopped(lab, monkeypatch):
    monkeypatch.setattr(lab.cloud, "host_keys", lambda instance: [])
    lab.up()
    lab.wait(3 * MINUTE)
    assert (lab.cloud.vm.state, "disk" in lab.cloud.kinds()) == ("stopped", True)
    assert "host key" in lab.view()["reason"]


@pytest.mark.slow
def test_a_stopped_instance_that_ended_long_ago_is_replaced_and_not_started(lab):
    lab.up()
    lab.ask("stop")
    lab.wait_for("stopped")
    lab.kill_daemon()
    lab.cloud.vms.clear()
    lab.wait(10 * DAY)
    lab.start_daemon()
    assert lab.up()["state"] == "running"
    assert lab.cloud.count("start") == 0


def test_the_time_of_a_stop_is_not_counted_where_the_cloud_does_not_bill_it(lab, monkeypatch):
    show_as(lab, monkeypatch, is_billed_stopping=False)
    monkeypatch.setattr("tests.simulation.cloud.SHUTDOWN_S", 9 * MINUTE)
    lab.up()
    lab.ask("stop")
    lab.wait(5 * MINUTE)
    view = lab.view()
    lab.wait_for("stopped")
    assert lab.run(lab.daemon.costs.cost("machine", days=2))["total"]["hours"] < 2 / 60
    assert view["state"] == "stopping" and "still billing" not in view["reason"]
