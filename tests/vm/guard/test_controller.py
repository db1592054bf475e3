"""Warnings, the daemon's grace and powering off, under a fake clock."""

import os

import msgspec
import pytest

from gpud.remote.messages import LONGEST_LINE_BYTES
from gpud.vm.common.gpus import Client, Gpu, Gpus
from gpud.vm.common.power import Power
from gpud.vm.common.waits import parse_waits, waits_in_force
from gpud.vm.guard import controller as controller_module
from gpud.vm.guard.activity.rule import Sample
from gpud.vm.guard.activity.sensor import Reading
from gpud.vm.guard.stop.shutdown import let_work_end
from tests.support.waiting import eventually
from tests.vm.guard.clocked import QUIET, WORKING, Guard
from tests.vm.guard.contained import DEFAULT, OFF, TOKEN, short


def test_every_boot_waits_in_full_before_powering_off(vm):
    for _ in range(2):
        guard = Guard(vm)
        guard.run(1790)
        assert not vm.is_off
        guard.run(20)
        assert vm.is_off


def test_a_daemon_that_is_attached_but_silent_gets_a_minute(vm):
    guard = Guard(vm, short(100))
    assert guard.run(150, attached=True).stops_in_s == 0
    assert not vm.is_off
    guard.run(10, attached=True)
    assert vm.is_off


def test_work_during_that_minute_calls_the_stop_off(vm):
    guard = Guard(vm, short(100))
    guard.run(150, attached=True)
    guard.run(10, WORKING, attached=True)
    assert guard.run(100, attached=True).stops_in_s == 0
    assert not vm.is_off


def test_each_countdown_warns_once(vm, told):
    guard = Guard(vm)
    for _ in range(2):
        guard.run(10, WORKING)
        guard.run(590)
    warning = "this machine stops in 5 minutes: work has ended. Press Enter to keep it up."
    assert told == [warning, warning]


def test_a_restarted_guard_keeps_the_count_but_never_stops_on_its_first_sample(vm):
    guard = Guard(vm, short(100))
    guard.run(100)
    guard.now += 30
    guard.restart()
    guard.controller.observe(Reading(QUIET, Gpus(), []), guard.now, guard.now)
    assert guard.controller.report()["stops_in_s"] == controller_module.SETTLING_S


def test_the_guard_finishes_an_asked_stop_that_the_daemon_did_not(vm):
    guard = Guard(vm, OFF)
    guard.run(10, WORKING)
    assert guard.prepare_stop("ada asked").go and guard.report().has_stop_request
    assert guard.assert_stops_after(60, WORKING) == "ada asked"


def test_an_asked_stop_is_left_to_a_shutdown_that_has_begun(vm):
    guard = Guard(vm, OFF)
    assert guard.prepare_stop("ada asked").go
    let_work_end(vm.host, guard.launch, deadline=0)
    guard.run(110, WORKING)
    assert not vm.is_off and vm.stop_record()["reason"] == "ada asked"


def test_any_shutdown_leaves_the_marker_that_proves_a_copy_of_the_disk(vm):
    let_work_end(vm.host, Guard(vm).launch, deadline=0)
    report = Guard(vm, token=TOKEN[::-1]).run(10)
    assert (report.earlier_instances, report.last_stop) == ((TOKEN,), None)


def test_a_stop_that_never_came_is_not_reported_at_the_next_boot(vm):
    guard = Guard(vm)
    assert guard.prepare_stop("ada asked").go
    assert vm.stop_line().reason.text == "ada asked"
    guard.restart()  # A new guard has the record, but not the request.
    guard.run(310, WORKING)
    eventually(lambda: vm.stop_line() is None and not list(vm.root.glob("var/lib/gpud/stop-*")))
    assert Guard(vm).run(10).last_stop is None


