import errno
import json
import os
import socket
import time

import pytest

from gpud.remote.job_messages import LOG_PAGE_BYTES, Group
from gpud.vm.jobs import files
from gpud.vm.jobs.files import JobFiles
from gpud.vm.jobs.log import Log
from tests.support.waiting import eventually
from tests.vm.jobs.machine import WAITS

SECRET = "hunter2 'and'\nmore"
TELLS = """
import json, os, sys
print(json.dumps([sys.argv[1:], os.getcwd(), sys.stdin.read(), dict(os.environ)]))
open("/dev/stderr", "w").write("an error")
"""


def test_a_command_gets_its_folder_its_words_and_an_interactive_logins_variables(machine):
    vm, folder = machine.vm, machine.folder()
    vm.environment["SHELL"] = "/bin/bash"
    vm.write(".bash_profile", ". ~/.profile; echo hello; case $- in *i*) export CUDA=12;; esac")
    vm.write("data/set/a", "linked")
    machine.write("mine", "kept")
    machine.write("tell.py", TELLS)
    links = {"in/set": "data/set", "mine": "data/set"}
    job = machine.run("python", "tell.py", "$HOME; *", env={"T": SECRET}, output="o/p", links=links)

    notice, told, error = job.log.decode().splitlines()
    words, place, given, variables = json.loads(told)
    assert (job.state, job.exit_code, job.attempts, error) == ("succeeded", 0, 1, "an error")
    assert (words, place, given) == (["$HOME; *"], f"{folder}/work", "")
    expected = {
        "GPUD_JOB_ID": "7",
        "GPUD_ATTEMPT": "1",
        "GPUD_CHECKPOINT_DIR": f"{folder}/checkpoints",
        "GPUD_OUTPUT_DIR": f"{folder}/work/o/p",
        "PYTHONUNBUFFERED": "1",
        "CUDA": "12",
        "T": SECRET,
    }
    assert expected.items() <= variables.items()
    assert (folder / "work/o/p").is_dir() and (folder / "checkpoints").is_dir()
    assert (folder / "work/in/set/a").read_text() == "linked"
    assert (folder / "work/mine").read_text() == "kept"
    assert notice.startswith("gpud: mine is already in the job's folder")
    assert job.ran_s > 0


def test_a_command_that_cannot_start_ends_as_in_a_shell(machine):
    machine.write("plain", "", key="b")
    machine.start("no-such", "word", key="a")
    machine.start("./plain", "word", key="b")
    missing, refused = machine.ended("a"), machine.ended("b")
    assert (missing.state, missing.exit_code) == ("failed", 127)
    assert missing.log == b"gpud: no-such: command not found\n"
    assert refused.exit_code == 126
    assert refused.log == b"gpud: ./plain cannot be run: Permission denied\n"


def test_a_failure_is_tried_again_as_often_as_asked_and_leaves_nothing_running(machine):
    job = machine.run("sleep 600 & printf $GPUD_ATTEMPT; exit 3", retries=1)
    assert (job.state, job.exit_code, job.attempts) == ("failed", 3, 2)
    between = b"\ngpud: it failed with status 3, and is tried again\ngpud: attempt 2 begins\n"
    assert job.log == b"1" + between + b"2"
    assert not machine.vm.processes("sleep")
    assert machine.start("true", attempt=2) == job


def test_the_log_comes_in_pages_until_the_job_is_erased(machine):
    job = machine.run("head", "-c", "100000", "/dev/zero")
    assert (len(job.log), job.log_size) == (LOG_PAGE_BYTES, 100_000)
    assert [len(machine.ask(offset=at).log) for at in (99_999, 10**9)] == [1, 0]
    assert machine.folder().exists()
    assert (machine.ask("erase").state, machine.ask().log_size) == ("unknown", 0)
    eventually(lambda: not machine.folder().exists())
    assert machine.ask("erase", key="..").state == "failed"


def test_a_sleeping_job_keeps_the_machine_up_and_its_variables_to_itself(machine):
    machine.start(WAITS, env={"TOKEN": "hunter2"})
    machine.ready()
    machine.guard.restart()
    report = machine.guard.run(2000)
    assert (report.activity, report.reason) == ("busy", "job 7 is running")
    assert machine.ask("erase").state == "running"
    [order] = machine.files_holding("hunter2")
    assert order.is_relative_to(machine.vm.root / "run") and order.stat().st_mode & 0o777 == 0o600
    assert not machine.vm.processes("hunter2")

    machine.ask("cancel")
    assert machine.ended().state == "cancelled"
    assert not machine.files_holding("hunter2")
    assert machine.guard.assert_stops_after(600).endswith("work has ended")


def test_two_nodes_run_as_a_group_and_end_with_its_status(machine):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for rank, key in enumerate("ab"):
        here = ("127.0.0.1",) * 2
        group = Group(
            rank=rank, addresses=here, port=port, secret="hunter2", launcher="none", per_node=1
        )
        script = '[ $GPUD_NODE_RANK = 0 ] && exec sleep 600; echo "of $GPUD_NODES"; exit 4'
        machine.start(script, key=key, group=group)
    first, second = machine.ended("a"), machine.ended("b")
    assert (first.exit_code, second.exit_code) == (4, 4)
    assert b"of 2\n" in second.log


def no_room(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_job_that_finds_the_disk_full_fails_and_says_so(machine, monkeypatch):
    monkeypatch.setattr(files.JobFiles, "save", no_room)
    machine.start("true")
    job = machine.ask()
    assert (job.state, job.attempts) == ("failed", 1)
    assert job.phase == "it could not be started: No space left on device"


def test_a_record_never_needs_more_room_than_it_first_took(vm):
    job = files.JobFiles(vm.host, "k")
    os.makedirs(job.folder)
    job.save(files.Record())
    first = os.stat(f"{job.folder}/record")
    job.save(files.Record("failed", "\N{ROCKET}" * 500, instance="i" * 80))
    last = os.stat(f"{job.folder}/record")
    assert (last.st_ino, last.st_size) == (first.st_ino, first.st_size)
    assert job.record().state == "failed"


def test_the_log_says_what_a_full_disk_lost(tmp_path):
    log = Log(str(tmp_path / "log"))
    log.write(b"one")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "write", no_room)
        log.write(b"two\n")
    log.write(b"three\n")
    lost = "gpud: 4 bytes are missing here, as the disk was full"
    assert (tmp_path / "log").read_text() == f"one\n{lost}\nthree\n"


def test_a_jobs_own_time_leaves_out_its_pauses(machine):
    job = JobFiles(machine.guard.controller.config.host, "k")
    machine.run("true")
    between = machine.write("by-hand", "").stat().st_ctime_ns
    machine.boot()
    time.sleep(0.05)
    machine.run("echo > again", attempt=2)
    (_, first_end), (second_start, second_end) = job.times_alone()
    again = (machine.folder() / "work/again").stat().st_ctime_ns
    assert first_end - 1 <= between < second_start <= again < second_end


@pytest.mark.parametrize("was_end_sampled", [True, False])
def test_a_restarted_guard_vouches_only_for_a_job_that_it_watched_to_its_end(
    machine, was_end_sampled
):
    machine.run("true")
    if was_end_sampled:
        time.sleep(0.05)
        machine.guard.run(10)
    jobs = machine.guard.controller._jobs
    type(jobs)(jobs._config)
    assert bool(JobFiles(jobs._host, "k").times_alone()) == was_end_sampled


def test_a_success_that_leaves_a_program_running_says_that_it_is_stopped(machine):
    job = machine.run("sleep 600 &")
    assert job.state == "succeeded" and b"left in the background are stopped" in job.log
