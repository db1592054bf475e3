"""The command that starts a group's processes under Open MPI's mpirun, 4 or 5, without SSH.

mpirun starts a daemon on each other host through an agent. Ours only leaves the daemon's command
in a file, which the first node passes on for that node to run in its own folder and environment.
The hosts have made-up names, since mpirun would take nodes that share an address for one.
"""

from __future__ import annotations

import os
import re
import socket
from contextlib import suppress
from pathlib import Path

from gpud.vm.common.host import read_text
from gpud.vm.jobs.nodes.layout import FOLDER, Layout, unless_set
from gpud.vm.jobs.nodes.shell_lines import runs_in_a_shell, unshelled

MPI_WORKER = "OMPI_COMM_WORLD_RANK"

_ENGINES = "mpirun|mpiexec|horovodrun"
_HOSTS = f"{FOLDER}/mpi-hosts"
_AGENT = f"{FOLDER}/agent"
_AGENT_SCRIPT = """\
case $1 in
  gpud-node-*) request=${0%/*}/$1 ;;
  *) echo "gpud: mpirun was given the host $1. Name no hosts: gpud does." >&2; exit 2 ;;
esac
shift
printf %s "$*" >"$request.draft" && mv "$request.draft" "$request"
"""
# Open MPI 5's daemons refuse loopback, and its processes hang on hosts with the same name.
_REFUSE_VERSION_5 = """\
case $* in *prted*)
  echo "gpud: Open MPI 5 cannot run nodes that share a host, as on the sandbox. Use 4." >&2; exit 2
esac
"""
# Each rank runs in this wrapper, as mpirun would use rank 0's folder. After a signal the wrapper
# hides the rank's exit, or mpirun would kill the others in mid-checkpoint.
_SIGNALLED = f"{FOLDER}/signalled"
_RANK_SCRIPT = f"""\
cd "$GPUD_NODE_FOLDER" || exit
trap : TERM INT HUP USR1 USR2
"$@"
status=$?
[ -e {_SIGNALLED} ] && unset {MPI_WORKER} && exec sleep 600
exit $status
"""


class Unsupported(Exception):
    pass


def _host(rank: int) -> str:
    return f"gpud-node-{rank}" if rank else "localhost"


def daemon_command(rank: int) -> str:
    """What mpirun wants a shell on that node to run. Empty until it has said."""
    return read_text(f"{FOLDER}/{_host(rank)}")


def hide_exits() -> None:
    """From now on, mpirun does not learn that a process on this node has ended."""
    with suppress(OSError):
        Path(_SIGNALLED).touch()


def mpirun_command(layout: Layout, command: list[str]) -> list[str]:
    """Builds the mpirun command, and writes the host file and the agent that it needs."""
    layout.write_hosts(_HOSTS, [_host(rank) for rank in range(layout.nodes)])
    Path(_AGENT).write_text(_REFUSE_VERSION_5 * layout.shares_a_host + _AGENT_SCRIPT)
    command = unshelled(command, _ENGINES)
    if runs_in_a_shell(command, "mpirun|mpiexec"):
        return command
    name, *words = command
    # With a prefix, the first node's programs would come before the others' own. A daemon that
    # detached itself would end its container, and hide its status.
    ours = ["--noprefix", "--leave-session-attached"]
    if os.path.basename(name) in ("mpirun", "mpiexec"):
        return [name, *ours, *words]
    if os.path.basename(name) == "horovodrun":
        count, command = _from_horovodrun(words)
        ours += count
    rank = ["sh", "-c", _RANK_SCRIPT, "gpud"]
    # Bound to one core, a trainer would share it with all its data loaders.
    return ["mpirun", *ours, "--bind-to", "none", "--map-by", "slot", *rank, *command]


def _from_horovodrun(words: list[str]) -> tuple[list[str], list[str]]:
    """Turns horovodrun's words into mpirun's options and the program, as horovodrun needs SSH."""
    count: list[str] = []
    while words and words[0].startswith("-"):
        name, equals, value = words[0].partition("=")
        words = words[1:]
        if name in ("-np", "--num-proc", "-H", "--hosts", "-hostfile", "--hostfile"):
            if not equals and words:
                value, *words = words
            count = ["-np", value] if name in ("-np", "--num-proc") else count
        elif name not in ("--mpi", "--verbose"):
            raise Unsupported(
                f"horovodrun is run as mpirun, which has no {name}. Leave it out, or pass its"
                " HOROVOD_ variable with --env."
            )
    if not words:
        raise Unsupported("horovodrun was given no program to run.")
    return count, words


def mpirun_variables(layout: Layout, command: list[str]) -> dict[str, str]:
    """Settings for Open MPI 4 (OMPI_) and 5 (PRTE_). The command line's options override them."""
    needs = {
        "GPUD_NODE_FOLDER": os.getcwd(),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",  # Most containers run as root.
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_orte_default_hostfile": _HOSTS,
        "PRTE_MCA_prte_default_hostfile": _HOSTS,
        "OMPI_MCA_plm_rsh_agent": f"sh {_AGENT}",
        "PRTE_MCA_plm_ssh_agent": f"sh {_AGENT}",
        "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
        "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
        "OMPI_MCA_if_base_do_not_resolve": "1",
        "PRTE_MCA_prte_do_not_resolve": "1",
    }
    preferences: dict[str, str] = {}
    if layout.shares_a_host:
        # Shared memory is off, as the nodes' segments would have the same names.
        preferences.update(OMPI_MCA_pml="ob1", OMPI_MCA_btl="self,tcp")
    # An include list and an exclude list together are an error, so the user's own must be alone.
    theirs = " ".join([*command, *os.environ])
    if interface := layout.interface:
        others = [name for _, name in socket.if_nameindex() if name != interface]
        if "btl_tcp_if_" not in theirs:
            # An exclude list replaces the one with which an image leaves out Docker's bridge.
            preferences["OMPI_MCA_btl_tcp_if_exclude"] = ",".join(others or ["none"])
        if not re.search("(oob_tcp|prte)_if_", theirs):
            preferences["OMPI_MCA_oob_tcp_if_include"] = interface
            preferences["PRTE_MCA_prte_if_include"] = interface
    return {**unless_set(preferences), **needs}
