"""What does and does not count as activity, with real processes in a contained VM."""

import os
import socket
import sys
from subprocess import DEVNULL, PIPE
from urllib.request import Request, urlopen

import psutil
import pytest
from msgspec import json, structs

from gpud.vm.guard.activity.usage import Thresholds, parse_thresholds
from tests.support.needs import program
from tests.support.waiting import eventually
from tests.vm.guard.contained import DEFAULT
from tests.vm.guard.stage import EDITOR, Stage, read_whole_json, say

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")
SPIN = "while True: pass"


@pytest.fixture
def stage(vm):
    with Stage(vm) as stage:
        yield stage


def spends_cpu(process, seconds=0.15):
    """More than passes the threshold in a quick sample."""
    start = sum(psutil.Process(process.pid).cpu_times()[:2])
    eventually(lambda: sum(psutil.Process(process.pid).cpu_times()[:2]) > start + seconds)


@pytest.mark.parametrize("path", [EDITOR, "bin/tensorboard", "bin/pyright-langserver"])
def test_a_viewer_is_no_work_and_holds_nothing_however_hard_it_spins(stage, path):
    spends_cpu(stage.vm.start_script(path, SPIN))
    reading = stage.sensor.read()
    assert (reading.sample.work, reading.sample.programs) == (None, ())
    assert (reading.cpu_percent, reading.user_pids) == (0, ())


def test_work_that_an_editor_starts_counts_and_only_it_is_to_be_signalled(stage):
    stage.vm.write("train.py", SPIN)
    terminal = '["/bin/sh", "-s"], input=b"python3 -I -S train.py; :"'
    stage.vm.start_script(EDITOR, f"import subprocess; subprocess.run({terminal})")
    assert stage.sees("python3 train.py is using the CPU")
    (job,) = stage.vm.processes("train.py")
    spends_cpu(job)
    reading = stage.sensor.read()
    assert reading.user_pids == (job.pid,) and reading.cpu_percent > 0


def test_a_pager_holds_nothing_and_an_open_vim_does(stage):
    notes = stage.vm.write("notes.txt", "text\n")
    stage.tmux("new-session", "-d", program("less"), notes)
    eventually(lambda: any(each.name == "less" for each in stage.sensor.read().processes))
    assert stage.settle().programs == ()
    stage.tmux("new-session", "-d", program("vim"), "-u", "NONE", notes)
    stage.settle(lambda sample: sample.programs == ("vim",))


@pytest.mark.parametrize("closer", ["server", "client"])
def test_a_request_that_opens_and_closes_between_samples_counts_once(stage, closer):
    address = stage.start_server("api.py")
    stage.settle()
    with socket.create_connection(address) as client:
        say(client, 80, b"bye" if closer == "server" else b"")
        assert closer == "client" or not client.recv(1)
    assert stage.sample().work == "python3 api.py is answering requests"
    assert stage.sample().work is None


def test_pings_on_an_open_connection_are_not_requests(stage):
    client = stage.connect(stage.start_server("api.py"))
    stage.settle()
    say(client, 17)
    assert stage.sample().work is None
    say(client, 80)
    assert stage.sample().work == "python3 api.py is answering requests"


def test_a_programs_own_heartbeats_are_not_requests(stage):
    source = """
import socket, time
listener = socket.create_server(("127.0.0.1", 0))
ours, theirs = socket.create_connection(listener.getsockname()), listener.accept()[0]
while ours.send(bytes(200)) and theirs.recv(200):
    print(flush=True)
    input()
"""
    cluster = stage.vm.start_script("cluster.py", source, stdin=PIPE, stdout=PIPE, bufsize=0)
    cluster.stdout.readline()
    stage.settle()
    cluster.stdin.write(b"\n")
    cluster.stdout.readline()
    assert stage.sample().work is None


def test_a_tab_that_polls_tensorboard_is_nothing(stage):
    tab = stage.connect(stage.start_server("bin/tensorboard"))
    stage.settle()
    say(tab, 30_000)
    sample = stage.sample()
    assert (sample.work, sample.programs, sample.logged_in) == (None, (), False)


def test_one_message_from_an_idle_editor_is_not_typing(stage):
    window = stage.connect(stage.start_server(EDITOR))
    stage.settle()
    say(window, 5000)
    assert stage.sample().work is None
    say(window, 5000)
    assert stage.sample().work == "someone is working in an editor"


def test_typing_reaches_zed_through_standard_input(stage):
    stage.vm.write("proxy", "import os\nwhile os.read(0, 4096): pass")
    path = stage.vm.root / ".zed_server/zed-remote-server-stable"
    options = {"executable": os.path.realpath(sys.executable), "stdin": PIPE, "bufsize": 0}
    stage.vm.environment["PYTHONHOME"] = sys.base_prefix
    relay = stage.vm.start([path, "proxy"], **options)
    assert stage.settle().programs == ()
    stage.keep_doing(lambda: relay.stdin.write(bytes(100)))
    assert stage.sees("someone is working in an editor")


