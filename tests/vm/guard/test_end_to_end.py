"""The boot script, the fail-safe and the guard together, as real processes."""

import ast
import os
import shutil
import signal
import subprocess
import zipfile
from io import BytesIO
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from gpud.clouds import boot
from gpud.remote.bundle import guard_bundle
from gpud.remote.messages import GpuReading, SetPolicy
from gpud.vm.failsafe.entry import version_of
from gpud.vm.packing import sources_of
from tests.support.waiting import eventually
from tests.vm.guard.contained import BUSY_GPU, DEFAULT, OFF, QUIET_GPU, TOKEN, short

OTHER_TOKEN = "00000000-0000-4000-8000-000000000002"


def is_due(report):
    return report.stops_in_s == 0


def is_counting(report):
    return report.stops_in_s is not None


def changed_bundle():
    buffer = BytesIO(guard_bundle().data)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr(zipfile.ZipInfo("newer"), "")  # undated, so every call gives the same
    return buffer.getvalue()


def run_the_whole_loop(vm):
    vm.write("gpus.csv", BUSY_GPU)
    daemon = vm.guarded(short(1))
    first = daemon.report()
    assert (first.instance, first.activity, first.stops_in_s) == (TOKEN, "busy", None)
    assert first.gpus == (GpuReading("NVIDIA L4", 97, 9000, 23034),)
    assert first.can_stop and first.last_stop is None
    assert not daemon.prepare_stop().go

    vm.write("gpus.csv", QUIET_GPU)
    assert daemon.report(is_due).reason == "work has ended"
    answer = daemon.prepare_stop()
    assert (answer.go, answer.reason) == (True, "idle for 1 second: work has ended")
    assert not vm.is_off

    vm.write("gpus.csv", BUSY_GPU)
    vm.boot(short(1))
    second = vm.attach().report()
    assert second.boot != first.boot
    assert second.last_stop.reason == answer.reason


def test_work_then_a_countdown_then_a_stop_that_the_next_boot_explains(vm):
    run_the_whole_loop(vm)


def test_the_same_under_python_3_8(vm):
    candidates = [shutil.which("python3.8"), *Path.home().glob(".pyenv/versions/3.8*/bin/python3")]
    for python in filter(None, candidates):
        ask = [python, "-c", "import sys; print(sys.executable)"]
        if path := subprocess.run(ask, capture_output=True, text=True).stdout.strip():
            vm.use_python(path)
            return run_the_whole_loop(vm)
    return pytest.skip("Python 3.8 is not installed")


def test_all_that_goes_to_a_vm_has_the_syntax_of_python_3_8():
    for source in (
        sources_of("gpud.vm.failsafe.entry") | sources_of("gpud.vm.guard.modes")
    ).values():
        assert ast.parse(source, feature_version=(3, 8)).body or not source


def test_with_no_daemon_the_guard_powers_off(vm):
    vm.boot(short(1))
    vm.install()
    eventually(lambda: vm.is_off)
    assert vm.stop_record()["reason"] == "idle for 1 second: no work has been seen since it started"
    assert vm.stop_line().reason.text == vm.stop_record()["reason"]


def test_the_guard_powers_off_once_the_daemon_has_gone(vm):
    daemon = vm.guarded()
    daemon.set_policy(short(1, revision=2))
    for _ in range(2):
        daemon.report(is_due)
    assert not vm.is_off
    daemon.process.kill()
    eventually(lambda: vm.is_off)


def test_a_program_that_starts_at_the_last_moment_refuses_the_stop(vm):
    daemon = vm.guarded()
    daemon.set_policy(short(1, revision=2))
    daemon.report(is_due)
    vm.start(["sleep", "600"])
    answer = daemon.prepare_stop()
    assert not answer.go and "sleep" in answer.reason
    assert daemon.report(is_counting).stops_in_s > 7000


def test_an_untouched_login_is_told_of_the_stop(vm):
    vm.boot(short(1))
    terminal = vm.log_in()
    terminal.leave_untouched_for(60)
    vm.install()
    eventually(lambda: vm.is_off)
    assert "stopping now (idle for 1 second: someone is logged in but quiet)" in terminal.screen()


def test_a_stop_that_the_user_asks_for_goes_ahead_while_nvidia_smi_hangs(vm):
    vm.stand_in("usr/bin/nvidia-smi", "sleep 600")
    answer = vm.guarded().prepare_stop(idle=False, reason="ada asked")
    assert answer.go
    assert vm.stop_record()["reason"] == "ada asked"