def test_a_stop_that_was_called_off_never_comes_and_is_not_reported_at_the_next_boot(vm):
    guard = Guard(vm)
    assert guard.prepare_stop("ada asked").go
    assert vm.stop_line().reason.text == "ada asked"
    guard.controller.stopper.call_off(guard.now)
    eventually(lambda: vm.stop_line() is None and not list(vm.root.glob("var/lib/gpud/stop-*")))
    assert not guard.run(400, WORKING).has_stop_request and not vm.is_off
    assert Guard(vm).run(10).last_stop is None


@pytest.mark.parametrize("fault", ["missing", "not executable"])
def test_it_says_beforehand_that_it_cannot_stop(vm, fault):
    guard, poweroff = Guard(vm), vm.root / "usr/sbin/poweroff"
    assert guard.run(10).can_stop
    poweroff.unlink() if fault == "missing" else poweroff.chmod(0o644)
    assert not guard.run(10).can_stop


def test_a_power_off_that_fails_is_reported_and_tried_again(vm):
    working = (vm.root / "usr/sbin/poweroff").read_text()
    vm.stand_in("usr/sbin/poweroff", "echo Access denied; exit 1")
    guard = Guard(vm, short(20))
    report = guard.run(40)
    assert not report.can_stop
    assert report.alert == "It cannot stop itself: poweroff failed: Access denied"
    vm.write("usr/sbin/poweroff", working, 0o755)
    assert guard.run(30).can_stop and vm.is_off


def test_a_real_vm_records_the_reason_and_then_flushes_its_disks(vm, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "sync", lambda: flushed.append((vm.stop_record()["reason"], vm.is_off)))
    power = Power(vm.host._replace(contained=False), vm.boot(start=False))
    power.prepare("idle", "idle")
    power.off()
    assert flushed == [("idle", False)] and vm.is_off


def test_a_disk_that_takes_no_writes_blocks_neither_a_policy_nor_a_stop(vm):
    guard, lasting = Guard(vm, OFF), vm.root / "var/lib/gpud"
    away = lasting.rename(lasting.with_name("away"))
    guard.set_policy(short(20, revision=2))
    assert guard.run(40).policy_revision == 2 and vm.is_off
    away.rename(lasting)
    guard.run(10)
    assert waits_in_force(vm.host, guard.launch).revision == 2


def test_a_damaged_policy_file_gives_way_to_the_launch_policy(vm):
    launch = vm.boot(start=False)
    vm.write(f"var/lib/gpud/policy-{TOKEN}.json", '{"finished_s": ')
    assert waits_in_force(vm.host, launch) == (600, 1800, 7200, 21600, 1)


@pytest.mark.parametrize("wait", [0, -1, "10m", float("nan"), float("inf"), []])
def test_a_wait_that_makes_no_sense_is_refused(wait):
    assert parse_waits({**msgspec.to_builtins(DEFAULT), "holding_s": wait}) is None


@pytest.mark.parametrize(
    ("policy", "pause_s"), [(DEFAULT, 5), (OFF, 5), (short(30), 1), (short(3), 0.5)]
)
def test_short_waits_are_sampled_faster(vm, policy, pause_s):
    assert Guard(vm, policy).controller.pause_s == pause_s


def test_the_largest_report_is_within_the_daemons_bounds(vm):
    wild = "\x1b[2J\n\udcff" + "\U0001f525" * 5000
    vm.write("var/lib/gpud/instances", "".join(f"token-{n}\n" for n in range(101)))
    for number in range(100):  # the last instance left no marker of its stop
        vm.write(f"var/lib/gpud/stop-token-{number}.json", "{}")
    clients = tuple(Client(4_000_000 + n, wild, 81920.5) for n in range(9))
    gpus = Gpus(tuple(Gpu(n, wild, 0, 0, 1, clients, 70.5, wild) for n in range(100)), wild)
    report = Guard(vm).run(10, Sample(work=wild, doubt=wild), gpus=gpus)
    assert len(msgspec.json.encode(report)) < LONGEST_LINE_BYTES
    assert report.reason.isprintable() and len(report.gpus) == 64
    assert report.earlier_instances == tuple(f"token-{n}" for n in range(36, 100))
