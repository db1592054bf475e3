"""A group's nodes, on loopback and with no engine. tests/engines has the real ones."""

import json
import os
import signal
import socket
from contextlib import ExitStack, suppress

import pytest

from gpud.vm.jobs.nodes.layout import FOLDER, Layout
from gpud.vm.jobs.nodes.link import LONGEST_LINE, Link
from gpud.vm.jobs.nodes.mpirun import Unsupported, mpirun_command, mpirun_variables
from gpud.vm.jobs.nodes.torchrun import torchrun_command
from tests.support.waiting import eventually
from tests.vm.jobs.node_group import throwaway_nodes

WAIT = "touch ready; while :; do sleep 0.05; done"


@pytest.fixture
def nodes(tmp_path):
    with throwaway_nodes(tmp_path) as nodes:
        yield nodes


def until(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


def connect(port):
    def attempt():
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))

    return eventually(attempt)


def test_each_node_learns_its_place_and_all_stay_until_the_last_has_ended(nodes):
    script = 'env >env; cat "$GPUD_HOSTFILE" >hosts; touch ready; [ $NODE_RANK != 2 ] || '
    script += until("go")
    late = nodes.start(2, script, 3, per_node=4)
    eventually(lambda: "is ready" in late.log)
    first, second = (nodes.start(rank, script, 3, per_node=4) for rank in (0, 1))
    for node in nodes.started:
        node.wait_for("ready")
    eventually(lambda: len(first.processes()) == len(second.processes()) == 1)
    assert [first.process.poll(), second.process.poll()] == [None, None]
    (late.work / "go").touch()
    nodes.expect(0)

    text = (second.work / "env").read_text()
    assert {
        "GPUD_NODE_RANK=1",
        "GPUD_NODES=3",
        "GPUD_PER_NODE=4",
        "GPUD_ADDRESSES=127.0.0.1,127.0.0.1,127.0.0.1",
        "MASTER_ADDR=127.0.0.1",
        f"MASTER_PORT={nodes.port + 1}",
        f"GLOO_SOCKET_IFNAME={socket.if_indextoname(1)}",
    } <= set(text.splitlines())
    assert "between the nodes" not in text
    assert (second.work / "hosts").read_text() == "127.0.0.1 slots=4\n" * 3
    assert sorted(os.listdir(second.work)) == ["env", "hosts", "ready"]


@pytest.mark.parametrize("failing", [0, 1])
def test_the_first_failure_ends_the_others_and_is_the_result_of_all(nodes, failing):
    nodes.environment["GPUD_JOB_ID"] = "12"
    failed = nodes.start(failing, f"{until('go')}; exit 7")
    other = nodes.start(1 - failing, f"trap 'touch told; exit 1' TERM; {WAIT}")
    other.wait_for("ready")
    (failed.work / "go").touch()
    nodes.expect(7)
    assert (other.work / "told").exists()
    assert ("`gpud logs 12 --node 1`" in other.log) == (failing == 1)


def test_a_program_that_will_not_end_is_killed(nodes):
    limits = {"workload.AFTER_FAULT_S": 0.1, "local_processes.EXIT_GRACE_S": 0.1}
    failed = nodes.start(0, f"{until('go')}; kill -SEGV $$")
    nodes.start(1, f"trap '' TERM; {WAIT}", limits=limits).wait_for("ready")
    (failed.work / "go").touch()
    nodes.expect(128 + signal.SIGSEGV)


def test_a_retry_meets_again_and_strays_do_not_outlive_an_attempt(nodes):
    script = "setsid sleep 100 & [ $NODE_RANK = 0 ] || [ -e tried ] || { touch tried; exit 3; }"
    for node in nodes.start_all(script, times=2):
        assert node.results() == [3, 0]
        assert node.processes() == []


@pytest.mark.parametrize(("name", "rank"), [("TERM", 0), ("USR1", 1), ("INT", 1)])
def test_a_signal_reaches_every_node_once_and_each_finishes_its_checkpoint(nodes, name, rank):
    save = f"trap '' {name}; touch saving; {until('go')}; touch saved; exit 1"
    group = nodes.start_all(f'trap "{save}" {name}; {WAIT}')
    for node in group:
        node.wait_for("ready")
    group[rank].process.send_signal(getattr(signal, f"SIG{name}"))
    for node in group:
        node.wait_for("saving")
    group[1 - rank].process.send_signal(getattr(signal, f"SIG{name}"))
    (group[rank].work / "go").touch()
    eventually(lambda: len(group[rank].processes()) == 1)
    (group[1 - rank].work / "go").touch()
    nodes.expect(None)
    assert all((node.work / "saved").exists() for node in group)
    assert [node.log.count("passing SIG") for node in group] == [1, 1]


