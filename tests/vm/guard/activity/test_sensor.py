"""What the sensor sees of real processes in a contained VM."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from gpud.vm.common.ps import cpu_seconds
from gpud.vm.guard.activity.classify import Classifier
from gpud.vm.guard.activity.sensor import Sensor
from gpud.vm.guard.activity.terminals import TypingMeter, broadcast
from gpud.vm.guard.activity.usage import Thresholds, UsageMeter
from gpud.vm.processes.proc_reader import ProcReader
from gpud.vm.processes.ps_reader import PsReader, parse_line
from tests.support.needs import program
from tests.support.waiting import eventually

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")
SPIN = "while True: pass"


@pytest.fixture
def sensor(vm):
    return Sensor(vm.host, vm.boot(start=False))


@pytest.fixture(params=[pytest.param(ProcReader, marks=needs_proc), PsReader])
def classifier(vm, request):
    if request.param is PsReader:
        program("ps")
    return Classifier(vm.host, request.param(vm.host))


def sees_work(sensor, text):
    return eventually(lambda: sensor.read().sample.work == text, every_s=0.3)


def labels(processes):
    return [process.label for process in processes]


def test_cpu_work_is_seen_and_named(vm, classifier):
    meter = UsageMeter(classifier.take().each, 0)
    vm.start_script("prepare.py", SPIN)
    work = eventually(lambda: meter.work(classifier.take().each, 0, Thresholds()), every_s=0.3)
    assert work == "python3 prepare.py is using the CPU"


def test_only_this_vms_processes_are_seen(vm, classifier):
    environment = {**vm.environment, "GPUD_ROOT": f"{vm.root}-another"}
    with subprocess.Popen(["sleep", "600"], env=environment) as neighbour:
        ours = vm.start(["sleep", "600"])
        seen = classifier.take()
        neighbour.kill()
    assert [process.pid for process in seen.each] == [ours.pid]


def test_a_child_that_clears_its_environment_is_seen_even_after_its_parent_ends(vm, classifier):
    parent = vm.start(["sh", "-c", "env -i sleep 600 & wait"])
    eventually(lambda: labels(classifier.take().programs) == ["sleep", "sh"])
    child = classifier.take().programs[0].pid
    parent.kill()
    parent.wait()
    survivors = classifier.take().programs
    os.kill(child, 9)
    assert labels(survivors) == ["sleep"]


def test_a_bare_shell_is_a_login_that_holds_nothing(vm, classifier):
    terminal = vm.log_in()
    snapshot = classifier.take()
    assert [login.terminal for login in snapshot.logins] == [terminal.path]
    assert snapshot.programs == []
    terminal.type("sleep 600\n")
    eventually(lambda: labels(classifier.take().programs) == ["sleep"])


def test_a_detached_tmux_is_no_login_and_holds_only_what_runs_in_it(vm, classifier):
    tmux = [program("tmux"), "-S", "tmux.sock", "-f", os.devnull]
    vm.run([*tmux, "new-session", "-d", "/bin/sh", "-i"], check=True)
    eventually(lambda: any(process.terminal for process in classifier.take().each))
    eventually(lambda: classifier.take()[1:] == ([], []))
    vm.run([*tmux, "send-keys", "sleep 600", "Enter"], check=True)
    eventually(lambda: labels(classifier.take().programs) == ["sleep"])


def test_scenario_2_gpuds_own_processes_are_not_the_users(vm, classifier):
    vm.guarded().report()
    assert classifier.take().each == []


@needs_proc
def test_short_lived_children_count_through_their_parent(vm, sensor):
    vm.start(["sh", vm.write("many.sh", "while :; do /bin/true; done")])
    assert sees_work(sensor, "sh many.sh is using the CPU")


@needs_proc
def test_slow_writing_is_disk_work(vm, sensor):
    source = "import time\nwith open('out', 'wb', 0) as file:\n while True:\n"
    vm.start_script("save.py", source + "  file.seek(0); file.write(bytes(65536)); time.sleep(0.1)")
    assert sees_work(sensor, "python3 save.py is using the disk")


@needs_proc
@pytest.mark.parametrize("call", ["wait()", "threading.Thread(target=wait).start()"])
def test_a_long_uninterruptible_wait_is_work_in_any_thread(vm, sensor, call):
    # The parent of a vfork waits as it would for a disk, and this child blocks before its exec.
    source = f"""
