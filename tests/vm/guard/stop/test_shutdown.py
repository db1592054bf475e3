"""What the unit that stops first does at a shutdown. tests/real_vm has it under a real systemd."""

import gzip
import threading
import time

import pytest

from gpud.vm.common.host import read_launch
from gpud.vm.guard.stop.checkpoint import Terminator
from gpud.vm.guard.stop.shutdown import let_work_end, run_shutdown
from tests.support.needs import program
from tests.support.waiting import eventually

COUNTS_TERMS = """
import pathlib, signal, time
terms = []
signal.signal(signal.SIGTERM, lambda *_: terms.append(1))
pathlib.Path("begun").touch()
while not terms:
    time.sleep(0.02)
pathlib.Path("saving").touch()
time.sleep(0.5)
pathlib.Path("saved").write_text(str(len(terms)))
"""
WAITS_FOR_TERM = """
import pathlib, signal, threading
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
def wait():
    pathlib.Path("begun").touch()
    signal.sigwait([signal.SIGTERM])
    pathlib.Path("saved").touch()
"""
EXITS_ON_TERM = "signal.signal(signal.SIGTERM, lambda *_: sys.exit())"
DRIVER = """
import runpy, signal, subprocess, sys, time
from multiprocessing import get_context as context
def train():
    runpy.run_path("train.py")
if __name__ == "__main__":
    {}
    time.sleep(5)
    open("next", "w")
"""
STARTS_A_HELPER = """
import subprocess, sys, threading, time
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
subprocess.Popen([sys.executable, "-c", {!r}])
"""


@pytest.fixture
def trainer(vm):
    vm.boot(start=False)
    vm.write("train.py", COUNTS_TERMS)
    return "python3 -I -S train.py"


def leave_running(vm, line):
    """Not as a child of this process, which plays the guard."""
    vm.run(["sh", "-c", f"{line} </dev/null >/dev/null 2>&1 &"])
    eventually((vm.root / "begun").exists)


def shut_down(vm):
    let_work_end(vm.host, read_launch(vm.host), time.monotonic() + 30)


@pytest.mark.parametrize("launcher", ["", "timeout 600"])
def test_a_program_gets_one_term_and_is_waited_for(vm, trainer, launcher):
    leave_running(vm, f"{launcher} {trainer}")
    shut_down(vm)
    assert (vm.root / "saved").read_text() == "1"


@pytest.mark.parametrize(
    "script",
    [
        "trap 'cp saved kept' EXIT; {}; touch next",
        "trap 'cp saved kept; kill 0' EXIT; {} | cat; touch next",
        "trap 'kill $!; wait; cp saved kept; exit' TERM; {} & wait; touch next",
        "trap 'cp saved kept' EXIT; ({}; touch next); touch next",
    ],
    ids=["copies at its exit", "ends its group", "forwards the signal", "has a subshell"],
)
def test_a_script_ends_only_after_its_programs_checkpoint(vm, trainer, script):
    vm.write("run.sh", script.format(trainer))
    leave_running(vm, "setsid bash run.sh")
    shut_down(vm)
    assert (vm.root / "kept").read_text() == "1"
    assert not (vm.root / "next").exists()


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run([sys.executable, 'train.py'])",
        f"{EXITS_ON_TERM}; subprocess.run([sys.executable, 'train.py'])",
        f"{EXITS_ON_TERM}; subprocess.run([sys.executable, 'train.py'], capture_output=True)",
        "(child := context('fork').Process(target=train)).start(); child.join()",
        "(child := context('spawn').Process(target=train)).start(); child.join()",
        f"{EXITS_ON_TERM}; (child := context('fork').Process(target=train)).start(); child.join()",
    ],
    ids=["subprocess", "exits on TERM", "and reads the output", "fork", "spawn", "only joins"],
)
def test_a_driver_has_its_child_checkpoint_and_then_ends(vm, trainer, start):
    vm.write("driver.py", DRIVER.format(start))
    leave_running(vm, "python3 -I -S driver.py")
    shut_down(vm)
    assert (vm.root / "saved").read_text() == "1"
    assert not (vm.root / "next").exists()


