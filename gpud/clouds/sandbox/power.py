"""Turns a VM's process on and off from outside, and finds out what became of it.

The process holds a lock on the file `alive` from before it exists until it ends, so it is known
to run, and its pid to be its own, exactly while that lock is held.
"""

import fcntl
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import suppress

from gpud.clouds.interface import InstanceState, StopCause
from gpud.clouds.sandbox.disk import inherited_environment, lose_what_a_stop_erases
from gpud.clouds.sandbox.processes import end_processes
from gpud.clouds.sandbox.state import AnyRecord, Boot, DiskRecord, State, VmRecord

FORCED_AFTER_S = 5  # how long a VM has to power itself off when asked
# -P and the working folder keep a user's own gpud/ or pricing/ off the import path.
VM_COMMAND = (sys.executable, "-P", "-m", "gpud.clouds.sandbox.vm")


def vm_state(vm: VmRecord) -> InstanceState:
    if vm.gone:
        return "gone"
    if vm.boot is None:
        return "stopped"
    if vm.cause is not None:
        return "stopping"
    return "running" if vm.boot.ready else "starting"


def is_on(state: State, vm: VmRecord) -> bool:
    """Says whether the VM runs. It takes no lock, so that one VM's launch can count the others."""
    return vm.boot is not None and not _has_ended_or_must(state, vm)


def current(state: State, vm: VmRecord) -> VmRecord:
    """Returns the record, updated if the VM's process has ended. The caller holds no lock."""
    if not _has_ended_or_must(state, vm):
        return vm
    with state.locked(vm.id):
        return settled(state, vm.id) or vm


def existing_vms(state: State, region: str | None = None) -> list[VmRecord]:
    listed = [vm for vm in state.all(VmRecord) if region in (None, vm.region)]
    return [vm for each in listed if not (vm := current(state, each)).gone]


def settled(state: State, vm_id: str) -> VmRecord | None:
    """Like `current`, for a caller that holds the instance's lock, as those below require."""
    vm = state.read(VmRecord, vm_id)
    if vm and _has_ended_or_must(state, vm):
        cut_power(state, vm, "other")
    return vm


def power_on(state: State, vm: VmRecord) -> None:
    """Start the process, which waits for the lock and goes on only if the record names it."""
    folder = state.path(vm.id)
    boot_id = secrets.token_hex(6)
    command = [*VM_COMMAND, str(state.folder), vm.id, boot_id]
    (folder / "alive").unlink(missing_ok=True)  # the process of a killed attempt may hold it
    with (folder / "alive").open("w") as alive, (folder / "vm.log").open("ab") as log:
        fcntl.flock(alive, fcntl.LOCK_EX)
        started = subprocess.run(
            # The shell leaves at once, so the VM is no child of the caller's.
            ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *command],
            cwd="/",
            env=inherited_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[alive.fileno()],
            start_new_session=True,
        )
    if started.returncode:
        raise OSError(f"no process could be started; see {log.name}")
    vm.stopped_at = None
    vm.boot, vm.cause = Boot(id=boot_id, pid=int(started.stdout)), None
    state.write(vm)


def ask_to_stop(state: State, vm: VmRecord, cause: StopCause) -> None:
    if vm.boot is None or vm.cause is not None:
        return
    vm.cause, vm.boot.stop_asked_at = cause, time.time()
    state.write(vm)
    if _is_alive(state, vm):
        with suppress(ProcessLookupError):
            os.kill(vm.boot.pid, signal.SIGTERM)


def cut_power(state: State, vm: VmRecord, cause: StopCause) -> None:
    """Kill whatever is left of the VM. `cause` is recorded unless it was stopping already."""
    if vm.boot is None:
        return
    root = state.root(vm.disk_id)
    end_processes(root, vm.boot.pid if _is_alive(state, vm) else None)
    lose_what_a_stop_erases(root, vm, vm.boot)
    vm.stopped_at = vm.boot.stop_asked_at  # nobody saw when a killed process ended
    vm.boot, vm.cause = None, vm.cause or cause
    if vm.is_ephemeral:
        vm.gone = True
        if disk := state.read(DiskRecord, vm.disk_id):
            state.remove(disk)
    state.write(vm)


def destroy(state: State, record: AnyRecord) -> None:
    if isinstance(record, VmRecord):
        cut_power(state, record, "api")
        record.gone = True
        state.write(record)
    else:
        state.remove(record)


def _has_ended_or_must(state: State, vm: VmRecord) -> bool:
    if vm.boot is None:
        return False
    asked_at = vm.boot.stop_asked_at
    is_overdue = asked_at is not None and abs(time.time() - asked_at) > FORCED_AFTER_S
    return is_overdue or not _is_alive(state, vm)


def _is_alive(state: State, vm: VmRecord) -> bool:
    try:
        with (state.path(vm.id) / "alive").open() as alive:
            fcntl.flock(alive, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