def test_a_policy_outlives_a_reboot_and_each_boot_waits_afresh(vm):
    daemon = vm.guarded(OFF)
    assert daemon.report().stops_in_s is None
    assert daemon.set_policy(short(4000, revision=3)).stops_in_s > 3900
    daemon.send(SetPolicy(short(1, revision=2)))
    assert not daemon.prepare_stop().go

    vm.boot(OFF)
    report = vm.attach().report()
    assert (report.policy_revision, report.last_stop) == (3, None)
    assert report.stops_in_s == pytest.approx(4000, abs=100)


def test_another_instance_inherits_the_disk_but_not_its_policy_or_last_stop(vm):
    daemon = vm.guarded()
    daemon.set_policy(replace(OFF, revision=9))
    daemon.prepare_stop(idle=False)
    vm.boot(token=OTHER_TOKEN)
    report = vm.attach().report()
    assert (report.instance, report.earlier_instances) == (OTHER_TOKEN, (TOKEN,))
    assert (report.policy_revision, report.last_stop) == (1, None)


def test_attach_asks_for_an_install_unless_that_version_is_there(vm):
    vm.boot()
    assert vm.attach().process.wait() == 3
    vm.install()
    assert vm.attach("another").process.wait() == 3
    daemon = vm.attach()
    daemon.report()
    assert daemon.detach() == 0


@pytest.mark.parametrize("data", [b"", b"text", guard_bundle().data[:-100]], ids=len)
def test_a_broken_bundle_changes_nothing(vm, data):
    vm.boot(start=False)
    installed = vm.write("var/lib/gpud/gpud-guard.pyz", "the guard in use")
    result = vm.run(["gpud-guard", "install"], input=data)
    assert result.returncode == 1 and b"not a whole guard" in result.stderr
    assert installed.read_text() == "the guard in use"


def test_an_upgrade_keeps_the_count(vm):
    vm.write("gpus.csv", BUSY_GPU)
    daemon = vm.guarded(short(3000, unknown_s=10))
    daemon.report()
    vm.write("gpus.csv", QUIET_GPU)
    before, old_guard = daemon.report(is_counting), vm.guard_process()

    vm.install(changed_bundle())
    after = vm.attach(version_of(changed_bundle())).report()
    assert vm.guard_process() != old_guard
    assert (after.boot, after.reason) == (before.boot, "work has ended")
    assert after.stops_in_s < before.stops_in_s


def test_a_guard_that_is_killed_comes_back(vm):
    daemon = vm.guarded()
    boot_id = daemon.report().boot
    vm.guard_process().kill()
    assert daemon.process.wait() == 1
    assert vm.attach().report().boot == boot_id


def test_a_reader_that_has_stalled_holds_up_nothing(vm):
    daemon = vm.guarded()
    command = ["gpud-guard", "attach", guard_bundle().version]
    stalled = vm.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    # Each asks for a report, and together those are far more than a pipe holds.
    stalled.stdin.write(b'{"type": "policy"}\n' * 2000 + b'{"type": "prepare_stop", "id": 1, ')
    stalled.stdin.write(b'"idle": false, "reason": "all read"}\n')
    stalled.stdin.flush()
    eventually(lambda: (vm.root / f"var/lib/gpud/stop-{TOKEN}.json").exists())
    assert daemon.set_policy(short(1, revision=2))
    assert daemon.report(is_due)


def test_lines_that_are_not_messages_are_passed_over(vm):
    daemon = vm.guarded()
    for line in (b"", b"\xff", b"[1]", b"[" * 5000, b'{"type": "prepare_stop"}', b'{"type": 1}'):
        daemon.send(line)
    daemon.send(SetPolicy(short(0, revision=5)))
    assert daemon.set_policy(replace(DEFAULT, revision=2)).policy_revision == 2


def test_the_fail_safe_alone_powers_off_a_forgotten_vm(vm, monkeypatch):
    monkeypatch.setattr(boot, "FAILSAFE_WAIT_S", 1)
    vm.boot()
    eventually(lambda: vm.is_off)
    assert "fail-safe" in vm.stop_record()["reason"]

    monkeypatch.undo()
    assert "fail-safe" in vm.guarded().report().last_stop.reason


def test_the_fail_safe_powers_off_when_the_guard_has_fallen_silent(vm, monkeypatch):
    monkeypatch.setattr(boot, "FAILSAFE_WAIT_S", 1)
    vm.write("gpus.csv", BUSY_GPU)
    vm.guarded().report()
    vm.guard_process().send_signal(signal.SIGSTOP)
    vm.write("gpus.csv", QUIET_GPU)
    eventually(lambda: vm.is_off)
    assert "fail-safe" in vm.stop_record()["reason"]


def test_no_interpreter_stays_behind_for_an_attached_daemon(vm):
    daemon = vm.guarded()
    daemon.report()
    shell = os.path.realpath("/bin/sh")
    assert eventually(lambda: psutil.Process(daemon.process.pid).exe() == shell)