import os, threading
os.mkfifo("never")
def wait():
    blocked = [(os.POSIX_SPAWN_OPEN, 0, "never", os.O_RDONLY, 0)]
    os.posix_spawn("/bin/true", ["true"], os.environ, file_actions=blocked)
{call}
"""
    vm.start_script("load.py", source)
    assert sees_work(sensor, "python3 load.py is waiting for a disk")


@needs_proc
def test_a_download_that_is_never_written_is_network_work_for_its_owner_only(vm, sensor):
    def trickle(connection):
        with suppress(OSError), connection:
            while not done.wait(0.1):
                connection.sendall(bytes(16384))

    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        vm.start(["sleep", "600"])
        source = f"import socket\npeer = socket.create_connection({server.getsockname()})\n"
        download = vm.start_script("fetch.py", source + "while peer.recv(65536): pass")
        threading.Thread(target=trickle, args=[server.accept()[0]]).start()
        try:
            assert sees_work(sensor, "python3 fetch.py is using the network")
            download.kill()
            download.wait()
            with socket.create_connection(server.getsockname()) as outsider, server.accept()[0]:
                sensor.read()
                outsider.sendall(bytes(50_000))
                assert sensor.read().sample.work is None
        finally:
            done.set()


@needs_proc
def test_traffic_in_a_containers_own_network_is_work(vm, sensor):
    contain = [program("unshare"), "--net"]
    if vm.run([*contain, "true"]).returncode:
        pytest.skip("this user may not make a network namespace")
    source = """
import fcntl, socket, struct, time
udp = socket.socket(type=socket.SOCK_DGRAM)
fcntl.ioctl(udp, 0x8914, struct.pack("16sH22x", b"lo", 1))  # brings the interface up
udp.bind(("127.0.0.1", 0))
while udp.sendto(bytes(16384), udp.getsockname()) and udp.recv(16384):
    time.sleep(0.1)
"""
    vm.start([*contain, "python3", "-I", "-S", vm.write("serve.py", source)])
    assert sees_work(sensor, "python3 serve.py is using the network")


def test_a_waiting_script_holds_state_but_is_not_work(vm, sensor):
    vm.start(["sh", vm.write("later.sh", "sleep 600; echo")])
    eventually(lambda: sensor.read().sample.programs == ("sh later.sh", "sleep"))
    assert sensor.read().sample.work is None


def test_a_quiet_program_that_holds_gpu_memory_is_named(vm, sensor):
    notebook = vm.start(["sleep", "600"])
    vm.write("gpus.csv", "0, GPU-a, NVIDIA L4, 0, 9000, 23034\n")
    vm.write("clients.csv", f"GPU-a, {notebook.pid}, /usr/bin/other\n")
    sample = sensor.read().sample
    assert (sample.work, sample.gpu_holder) == (None, "sleep")


def test_scenario_2_a_login_is_activity_and_an_untouched_one_is_not(vm, sensor):
    terminal = vm.log_in()
    assert sensor.read().sample.work
    terminal.leave_untouched_for(60)
    sensor.read()
    sample = sensor.read().sample
    assert (sample.work, sample.logged_in) == (None, True)
    terminal.type(":\n")
    assert sees_work(sensor, "someone is typing")
    terminal.hang_up()
    assert not sensor.read().sample.logged_in


def test_enter_counts_though_the_program_in_front_is_not_reading(vm, sensor):
    terminal = vm.log_in()
    terminal.type("sleep 600\n")
    eventually(lambda: sensor.read().sample.programs == ("sleep",))
    terminal.leave_untouched_for(60)
    processes = sensor.read().processes
    meter = TypingMeter(processes)
    broadcast(processes, "a warning is not typing")
    assert not meter.is_typing(processes)
    terminal.type("\n")
    eventually(lambda: meter.is_typing(processes))


def test_a_terminal_is_not_written_to_once_its_login_has_ended(vm, sensor):
    ended, open_one = vm.log_in(), vm.log_in()
    processes = sensor.read().processes
    ended.hang_up()
    broadcast(processes, "hello")
    eventually(lambda: "gpud: hello" in open_one.screen())
    assert "hello" not in ended.screen()


def test_a_login_that_came_and_went_between_samples_is_noticed(vm, sensor):
    assert not sensor.read().sample.visited
    vm.write("var/log/wtmp", "a record")
    assert sensor.read().sample.visited
    assert not sensor.read().sample.visited


@pytest.mark.parametrize(
    ("text", "seconds"), [("00:01:05", 65), ("2-03:00:01", 183_601), ("754:12.25", 45_252.25)]
)
def test_cpu_time_as_linux_and_macos_print_it(text, seconds):
    assert cpu_seconds(text) == seconds


def test_a_line_in_the_form_of_macos():
    shell = parse_line("  812   790 Ss   ttys003   0:00.04 Tue Jan  5 09:00:01 2027 -zsh", {812})
    assert (shell.name, shell.terminal, shell.marked) == ("zsh", "/dev/ttys003", True)
    waiting = parse_line("  813   812 U+   ??   0:00.00 Tue Jan  5 09:00:02 2027 cp a b", {812})
    assert (waiting.state, waiting.terminal, waiting.words) == ("D", None, ("cp", "a", "b"))
    assert parse_line("814 812 R ?? 0:00.00 Tue Jan  5 09:00:03 2027 (sh)", {814}).state == "Z"
