"""The fail-safe's decision under a fake clock, and how it supervises the guard."""

import signal
import sys

import psutil
import pytest
from msgspec import json

from gpud.remote.bundle import guard_bundle
from gpud.vm.common.holds import Holds
from gpud.vm.common.host import read_launch
from gpud.vm.common.ps import Ps
from gpud.vm.failsafe import service as failsafe_module
from gpud.vm.failsafe.service import FailSafe, Supervisor
from tests.support.needs import program
from tests.support.waiting import eventually
from tests.vm.guard.contained import BUSY_GPU, DEFAULT, OFF, QUIET_GPU, SCRATCH, TOKEN, short

MINUTE, HOUR = 60, 3600
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch\n"


@pytest.fixture(autouse=True)
def needs_ps():
    program("ps")


def armed(vm, policy=DEFAULT):
    return FailSafe(vm.host, vm.boot(policy, start=False), now=0)


def leave_running(vm, command):
    """Not as a child of this process, which plays the fail-safe."""
    started = vm.run(["sh", "-c", f"{command} </dev/null >/dev/null 2>&1 & echo $!"])
    job = psutil.Process(int(started.stdout))
    eventually(lambda: job.cmdline()[:1] == command.split()[:1])
    return job


def assert_powers_off_at(vm, failsafe, moment):
    failsafe.check(moment - 1)
    assert not vm.is_off
    failsafe.check(moment)
    assert vm.is_off


@pytest.mark.parametrize("policy", [DEFAULT, short(3), short(5 * HOUR)])
def test_it_waits_thirty_minutes_whatever_the_policy(vm, policy):
    assert_powers_off_at(vm, armed(vm, policy), 30 * MINUTE)


def test_a_retry_that_the_shutdown_refuses_leaves_the_reason_for_the_stop(vm):
    failsafe = armed(vm)
    assert_powers_off_at(vm, failsafe, 30 * MINUTE)
    vm.stand_in("usr/sbin/poweroff", "echo already in progress; exit 1")
    failsafe.check(31 * MINUTE)
    assert "fail-safe" in vm.stop_record()["reason"]


def test_a_report_from_the_guard_restarts_the_wait(vm):
    failsafe = armed(vm)
    failsafe.note_report(29 * MINUTE)
    assert_powers_off_at(vm, failsafe, 59 * MINUTE)


def test_gpu_use_restarts_the_wait(vm):
    failsafe = armed(vm)
    vm.write("gpus.csv", BUSY_GPU)
    failsafe.check(HOUR)
    vm.write("gpus.csv", QUIET_GPU)
    assert_powers_off_at(vm, failsafe, HOUR + 30 * MINUTE)


def test_the_users_cpu_restarts_the_wait_and_a_sleeping_program_does_not(vm):
    launch = vm.boot(start=False)._replace(failsafe_wait_s=600)  # a second of CPU is then enough
    failsafe = FailSafe(vm.host, launch, now=0)
    job = leave_running(vm, "python3 -I -S -c 'while True: pass'")
    eventually(lambda: sum(job.cpu_times()[:2]) > 1.05)
    job.suspend()
    failsafe.check(HOUR)
    assert_powers_off_at(vm, failsafe, HOUR + 600)


def test_so_does_the_cpu_of_children_that_have_ended(vm):
    launch = vm.boot(start=False)._replace(failsafe_wait_s=600)
    failsafe = FailSafe(vm.host, launch, now=0)
    vm.write("spin.py", "import time\nwhile time.process_time() < 1.05: pass")
    leave_running(vm, "sh -c 'python3 -I -S spin.py; touch spun; sleep 600; exit'")
    eventually((vm.root / "spun").exists)
    failsafe.check(HOUR)
    assert_powers_off_at(vm, failsafe, HOUR + 600)


def test_a_hold_that_the_guard_took_still_stands(vm):
    failsafe = armed(vm)
    Holds(vm.host).hold_for(2 * HOUR, now=0)
    failsafe.check(2 * HOUR - 1)
    assert_powers_off_at(vm, failsafe, 2 * HOUR - 1 + 30 * MINUTE)


def test_typing_restarts_the_wait(vm, monkeypatch):
    failsafe = armed(vm)
    tmux = [program("tmux"), "-S", "tmux.sock"]
    vm.run([*tmux, "new", "-d", "sh", ";", "send-keys", "touch typed", "Enter"], check=True)
    eventually((vm.root / "typed").exists)
    failsafe.check(HOUR)
    monkeypatch.setattr(failsafe_module, "TYPING_S", 0)
    assert_powers_off_at(vm, failsafe, HOUR + 30 * MINUTE)


def test_files_on_scratch_block_it(vm):
    failsafe = armed(vm)
    checkpoint = vm.write(f"{SCRATCH[1:]}/model.pt", "weights")
    failsafe.check(HOUR)
    checkpoint.unlink()
    assert_powers_off_at(vm, failsafe, HOUR + 30 * MINUTE)


def test_a_gpu_that_cannot_be_read_gets_the_long_wait_if_a_program_might_be_using_it(vm):
    failsafe = armed(vm)
    vm.write("gpus.csv", MISMATCH)
    leave_running(vm, "sleep 600")
    assert_powers_off_at(vm, failsafe, 6 * HOUR)


def test_a_broken_driver_alone_does_not_keep_it_up(vm):
    vm.write("gpus.csv", MISMATCH)
    assert_powers_off_at(vm, armed(vm), 30 * MINUTE)


@pytest.mark.parametrize(
    ("launched", "saved", "stops"),
    [(OFF, None, False), (DEFAULT, OFF, False), (OFF, DEFAULT, True)],
)
def test_the_policy_in_force_can_turn_it_off(vm, launched, saved, stops):
    failsafe = armed(vm, launched)
    if saved:
        vm.write(f"var/lib/gpud/policy-{TOKEN}.json", json.encode(saved).decode())
    failsafe.check(1000 * HOUR)
    assert vm.is_off is stops


@pytest.mark.skipif(sys.platform != "linux", reason="a real VM runs Linux")
def test_ps_takes_the_question_that_a_real_vm_asks(vm, monkeypatch):
    monkeypatch.setattr("gpud.vm.common.ps.USER_UIDS", [psutil.Process().uids().effective])
    assert psutil.Process().pid in Ps(vm.host._replace(contained=False)).marked()


def test_a_guard_that_hangs_is_replaced(vm, monkeypatch):
    vm.boot(start=False)
    (vm.root / "var/lib/gpud/gpud-guard.pyz").write_bytes(guard_bundle().data)
    supervisor = Supervisor(vm.host)
    with monkeypatch.context() as contained:
        contained.setenv("GPUD_ROOT", vm.host.root)
        eventually(lambda: supervisor.tick(0.1))
        hung = vm.guard_process()
        hung.send_signal(signal.SIGSTOP)
        supervisor.tick(0)

        clock = failsafe_module.time.monotonic
        later = type("Later", (), {"monotonic": lambda: clock() + failsafe_module.HUNG_AFTER_S + 1})
        contained.setattr(failsafe_module, "time", later)
        eventually(lambda: supervisor.tick(0.1))
    assert vm.guard_process() not in (None, hung)


@pytest.mark.parametrize(("hardware", "is_armed"), [("same", True), ("other", False), ("", False)])
def test_without_its_boot_script_the_unit_acts_only_on_the_same_instance(vm, hardware, is_armed):
    vm.write("sys/class/dmi/id/product_uuid", hardware and "same")
    vm.boot(start=False)
    vm.halt()
    vm.write("sys/class/dmi/id/product_uuid", hardware)
    assert bool(read_launch(vm.host)) is is_armed