def test_the_shutdown_of_a_node_does_not_cut_short_the_checkpoint_of_another(nodes):
    leaving = nodes.start(0, f"trap : USR1; trap 'touch hung-up' HUP; {WAIT}")
    staying = nodes.start(1, f"trap 'touch saving; {until('go')}; touch saved; exit' USR1; {WAIT}")
    leaving.wait_for("ready")
    staying.wait_for("ready")
    leaving.process.send_signal(signal.SIGUSR1)
    staying.wait_for("saving")
    leaving.process.send_signal(signal.SIGHUP)
    leaving.wait_for("hung-up")
    leaving.vanish()
    eventually(lambda: "node 0 has gone" in staying.log)
    (staying.work / "go").touch()
    nodes.expect(None, [staying])
    assert (staying.work / "saved").exists()


def test_a_program_that_has_wiped_its_environment_is_still_signalled_and_awaited(nodes):
    nodes.files["train"] = f"trap 'sleep 0.2; touch saved; exit' USR2; {WAIT}"
    command = 'exec env -i GPUD_ROOT="$GPUD_ROOT" PATH="$PATH" sh train'
    group = nodes.start_all(command)
    for node in group:
        node.wait_for("ready")
    group[0].process.send_signal(signal.SIGUSR2)
    nodes.expect(None)
    assert all((node.work / "saved").exists() for node in group)


@pytest.mark.parametrize("lost", [0, 2])
def test_when_a_node_is_lost_the_others_end(nodes, lost):
    group = nodes.start_all(f"trap 'exit 1' TERM; {WAIT}", 3)
    for node in group:
        node.wait_for("ready")
    group.pop(lost).vanish()
    nodes.expect(None, group)
    assert f"node {lost} has gone" in group[0].log


@pytest.mark.parametrize("silent", [0, 1])
def test_a_failure_beside_a_silent_node_is_an_interruption(nodes, silent):
    frozen = nodes.start(silent, WAIT)
    other = nodes.start(1 - silent, f"touch ready; {until('go')}; exit 1")
    other.wait_for("ready")
    frozen.wait_for("ready")
    frozen.process.send_signal(signal.SIGSTOP)
    (other.work / "go").touch()
    other.lose_patience()
    nodes.expect(None, [other])
    assert f"node {silent} has been silent" in other.log


@pytest.mark.parametrize("rank", [0, 1])
def test_the_wait_for_a_node_is_bounded(nodes, rank):
    node = nodes.start(rank, "touch ran", limits={"node.ARRIVAL_TIMEOUT_S": 0.1})
    nodes.expect(None)
    assert f"node {1 - rank} did not arrive" in node.log
    assert os.listdir(node.work) == []


def test_a_signal_ends_the_wait_for_a_node(nodes):
    for rank in (1, 0):
        node = nodes.start(rank, "touch ran")
        eventually(lambda node=node: "is ready" in node.log)
        node.process.terminate()
        nodes.expect(None)
        assert os.listdir(node.work) == []


def test_strangers_neither_join_nor_get_in_the_way(nodes):
    first = nodes.start(0, "true", limits={"leader.MOST_UNVERIFIED": 4})
    with ExitStack() as stack:
        for words in [b"", b"GET / HTTP/1.1\r\n\r\n", b"\xff\n{}\n", b"x" * 3 * LONGEST_LINE] * 3:
            with suppress(ConnectionError):
                stack.enter_context(connect(nodes.port)).sendall(words)
        limits = {"node.ARRIVAL_TIMEOUT_S": 0.3}
        of_another_job = nodes.start(1, "touch ran", secret="another", limits=limits)
        nodes.expect(None, [of_another_job])
        assert os.listdir(of_another_job.work) == []
        nodes.expect(0, [first, nodes.start(1, "true")])


