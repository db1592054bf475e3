"""`run_node` with the real torchrun and mpirun."""

import signal
from contextlib import ExitStack

import pytest

from tests.engines import programs
from tests.engines.hosts import two_hosts
from tests.engines.installed import path_with
from tests.vm.jobs.node_group import throwaway_nodes

pytestmark = pytest.mark.slow

MPIRUNS = ["mpirun-4", "mpirun-5"]


@pytest.fixture
def nodes_with(tmp_path):
    with ExitStack() as stack:

        def prepare(engine, source="", apart=True):
            path = path_with(engine)
            hosts = stack.enter_context(two_hosts()) if apart else None
            nodes = stack.enter_context(throwaway_nodes(tmp_path))
            nodes.hosts, nodes.files["train.py"], nodes.environment["PATH"] = hosts, source, path
            if apart:
                # The namespaces have no way out, and the tests' own guard allows only loopback.
                nodes.environment["PYTHONPATH"] = ""
            return nodes

        yield prepare


def check_all_reduce(nodes, per_node, words):
    nodes.expect(0)
    total = int("1" * per_node * len(nodes.started))
    for number, node in enumerate(nodes.started):
        assert programs.reports_in(node.work) == [
            {
                "rank": rank,
                "total": total,
                "root": str(node.root),
                "folder": str(node.work),
                "words": words,
            }
            for rank in range(number * per_node, (number + 1) * per_node)
        ]


def test_torchrun_adds_up_over_two_hosts(nodes_with):
    nodes = nodes_with("torchrun", programs.TORCH_ALL_REDUCE)
    nodes.start_all(["python", "-m", "train", "--n", "a b"], launcher="torchrun", per_node=2)
    check_all_reduce(nodes, 2, ["--n", "a b"])


@pytest.mark.parametrize("engine", MPIRUNS)
def test_mpirun_adds_up_over_two_hosts(nodes_with, engine):
    nodes = nodes_with(engine, programs.MPI_ALL_REDUCE)
    nodes.start_all(["python", "train.py", "-n", "a b"], launcher="mpirun", per_node=2)
    check_all_reduce(nodes, 2, ["-n", "a b"])


def test_a_horovodrun_command_adds_up_over_three_nodes_on_one_host(nodes_with):
    nodes = nodes_with("mpirun-4", programs.MPI_ALL_REDUCE, apart=False)
    command = "horovodrun -np 6 -H a:2,b:2,c:2 python train.py"
    nodes.start_all(command, 3, launcher="mpirun", per_node=2)
    check_all_reduce(nodes, 2, [])


def test_mpirun_works_from_inside_a_container(nodes_with):
    nodes = nodes_with("mpirun-4", programs.MPI_ALL_REDUCE)
    inside = [f"PATH={nodes.environment['PATH']}", f"HOME={nodes.folder}"]
    nodes.start_all(["python", "train.py"], launcher="mpirun", container=inside)
    check_all_reduce(nodes, 1, [])


@pytest.mark.parametrize(
    ("engine", "command"),
    [
        ("mpirun-4", "true && mpirun -np 2 python train.py"),
        ("mpirun-5", "mpirun -np 2 --mca btl_tcp_if_include private python train.py"),
    ],
)
def test_the_users_own_mpirun_reaches_both_hosts(nodes_with, engine, command):
    nodes = nodes_with(engine, programs.MPI_ALL_REDUCE)
    group = nodes.start_all(command, launcher="mpirun")
    nodes.expect(0)
    reports = programs.reports_in(nodes.folder)
    assert [(x["root"], x["total"]) for x in reports] == [(str(node.root), 11) for node in group]


@pytest.mark.parametrize("engine", MPIRUNS)
def test_a_ranks_status_is_the_groups(nodes_with, engine):
    nodes = nodes_with(engine)
    nodes.start_all("[ $GPUD_NODE_RANK = 1 ] && exit 7; sleep 100", launcher="mpirun")
    nodes.expect(7)


@pytest.mark.parametrize(
    ("engine", "command", "cause"),
    [
        ("mpirun-5", "true", "Open MPI 5 cannot run nodes that share a host"),
        ("mpirun-4", "mpirun -H 127.0.0.2 true", "was given the host 127.0.0.2"),
    ],
)
def test_what_mpirun_cannot_do_is_refused_with_its_cause(nodes_with, engine, command, cause):
    nodes = nodes_with(engine, apart=False)
    first, _ = nodes.start_all(command, launcher="mpirun")
    (status,) = first.results()
    assert status
    nodes.expect(status)
    assert cause in first.log


@pytest.mark.parametrize(
    ("engine", "command", "number"),
    [
        ("torchrun", "torchrun --standalone -- train.py", signal.SIGUSR1),
        ("mpirun-4", "python train.py", signal.SIGTERM),
        ("mpirun-5", "python train.py", signal.SIGTERM),
    ],
)
def test_every_rank_finishes_its_checkpoint(nodes_with, engine, command, number):
    launcher = engine.partition("-")[0]
    source = programs.TORCH_SAVING if launcher == "torchrun" else programs.MPI_SAVING
    nodes = nodes_with(engine, source)
    group = nodes.start_all(command, launcher=launcher)
    for node in group:
        node.wait_for("ready")
    group[0].process.send_signal(number)
    nodes.expect(None)
    assert [report["rank"] for report in programs.reports_in(nodes.folder)] == [0, 1]


@pytest.mark.parametrize("lost", [0, 1])
def test_mpirun_leaves_nothing_when_a_node_is_lost(nodes_with, lost):
    nodes = nodes_with("mpirun-4", programs.MPI_SAVING)
    group = nodes.start_all(["python", "train.py"], launcher="mpirun")
    for node in group:
        node.wait_for("ready")
    group.pop(lost).vanish()
    nodes.expect(None, group)
