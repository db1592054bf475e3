import gzip
import signal

import pytest
from msgspec.structs import replace

from gpud.vm.guard import job_manager
from gpud.vm.jobs.files import JobFiles
from tests.vm.guard.contained import DEFAULT
from tests.vm.jobs.machine import CHECKPOINTS, WAITS

LAUNCHER = """
import signal, subprocess, sys
child = subprocess.Popen([sys.executable, "-S", "train.py"], start_new_session=True)
signal.signal(signal.SIGUSR1, lambda number, _: child.send_signal(number) or print("passed on"))
child.wait()
"""


def test_a_notice_reaches_the_program_once_beneath_a_shell_and_a_launcher(machine):
    machine.guard.set_policy(replace(DEFAULT, preempt_signal="USR1", revision=2))
    machine.write("train.py", CHECKPOINTS)
    machine.write("torchrun", LAUNCHER)
    machine.start("python3 -S torchrun | tee copy; echo the next step")
    machine.ready()
    machine.give_notice()
    machine.give_notice()
    job = machine.ended()
    assert (job.state, job.exit_code) == ("interrupted", None)
    assert job.log == b"ready\nsaving on SIGUSR1\nsaved\n"
    assert machine.start("true", attempt=2) == job


@pytest.mark.parametrize(
    ("program", "rows"),
    [
        (CHECKPOINTS, b"ready\nsaving on SIGTERM\nsaved\n"),
        ("print('ready', flush=True); import time; time.sleep(600)", b"ready\n"),
    ],
    ids=["checkpoints", "has no handler"],
)
def test_a_notice_leaves_a_filter_to_write_all_that_it_was_given(machine, program, rows):
    machine.write("train.py", program)
    machine.start("python3 -S train.py | tee /dev/stderr | gzip >rows.gz")
    machine.ready()
    machine.give_notice()
    assert machine.ended().state == "interrupted"
    assert gzip.decompress((machine.folder() / "work/rows.gz").read_bytes()) == rows


def test_a_stop_lets_the_job_checkpoint_and_only_the_daemon_starts_it_again(machine):
    machine.start("python3", "-Sc", CHECKPOINTS, env={"TOKEN": "hunter2"})
    machine.ready()
    assert machine.guard.prepare_stop("you asked").go
    job = machine.start("true", attempt=2)
    assert (job.state, job.log) == ("stopped", b"ready\nsaving on SIGTERM\nsaved\n")
    assert not machine.files_holding("hunter2")
    machine.boot()
    assert machine.ask() == job
    assert machine.run("exit 0", attempt=2).state == "succeeded"


def test_a_suspended_job_is_woken_to_checkpoint(machine):
    machine.write("train.py", CHECKPOINTS)
    machine.start("python3", "-S", "train.py")
    machine.ready()
    (suspended,) = [x for x in machine.vm.processes("train.py") if x.cmdline()[1] == "-S"]
    suspended.suspend()
    assert machine.guard.prepare_stop("you asked").go
    assert machine.ask().log == b"ready\nsaving on SIGTERM\nsaved\n"


def test_a_job_that_ignores_a_cancel_is_killed(machine, monkeypatch):
    monkeypatch.setattr(job_manager, "CHECKPOINT_TIMEOUT_S", 0.1)
    machine.start(f"trap '' TERM; {WAITS}")
    machine.ready()
    machine.ask("cancel")
    assert machine.ended().state == "cancelled"
    assert not machine.vm.processes("sleep")


def test_a_job_that_the_daemon_interrupted_waits_for_it(machine):
    machine.start(WAITS)
    machine.ready()
    machine.ask("interrupt")
    job = machine.ended()
    machine.boot()
    assert machine.ask() == job
    assert (job.state, machine.ask("cancel").state) == ("interrupted", "cancelled")


def test_a_shutdown_is_no_success_and_is_not_undone_at_the_next_boot(machine):
    machine.start("python3", "-Sc", CHECKPOINTS)
    machine.ready()
    for process in machine.vm.processes():
        process.terminate()
    job = machine.ended()
    assert (job.state, job.log) == ("stopped", b"ready\nsaving on SIGTERM\nsaved\n")
    machine.boot()
    assert machine.ask() == job


def test_restarts_after_a_loss_of_power_are_bounded(machine):
    machine.start("python3", "-Sc", CHECKPOINTS)
    machine.ready()
    for attempt in (2, 3, 4):
        machine.boot()
        assert machine.ready(attempt).attempts == attempt
    machine.boot()
    job = machine.ask()
    assert (job.state, job.attempts) == ("interrupted", 4)
    assert job.phase == "the machine stopped 4 times in a row while it ran, with no notice"


def test_a_notice_earns_a_restart_however_many_there_have_been(machine):
    machine.guard.set_policy(replace(DEFAULT, preempt_signal="off", revision=2))
    machine.start(WAITS)
    machine.ready()
    machine.give_notice()
    files = JobFiles(machine.vm.host, "k")
    machine.until(lambda _: files.record().had_notice)
    assert machine.vm.processes("sleep")
    machine.vm.halt()
    files.save(files.record()._replace(blind_restarts=job_manager.MOST_BLIND_RESTARTS))
    machine.boot()
    assert (machine.ask().attempts, files.record().blind_restarts) == (2, 0)


def test_after_a_reboot_a_job_with_variables_waits_for_the_daemon_to_send_them(machine):
    command, env = f"echo ${{#TOKEN}}; {WAITS}", {"TOKEN": "hunter2"}
    machine.start(command, env=env)
    machine.ready()
    machine.boot()
    job = machine.ask()
    assert (job.state, job.attempts, machine.files_holding("hunter2")) == ("interrupted", 1, [])
    machine.start(command, env=env, attempt=2)
    assert machine.ready(2).log == b"7\nready\ngpud: attempt 2 begins\n7\nready\n"


def test_variables_that_version_0_2_0_left_on_the_disk_are_used_and_taken_off_it(machine):
    machine.start(f"echo ${{#TOKEN}}; {WAITS}", env={"TOKEN": "hunter2"})
    machine.ready()
    [order] = machine.files_holding("hunter2")
    order.rename(machine.vm.root / "var/lib/gpud/jobs/k/order")
    machine.boot()
    assert machine.ready(2).log.endswith(b"begins\n7\nready\n")
    assert machine.files_holding("hunter2") == [order]


def test_another_instance_keeps_the_log_but_neither_the_job_nor_its_variables(machine):
    machine.start(WAITS, env={"TOKEN": "hunter2"})
    machine.ready()
    machine.boot(token="00000000-0000-4000-8000-000000000002")
    job = machine.ask()
    assert (job.state, job.attempts, job.log) == ("interrupted", 1, b"ready\n")
    assert not machine.files_holding("hunter2")


def test_a_job_whose_runner_is_killed_is_ended_before_it_counts_as_over(machine):
    machine.start(WAITS)
    machine.ready()
    machine.vm.processes("gpud-guard.pyz job")[0].send_signal(signal.SIGKILL)
    job = machine.ended()
    assert (job.state, job.phase) == ("interrupted", "gpud's process that ran it was killed")
    assert not machine.vm.processes("sleep")