def test_what_is_overheard_holds_no_secret_and_cannot_be_used_again():
    with ExitStack() as stack:

        def tapped(is_leader):
            end, tap = map(stack.enter_context, socket.socketpair())
            return Link(end, "open sesame", is_leader), tap

        (first, first_tap), (other, other_tap) = tapped(True), tapped(False)
        other_tap.sendall(first_tap.recv(1000))
        other.listen()
        other.say({"rank": 1})
        overheard = other_tap.recv(1000)
        assert b"sesame" not in overheard
        first_tap.sendall(overheard)
        first.listen()
        assert (first.heard, first.fault) == ({"rank": 1}, "")

        later, later_tap = tapped(True)
        later_tap.sendall(overheard)
        later.listen()
        assert later.fault and not later.heard
        line = overheard.partition(b"\n")[2]
        assert json.loads(line.partition(b" ")[2]) == {"rank": 1}
        for link, tap in ((first, first_tap), (other, other_tap)):
            tap.sendall(line)
            link.listen()
            assert link.fault


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_a_missing_engine_is_named(nodes, launcher):
    nodes.environment["PATH"] = str(nodes.folder)
    nodes.start_all(["python", "train.py"], launcher=launcher)
    nodes.expect(127)
    assert f"{launcher} was not found. Add " in "".join(node.log for node in nodes.started)


def test_a_container_gets_the_variables_and_the_signal(nodes):
    script = f"trap 'echo $GPUD_NODE_RANK $INSIDE >saved; exit' TERM; {WAIT}"
    group = nodes.start_all(script, container=["INSIDE=yes", f"PATH={os.environ['PATH']}"])
    for node in group:
        node.wait_for("ready")
    group[1].process.terminate()
    nodes.expect(None)
    assert [(node.work / "saved").read_text() for node in group] == ["0 yes\n", "1 yes\n"]


def words(command):
    return command.split() if isinstance(command, str) else command


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("python -u train.py --n 3", "torchrun --no_python -- python -u train.py --n 3"),
        ("python -m pkg", "torchrun --no_python -- python -m pkg"),
        ("train.py a", "torchrun -- train.py a"),
        (["/bin/bash", "-c", "train.py 'a b'"], ["torchrun", "--", "train.py", "a b"]),
        (["sh", "-c", "a.py >b"], ["torchrun", "--no_python", "--", "sh", "-c", "a.py >b"]),
        (["sh", "-c", "a.py 'b"], ["torchrun", "--no_python", "--", "sh", "-c", "a.py 'b"]),
        (["sh", "-c", "cd a && torchrun b.py"], ["sh", "-c", "cd a && torchrun b.py"]),
        (["sh", "-c", "torchrun --standalone a.py"], "torchrun a.py"),
        (
            "torchrun --nnodes 1 --nproc_per_node 2 --master-port=1 -m pkg --nnodes 1",
            "torchrun --nproc_per_node 2 -m pkg --nnodes 1",
        ),
        ("python -m torch.distributed.run --nnodes=1 a.py", "python -m torch.distributed.run a.py"),
    ],
)
def test_the_command_under_torchrun(given, expected):
    assert torchrun_command(words(given)) == words(expected)


@pytest.fixture
def layout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir(FOLDER)
    return Layout(0, ["127.0.0.1"] * 2, 1, "secret", "mpirun", 2)


def test_horovodrun_is_run_as_mpirun(layout):
    command = mpirun_command(layout, words("horovodrun -np 4 -H a:2,b:2 --mpi python a.py -np 1"))
    assert command[0] == "mpirun"
    assert command[command.index("-np") + 1] == "4"
    assert command[-4:] == words("python a.py -np 1")
    assert "a:2,b:2" not in command
    for wrong, cause in (("--gloo a.py", "has no --gloo"), ("-np", "no program")):
        with pytest.raises(Unsupported, match=cause):
            mpirun_command(layout, ["horovodrun", *words(wrong)])


def test_the_users_own_choice_of_interface_stands_alone(layout, monkeypatch):
    assert "OMPI_MCA_btl_tcp_if_exclude" in mpirun_variables(layout, ["a.out"])
    theirs = words("mpirun -mca btl_tcp_if_include eth1 a.out")
    assert "OMPI_MCA_btl_tcp_if_exclude" not in mpirun_variables(layout, theirs)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "eth1")
    assert layout.variables()["NCCL_SOCKET_IFNAME"] == "eth1"
