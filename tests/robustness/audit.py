"""Holds the sandbox's own view of its VMs and disks against gpud's records."""

import sqlite3
from contextlib import closing

import msgspec

from gpud.clouds.sandbox.controls import list_vms
from gpud.clouds.sandbox.disk import HOME
from gpud.clouds.sandbox.state import State, VmRecord
from gpud.machines.model import Machine
from tests.support.homes import processes_naming

MARKER = "marker.txt"


def open_records(home):
    """Read-only, which leaves the write-ahead log of a killed daemon for the next to recover."""
    return closing(sqlite3.connect(f"{home.database.as_uri()}?mode=ro", uri=True))


def read_record(records):
    """Of the one machine, or None."""
    rows = records.execute("SELECT record FROM machines").fetchall()
    assert len(rows) <= 1, f"{len(rows)} machines are recorded"
    return msgspec.json.decode(rows[0][0], type=Machine) if rows else None


def recorded(home):
    with open_records(home) as records:
        return read_record(records)


def in_the_cloud(gpud):
    everything = State(gpud.sandbox).everything()
    return [each for each in everything if not (isinstance(each, VmRecord) and each.gone)]


def faults_at_any_moment(gpud, machine, marker):
    """What must not be so even while no daemon runs."""
    resources, tokens = in_the_cloud(gpud), _tokens(machine)
    faults = [f"untracked: {each.id}" for each in resources if each.tags.token not in tokens]
    if len(vms := [each.id for each in resources if each.kind == "instance"]) > 1:
        faults.append(f"duplicate: {vms}")
    if marker:
        roots = [State(gpud.sandbox).root(each.id) for each in resources]
        if marker not in map(_marker_on, roots):
            faults.append("lost: no disk or image holds the marker")
    return faults


def faults_at_rest(gpud, state, marker):
    """`state` is the machine's, or None once it has been removed."""
    machine = recorded(gpud.home)
    faults = faults_at_any_moment(gpud, machine, marker)
    shown = [(each["instance_id"], each["state"]) for each in gpud.client.status()]
    vms = list_vms(gpud.sandbox)
    listed = [(vm.id, vm.state) for vm in vms]
    if shown != listed or [vm.state for vm in vms] != [state] * bool(state):
        faults.append(f"mismatch: gpud shows {shown}, and the cloud lists {listed}")

    wanted = [machine.disk.id] if machine and machine.disk else []
    stored = {each.id for each in in_the_cloud(gpud) if each.kind != "instance"}
    stored |= {root.parent.name for root in gpud.sandbox.glob("*/root")}
    if sorted(stored) != wanted:
        faults.append(f"disks: gpud has {wanted}, and the cloud {sorted(stored)}")
    if marker and [_marker_on(State(gpud.sandbox).root(each)) for each in wanted] != [marker]:
        faults.append("lost: its disk does not hold the marker")

    # A process that a VM has just forked has the same arguments.
    named = processes_naming(str(gpud.sandbox))
    boots = {tuple(words) for words in named if "gpud.clouds.sandbox.vm" in (words or ())}
    if len(boots) != (state == "running"):
        faults.append(f"processes: {len(boots)} VMs are running")
    return faults


def _tokens(machine):
    if machine is None:
        return set()
    tokens = {*machine.cleanup.discarded, *machine.cleanup.retired}.union(
        *(disk.tokens for disk in machine.disks)
    )
    launches = (machine.attempt and machine.attempt.spec, machine.instance)
    return tokens | {each.tags.token for each in launches if each}


def _marker_on(root):
    path = root / HOME / MARKER
    return path.read_text().strip() if path.exists() else None
