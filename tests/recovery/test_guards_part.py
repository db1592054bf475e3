"""What the guard does for recovery and adoption. Every path is beneath a folder of the test's."""

import json

import pytest

from gpud.clouds.errors import LoginFailed
from gpud.vm.common.host import Host, Launch, read_launch
from gpud.vm.common.power import Power
from tests.simulation.lab import MINUTE, SETTINGS

LAUNCH = Launch("token", {}, 4, [], 1800)


@pytest.fixture
def host(tmp_path):
    for folder in ("usr/sbin", "run/gpud", "var/lib/gpud"):
        (tmp_path / folder).mkdir(parents=True)
    return Host(str(tmp_path), contained=True)


@pytest.mark.parametrize("may", [True, False])
def test_nothing_powers_off_a_vm_that_may_not_be(tmp_path, host, may):
    stand_in = tmp_path / "usr/sbin/poweroff"
    stand_in.write_text('#!/bin/sh\n: >"$0.ran"\n')
    stand_in.chmod(0o755)
    Power(host, LAUNCH._replace(may_power_off=may)).off()
    assert (tmp_path / "usr/sbin/poweroff.ran").exists() == may


def test_it_expects_the_gpus_that_a_resize_left(tmp_path, host):
    (tmp_path / "run/gpud/launch.json").write_text(json.dumps(LAUNCH._asdict()))
    assert read_launch(host).gpu_count == 4
    (tmp_path / "var/lib/gpud/policy-token.json").write_text('{"gpu_count": 1}')
    assert read_launch(host).gpu_count == 1


def test_it_stops_a_machine_whose_login_has_expired(lab, cloud, laptop):
    laptop.up(idle="off")
    cloud.failing = dict.fromkeys(["instances", "resources", "stop"], LoginFailed("Log in."))
    laptop("stop", name="lab")
    lab.wait(MINUTE)
    view = laptop.view()
    assert (cloud.vm.state, view["state"]) == ("stopped", "stopping")
    assert view["is_stop_unconfirmed"]
    cloud.failing = {}
    assert laptop.wait_for("stopped")["reason"] == "you asked for it"


def test_a_warning_does_not_call_a_budget_spent_while_some_is_left(computer):
    laptop = computer(SETTINGS + "[budget]\nmonth = 0.2\n")
    laptop.up(idle="off")
    assert laptop.wait_for("stopped")["reason"].endswith("is spent")
    assert "is running out" in laptop.messages("warning")[0]


def test_it_stops_a_machine_that_an_expired_login_cannot_remove(lab, cloud, laptop):
    laptop.up(idle="off")
    cloud.failing = dict.fromkeys(["instances", "resources", "delete"], LoginFailed("Log in."))
    laptop("remove", name="lab")
    lab.wait(MINUTE)
    assert (cloud.vm.state, laptop.view()["state"]) == ("stopped", "removing")
    cloud.failing = {}
    lab.wait_until(lambda: not laptop.names(), every_s=5)


def test_its_record_gives_back_the_spending_of_a_lost_database(lab, cloud, laptop):
    laptop.up(idle="off")
    lab.wait(60 * MINUTE)
    laptop.lose()
    lab.wait(6 * MINUTE)
    assert laptop("cost")["total"]["hours"] == pytest.approx(1.1, abs=0.02)


def test_a_parked_machine_that_is_recovered_is_counted(lab, cloud, laptop):
    cloud.copy_s = 1
    laptop.up()
    laptop.stop()
    laptop("park", name="lab")
    laptop.wait_for("parked")
    laptop.lose()
    monthly = laptop.view()["stopped_per_month"]
    lab.loop.suspend(730 * 60 * MINUTE)
    assert laptop("cost", days=40)["total"]["total"] == pytest.approx(monthly, abs=0.01) != 0