@pytest.mark.parametrize(
    "script",
    [
        "trap 'kill 0' EXIT; {} | gzip >rows.gz",
        "trap 'kill 0' EXIT; {} | sort -n | cat | gzip >rows.gz",
        "for run in 1 2; do {}; done | gzip >rows.gz",
        "exec > >(gzip >rows.gz); {}; echo next",
    ],
)
def test_a_filter_that_catches_term_gets_all_that_its_program_writes(vm, trainer, script):
    vm.write("train.py", f"print(0, flush=True){COUNTS_TERMS}print(*range(1, 200_000), sep='\\n')")
    vm.write("run.sh", script.format(trainer))
    leave_running(vm, "setsid bash run.sh")
    began = time.monotonic()
    shut_down(vm)
    rows = gzip.decompress((vm.root / "rows.gz").read_bytes()).split()
    assert list(map(int, rows)) == list(range(200_000))
    assert time.monotonic() - began < 30  # It did not wait for the deadline.


def test_a_trainer_is_not_kept_waiting_by_a_helper_that_outlives_its_term(vm, trainer):
    helper = "import signal, time; signal.signal(15, print); open('helping', 'w'); time.sleep(2)"
    vm.write("train.py", STARTS_A_HELPER.format(helper) + COUNTS_TERMS)
    leave_running(vm, trainer)
    eventually((vm.root / "helping").exists)
    let_work_end(vm.host, read_launch(vm.host), deadline=0)
    eventually((vm.root / "saving").exists)


@pytest.mark.parametrize("wait", ["wait()", "threading.Thread(target=wait).start()"])
def test_a_program_that_waits_for_term_with_no_handler_gets_its_time(vm, trainer, wait):
    vm.write("train.py", WAITS_FOR_TERM + wait)
    leave_running(vm, trainer)
    (waiting,) = vm.processes("train.py")
    eventually(lambda: waiting.status() == "sleeping")
    shut_down(vm)
    assert (vm.root / "saved").exists()


def test_a_suspended_program_is_woken_to_save(vm, trainer):
    leave_running(vm, trainer)
    (suspended,) = vm.processes("train.py")
    suspended.suspend()
    eventually(lambda: suspended.status() == "stopped")
    shut_down(vm)
    assert (vm.root / "saved").read_text() == "1"


def test_a_prompt_drops_the_rest_of_its_line_and_stays(vm, trainer):
    tmux = [program("tmux"), "-S", "tmux.sock"]
    vm.run([*tmux, "new", "-d", "bash --norc"], check=True)
    vm.run([*tmux, "send-keys", f"{trainer} && rm saved; touch next", "Enter"], check=True)
    eventually((vm.root / "begun").exists)
    shut_down(vm)
    eventually(
        lambda: (
            vm.run([*tmux, "send-keys", "touch alive", "Enter"]) and (vm.root / "alive").exists()
        )
    )
    assert (vm.root / "saved").read_text() == "1"
    assert not (vm.root / "next").exists()


def test_one_that_the_stop_has_just_signalled_gets_no_second_term(vm, trainer):
    leave_running(vm, trainer)
    threading.Thread(target=Terminator(vm.host).let_checkpoint).start()
    eventually((vm.root / "saving").exists)
    shut_down(vm)
    assert (vm.root / "saved").read_text() == "1"


def test_nor_does_what_its_script_has_started_since(vm, trainer):
    vm.write("upload.py", COUNTS_TERMS.replace("not terms", "False").replace('"sav', '"upload-sav'))
    vm.write("run.sh", f"trap 'python3 -I -S upload.py' EXIT; {trainer}")
    leave_running(vm, "setsid bash run.sh")
    threading.Thread(target=Terminator(vm.host).let_checkpoint).start()
    eventually((vm.root / "upload-saving").exists)
    shut_down(vm)
    assert (vm.root / "upload-saved").read_text() == "0"


def test_stopping_the_unit_by_hand_signals_nothing(vm, trainer):
    leave_running(vm, trainer)
    run_shutdown(vm.host)
    assert not (vm.root / "saving").exists()
