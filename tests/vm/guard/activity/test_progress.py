"""Slow work and heartbeats, by real processes that take one step between two samples."""

import os
import sys
from subprocess import DEVNULL

import psutil
import pytest

from gpud.vm.guard.activity.heartbeats import Lines
from gpud.vm.guard.activity.rule import Sample
from tests.support.waiting import eventually
from tests.vm.guard.activity.test_rule import HOUR, Machine
from tests.vm.guard.clocked import WORKING, Guard
from tests.vm.guard.contained import Vm, short
from tests.vm.guard.slow_programs import DATABASE, INSERT, LISTEN, Api, repeating
from tests.vm.guard.stage import Stage

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")

SLOW = "python3 p.py is making slow progress"
QUIET = Sample(programs=("python3 p.py",))
STEP = QUIET._replace(work=SLOW, slow_program="python3 p.py")
OPEN = "out = open('out', 'ab', buffering=0)"
DATA = "open('set', 'wb').write(bytes(99999)); os.utime('set', (1, 1)); data = open('set', 'rb', 0)"
KEPT_OPEN = "peer = socket.create_connection(('127.0.0.1', PORT))"
ASK_AGAIN = "peer.sendall(b'GET /1200 HTTP/1.1\\r\\n\\r\\n'); peer.recv(1200, socket.MSG_WAITALL)"

# Each is work in a server too, as in a script that has a port for its metrics.
WORK = {
    "answers appended to an open file": ("out.write(ask())", OPEN),
    "answers appended to a file that is closed again": ("open('out', 'ab').write(ask())", ""),
    "the same small answer as a row": ("open('out.jsonl', 'ab').write(ask(9) + b'\\n')", ""),
    "numbers in a folder below": ("open('a/b', 'a').write(f'{n}\\n')", "os.mkdir('a')"),
    "answers in SQLite": (INSERT, DATABASE),
    "a count on a redirected stdout": ("print(time.ctime(), 'done', n, flush=True)", ""),
    "a new file": ("open(f'part-{n}', 'w').write('done')", ""),
    "a read through one file": ("data.read(100)", DATA),
    "answers kept in memory": (ASK_AGAIN, KEPT_OPEN),
    "results beside a heartbeat": (
        "print('heartbeat', flush=True); open('out', 'a').write(f'{n}\\n')",
        "",
    ),
}
WORK_IN_A_SCRIPT = {
    "the same word for each item": ("print(time.ctime(), 'ok', flush=True)", ""),
    "a dot for each item": ("print(end='.', flush=True)", ""),
    "a count on a terminal": ("os.write(terminal, b'%d' % n)", "terminal = os.openpty()[1]"),
    "answers that wait in stdout's buffer": ("print(ask(20), sum(range(99999)))", ""),
    "a read through small files": ("open('p.py').read()", ""),
    "a count that also says it is alive": ("print('alive, done', n, flush=True)", ""),
}
QUIET_IN_ANY = {
    "nothing": ("pass", ""),
    "a heartbeat on stdout": ("print(time.time(), 'heartbeat', flush=True)", ""),
    "a heartbeat in a file that is closed again": (
        "open('log', 'a').write(time.strftime('%F %T') + f',{n:03} still alive\\n')",
        "",
    ),
    "the time in a file that is replaced": ("open('beat', 'w').write(str(time.time()))", ""),
}
QUIET_IN_A_SERVER = {
    "unchanged figures": ("print(f'INFO 01-02 12:00:{n:02} Running: 0 reqs', flush=True)", ""),
    "a numbered heartbeat": ("print(f'heartbeat {n}, {n * 3} MB', flush=True)", ""),
    "a heartbeat on a terminal": (
        "os.write(terminal, b'up, and waiting for a first request')",
        "terminal = os.openpty()[1]",
    ),
    "a look at its own memory": ("open('/proc/self/status').read()", ""),
}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    vm = Vm(tmp_path_factory.mktemp("vm"))
    with Stage(vm, gpu_count=0) as stage:
        stage.port = stage.enter_context(Api()).port
        yield stage
    vm.halt()


