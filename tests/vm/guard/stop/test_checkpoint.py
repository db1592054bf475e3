"""A stop that ends work lets it write a checkpoint to scratch first, and keeps that."""

import signal

import pytest
from msgspec.structs import replace

from gpud.vm.guard.scratch.backup import restore
from gpud.vm.guard.stop import checkpoint
from tests.support.waiting import eventually
from tests.vm.guard.clocked import EPOCH, WORKING, Guard
from tests.vm.guard.contained import OFF, SCRATCH, Vm, short
from tests.vm.guard.scratch.test_backup import (
    LARGE,
    contents,
    put,
    run,
    scratch,
    start_again,
    without_room,
)

EVENINGS = replace(OFF, stop_at=("19:00",))
TRAIN = f"""
import pathlib, signal, sys, time
def checkpoint(*_):
    time.sleep(0.2)
    pathlib.Path("{SCRATCH[1:]}/last.pt").write_text("checkpoint")
    print("saved", flush=True)
    pathlib.Path("{SCRATCH[1:]}/last.pt.done").touch()
    sys.exit()
signal.signal(signal.SIGTERM, checkpoint)
pathlib.Path("begun").touch()
time.sleep(600)
"""
CHECKPOINT = {"last.pt": "checkpoint", "last.pt.done": ""}


def train(vm, script=TRAIN, line="exec python3 -I -S train.py"):
    vm.write("train.py", script)
    process = vm.start(["sh", "-c", line])
    eventually((vm.root / "begun").exists)
    return process


def after_the_next_start(vm):
    run(restore, vm, start_again(vm))
    return contents(scratch(vm))


@pytest.mark.parametrize(
    ("policy", "allowance_s"),
    [
        (OFF, 0),
        (replace(OFF, longest_run_s=300), None),
        (replace(EVENINGS, scheduled_stop="force"), None),
    ],
    ids=["budget", "longest run", "forced schedule"],
)
def test_a_checkpoint_written_on_term_is_saved(vm, policy, allowance_s):
    put(vm, "data", "earlier")
    guard = Guard(vm, OFF)
    guard.set_policy(policy, stop_times=(EPOCH + 300,) if policy.stop_at else ())
    guard.allow(allowance_s)
    train(vm)
    guard.run(320, WORKING)
    assert vm.is_off
    assert after_the_next_start(vm) == {"data": "earlier", **CHECKPOINT}


def test_an_asked_stop_keeps_a_first_file_and_ends_only_this_machines_work(vm, tmp_path):
    scratch(vm).mkdir(parents=True)
    daemon = vm.guarded(OFF)
    terminal = vm.log_in()
    train(vm, line=f"python3 -I -S train.py | cat; rm -r {SCRATCH[1:]}/*")
    plain = vm.start(["sleep", "600"])
    neighbour = Vm(tmp_path / "neighbour")
    try:
        unrelated = neighbour.start(["sleep", "600"])
        assert daemon.prepare_stop(idle=False, reason="ada asked").go
        assert unrelated.poll() is None and terminal.shell.poll() is None
    finally:
        neighbour.halt()
    assert plain.wait() == -signal.SIGTERM
    assert daemon.report()
    assert after_the_next_start(vm) == CHECKPOINT


@pytest.mark.parametrize("policy", [short(60), EVENINGS], ids=["idle", "schedule"])
def test_a_stop_that_work_can_call_off_signals_nothing(vm, policy):
    put(vm, "data", "earlier")
    guard = Guard(vm, OFF)
    guard.set_policy(policy, stop_times=(EPOCH + 60,) if policy.stop_at else ())
    job = train(vm)
    guard.run(80 if policy.finished_s else 620)
    assert vm.is_off and job.poll() is None


def test_a_stop_that_is_refused_for_room_signals_nothing(vm):
    guard = without_room(vm, OFF)
    job = train(vm)
    assert not guard.prepare_stop("ada asked").go and job.poll() is None


def test_a_checkpoint_that_does_not_fit_refuses_the_stop(vm):
    put(vm, "data", "earlier")
    guard = Guard(vm, OFF)
    vm.write("run/disk-free-bytes", str(len(LARGE) // 2))
    train(vm, TRAIN.replace('"checkpoint"', f'"x" * {len(LARGE)}'))
    answer = guard.prepare_stop("ada asked")
    assert not answer.go and "more disk" in answer.reason


def test_a_program_that_will_not_end_does_not_hold_up_the_stop(vm, monkeypatch):
    monkeypatch.setattr(checkpoint, "SHUTDOWN_TIMEOUT_S", 0.1)
    put(vm, "data", "earlier")
    guard = Guard(vm, OFF)
    job = train(vm, TRAIN.replace("sys.exit()", "pass"))
    assert guard.prepare_stop("ada asked").go and job.poll() is None