def test_a_request_from_outside_a_containers_network_counts(stage):
    contain = [program("unshare"), "--net"]
    if stage.vm.run([*contain, "true"]).returncode:
        pytest.skip("this user may not make a network namespace")
    # One interface has both addresses, as no second namespace is at hand to call from.
    source = """
import encodings.idna, fcntl, socket, struct  # a late import would be a read through files
control = socket.socket()
fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))  # brings it up
for number in (1, 2):
    address = struct.pack("16sH2x4B16x", b"lo:%d" % number, socket.AF_INET, 10, 0, 0, number)
    fcntl.ioctl(control, 0x8916, address)  # gives it an address
listener = socket.create_server(("", 8000))
while not print(flush=True):
    caller = input()
    with socket.create_connection(("10.0.0.1", 8000), source_address=(caller, 0)):
        listener.accept()[0].close()
"""
    command = [*contain, "python3", "-I", "-S", stage.vm.write("serve.py", source)]
    server = stage.vm.start(command, stdin=PIPE, stdout=PIPE, bufsize=0)
    server.stdout.readline()
    stage.settle()
    for caller, work in [
        ("10.0.0.1", None),
        ("10.0.0.2", "python3 serve.py is answering requests"),
    ]:
        server.stdin.write(f"{caller}\n".encode())
        server.stdout.readline()
        assert stage.sample().work == work


@pytest.mark.slow
def test_a_jupyter_server_its_tab_and_its_kernel(stage):
    options = ["--allow-root", "--ip=127.0.0.1", "--port=0", "--IdentityProvider.token=t"]
    stage.vm.start(
        [sys.executable, "-m", "jupyter_server", *options], stdout=DEVNULL, stderr=DEVNULL
    )
    runtime = stage.vm.root / ".local/share/jupyter/runtime"
    info = eventually(lambda: any(runtime.glob("jp*.json")) and next(runtime.glob("jp*.json")))
    port = eventually(lambda: read_whole_json(info))["port"]

    def ask(data=None):
        with urlopen(Request(f"http://127.0.0.1:{port}/api/kernels?token=t", data)) as reply:
            return json.decode(reply.read())

    assert stage.settle().programs == ()
    stage.connect(("127.0.0.1", port))
    assert ask() == []
    polled = stage.sample()
    assert (polled.work, polled.programs, polled.logged_in) == (None, (), True)

    stage.join_kernel(runtime / f"kernel-{ask(b'{}')['id']}.json")
    stage.settle(lambda sample: sample.programs == ("a Jupyter kernel",))

    # A worker that a cell forks keeps the cell's signal handling after the cell has ended.
    stage.kernel.execute("import os, time\nif not os.fork(): time.sleep(600)", reply=True)
    stage.settle()
    stage.sensor.set_policy({"ignore": ["cpu", "disk", "network", "requests"]})
    stage.kernel.execute("1", reply=True)
    assert eventually(lambda: stage.sample().work).startswith("a Jupyter kernel")
    stage.settle()

    stage.sensor.set_policy({})
    app = "import socket; app = socket.create_server(('127.0.0.1', 0))"
    stage.kernel.execute(f"{app}; open('port', 'w').write(str(app.getsockname()[1]))", reply=True)
    stage.settle()
    stage.connect(("127.0.0.1", int((stage.vm.root / "port").read_text())))
    assert stage.sees("a Jupyter kernel is answering requests")

    stage.kernel.execute("import asyncio\nopen('began', 'w').close()\nawait asyncio.sleep(600)")
    eventually((stage.vm.root / "began").exists)
    stage.sensor.set_policy({"ignore": ["cpu", "disk"]})
    assert {stage.sample().work for _ in range(3)} == {"a Jupyter kernel is running a cell"}
    stage.sensor.set_policy({"ignore": ["jupyter"]})
    stage.settle()


def test_the_gpus_are_watched_between_samples_only_while_held_and_quiet(stage):
    marker = stage.vm.root / "loop.pid"
    assert stage.sensor.read().gpus.each[0][-2:] == (30.5, "580.65.06")
    assert not marker.exists()
    stage.gpu(0, stage.start_job("serve.py"))
    stage.settle()
    loop = int(eventually(lambda: marker.exists() and marker.read_text()))
    stage.burst()
    assert stage.sees("python3 serve.py is using GPU 0")
    assert stage.sample().work is None
    stage.end_job()
    eventually(lambda: stage.sample() and not psutil.pid_exists(loop))


def test_thresholds_and_ignored_signals_apply_from_the_next_sample(stage):
    job = stage.start_job("train.py", SPIN)
    stage.gpu(20, job)
    for policy, work in [
        ({"gpu_percent": 19}, "python3 train.py is using GPU 0"),
        ({"gpu_percent": 20}, "python3 train.py is using the CPU"),
        ({"ignore": ["gpu"], "cpu_percent": 900}, None),
        ({"ignore": ["gpu", "cpu"]}, None),
    ]:
        stage.sensor.set_policy({**policy, "ignore": [*policy.get("ignore", []), "typing"]})
        stage.sample()
        spends_cpu(stage.job)
        assert stage.sample().work == work


def test_the_guards_thresholds_are_the_policys_and_nonsense_keeps_them():
    assert parse_thresholds(structs.asdict(DEFAULT)) == Thresholds()
    nonsense = {"cpu_percent": "5", "gpu_percent": -1, "disk_kib_s": float("nan"), "ignore": "cpu"}
    assert parse_thresholds(nonsense) == Thresholds()