@pytest.fixture
def steps(stage, tmp_path):
    """Gives what the sensor says of a program's later steps, when none of its lines is a first."""
    started = []

    def take(step, setup, ignore=()):
        # The sensor is told to overlook the CPU, of which a loaded computer can take any amount.
        stage.sensor.set_policy({"cpu_percent": 1e6, "disk_kib_s": 1e6, "ignore": ignore})
        setup = f"os.chdir({str(tmp_path)!r})\n{setup.replace('PORT', str(stage.port))}"
        source = repeating(step, setup, stage.port, "os.kill(os.getpid(), signal.SIGSTOP)")
        (tmp_path / "p.py").write_text(source)
        with open(tmp_path / "stdout", "w") as stdout:
            command = ["python3", "-I", "-S", str(tmp_path / "p.py")]
            started.append(stage.vm.start(command, stdout=stdout, stderr=DEVNULL))
        process, seen = psutil.Process(started[-1].pid), []
        for _ in range(7):
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            seen.append(stage.sample().work)
            process.resume()
        return set(seen[4:])

    yield take
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("name", [*WORK, *WORK_IN_A_SCRIPT])
def test_each_step_of_a_slow_script_is_work(steps, name):
    assert steps(*(WORK | WORK_IN_A_SCRIPT)[name]) == {SLOW}


@pytest.mark.parametrize("name", WORK)
def test_a_listening_port_does_not_hide_slow_work(steps, name):
    step, setup = WORK[name]
    assert steps(step, f"{LISTEN}\n{setup}") == {SLOW}


@pytest.mark.parametrize("name", list(QUIET_IN_ANY)[1:])
def test_a_script_that_only_says_it_is_alive_is_quiet(steps, name):
    assert steps(*QUIET_IN_ANY[name]) == {None}


@pytest.mark.parametrize("name", [*QUIET_IN_ANY, *QUIET_IN_A_SERVER])
def test_a_server_that_only_logs_a_heartbeat_is_quiet(steps, name):
    step, setup = (QUIET_IN_ANY | QUIET_IN_A_SERVER)[name]
    assert steps(step, f"{LISTEN}\n{setup}") == {None}


@pytest.mark.parametrize("signal", ["progress", "disk"])
def test_a_policy_can_ignore_it(steps, signal):
    assert steps("open(f'part-{n}', 'w').write('done')", "", [signal]) == {None}


def test_a_neighbours_log_is_not_taken_for_a_programs_own(stage, steps, tmp_path):
    # The test writes the neighbour's lines, and each is news.
    log = tmp_path / "neighbour"
    end = stage.keep_doing(lambda: log.write_text(os.urandom(3).hex()), every_s=0.002)
    try:
        assert steps(*QUIET_IN_ANY["a heartbeat in a file that is closed again"]) == {None}
    finally:
        end()


def test_a_shell_loop_is_work_unless_it_only_runs_a_monitor(vm):
    with Stage(vm, gpu_count=0) as stage:
        stage.sensor.set_policy({"cpu_percent": 1e6, "ignore": ["typing"]})
        loop = "while :; do {}; sleep 0.02; done"
        worker = vm.start(["sh", "-c", loop.format("head -c 999 /dev/urandom >>out")])
        assert stage.sees("sh is making slow progress")
        worker.kill()
        (vm.root / "bin").mkdir()
        (vm.root / "bin/top").symlink_to("/bin/sleep")
        vm.start(["sh", "-c", loop.format("echo 0%; bin/top 0.1")])
        quiet = []
        eventually(
            lambda: quiet.append(stage.sample().work) or quiet[-5:] == [None] * 5, every_s=0.1
        )


@pytest.mark.parametrize(
    "line",
    [
        "[I 2027-01-02 12:00:0{}.123 ServerApp] Nothing to do",
        "Sat Jan  2 12:00:0{} UTC 2027 waiting",
        'INFO: 127.0.0.1:5432{} - "GET / HTTP/1.1" 200 OK',
        '{{"time": "2027-01-02T12:00:0{}+00:00", "queue": 0}}',
    ],
)
def test_a_servers_line_that_changes_only_in_its_time_is_a_heartbeat(line):
    lines = Lines()
    said = [lines.are_heartbeats("log", line.format(n).encode(), True) for n in range(3)]
    assert said == [False, True, True]


def test_a_step_each_hour_keeps_a_machine_up_and_the_wait_runs_from_the_last():
    machine = Machine()
    for _ in range(6):
        machine.see(STEP)
        assert machine.stays_up(QUIET, HOUR)
    assert machine.time_to_stop(QUIET) == HOUR
    assert machine.count.slow_program is None


def test_slow_work_raises_one_alert_with_its_cost_when_it_would_have_been_stopped(vm, told):
    guard = Guard(vm)
    guard.set_policy(short(100, holding_s=100), machine="lab", price=0.5)
    assert guard.run(100, STEP).alert is None
    alert = guard.run(10, STEP).alert
    assert alert.startswith("It stays up at $0.50 an hour, or $12.00 a day, because python3 p.py")
    assert "`gpud set lab --ignore progress`" in alert
    assert guard.run(30, QUIET).alert == guard.run(200, STEP).alert == alert
    assert (told, vm.is_off) == ([alert], False)
    assert guard.run(10, WORKING).alert is None
