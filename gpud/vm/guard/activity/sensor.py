"""Measures the machine, and sums it up as a sample for the idle rule."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from gpud.vm.common.gpus import Gpu, Gpus
from gpud.vm.common.host import Host, Launch
from gpud.vm.guard.activity.classify import Classifier, ProcessSnapshot
from gpud.vm.guard.activity.gpu_watch import GpuWatch
from gpud.vm.guard.activity.kernels import KernelMeter
from gpud.vm.guard.activity.network import NetworkMeter, Traffic
from gpud.vm.guard.activity.progress import ProgressMeter
from gpud.vm.guard.activity.rule import Sample
from gpud.vm.guard.activity.terminals import TypingMeter
from gpud.vm.guard.activity.usage import UsageMeter, parse_thresholds
from gpud.vm.guard.activity.visits import VisitMeter
from gpud.vm.processes.process import JOB, Process

# MIG and vGPU show up to a few hundred MiB in use with nothing on them.
DRIVER_OWN_MIB = 512


class Reading(NamedTuple):
    sample: Sample
    gpus: Gpus
    processes: list[Process]
    # The user's processes used this share of one core since the last reading.
    cpu_percent: float = 0
    # These are the user's programs, without bare shells, tmux or sshd.
    user_pids: tuple[int, ...] = ()
    is_in_use: bool = False  # Something is there beyond gpud's own jobs and syncs.


class Sensor:
    def __init__(self, host: Host, launch: Launch) -> None:
        self.set_policy(launch.policy)
        self._gpus = GpuWatch(host, launch.gpu_count)
        self._doubt = Doubt()
        self._classifier = Classifier(host)
        snapshot, now = self._classifier.take(), time.monotonic()
        self._usage = UsageMeter(snapshot.each, now)
        self._network = NetworkMeter(snapshot.each, now)
        self._progress = ProgressMeter(now)
        self._kernels = KernelMeter()
        self._typing = TypingMeter(snapshot.each)
        self._visits = VisitMeter(host, self._classifier.ssh_processes)
        self._logins = {login.key for login in snapshot.logins}

    def set_policy(self, policy: dict[str, Any]) -> None:
        """Applies the thresholds from the next reading. Any thread may call this."""
        self._thresholds = parse_thresholds(policy)

    def read(self) -> Reading:
        thresholds = self._thresholds

        def unless_ignored(signal: str, sign: str | None) -> str | None:
            return None if signal in thresholds.ignore else sign

        # The slow GPU query comes first, so that the process list is as fresh as possible.
        gpus, peaks = self._gpus.read(thresholds.gpu_percent)
        snapshot, now = self._classifier.take(), time.monotonic()
        usage = self._usage.work(snapshot.each, now, thresholds)
        cell = unless_ignored("jupyter", self._kernels.work(snapshot.each))
        typing = "someone is typing" if self._typing.is_typing(snapshot.each) else None
        logins = {login.key for login in snapshot.logins}
        arrival = "someone has just logged in" if logins - self._logins else None
        self._logins = logins

        gpu_use = unless_ignored("gpu", gpu_work(gpus, snapshot, peaks, thresholds.gpu_percent))
        work, traffic = gpu_use or usage or cell, Traffic()
        if not work:  # A busy server has thousands of sockets, and reading them could add nothing.
            traffic = self._network.read(snapshot.each, now, thresholds.network_kib_s)
            transfer = unless_ignored("network", traffic.transfer)
            work = transfer or unless_ignored("requests", traffic.request)
        if work:
            self._progress.skip(now)
        slow = None if work else self._progress.read(snapshot, traffic, now, thresholds.ignore)
        work = work or arrival or unless_ignored("typing", typing or traffic.editing)
        # A job's programs are left out, or a sample from its last moment would earn the long wait.
        lasting = [program for program in snapshot.programs if program.part_of != JOB]
        programs = [program.label for program in lasting]
        if any(process.in_container and process.part_of != JOB for process in snapshot.each):
            # Even an idle container may have files that end with it.
            programs.append("a container")
        sample = Sample(
            work=work or (f"{slow.label} is making slow progress" if slow else None),
            slow_program=slow.label if slow and not work else None,
            visited=self._visits.was_visited(self._classifier.ssh_processes),
            logged_in=bool(logins) or traffic.is_attended,
            programs=tuple(dict.fromkeys(programs)),
            gpu_holder=next(filter(None, (_client(gpu, snapshot) for gpu in gpus.each)), None),
            doubt=unless_ignored("gpu", self._doubt.about(gpus, snapshot)),
        )
        user_pids = tuple(program.pid for program in lasting)
        cpu_percent = self._usage.cpu_percent
        return Reading(sample, gpus, snapshot.each, cpu_percent, user_pids, snapshot.is_in_use)


def gpu_work(
    gpus: Gpus, snapshot: ProcessSnapshot, peaks: dict[int, float], above_percent: float
) -> str | None:
    """Says which GPU is working. `peaks` has each one's highest use since the last sample."""
    for gpu in gpus.each:
        use = gpu.util_percent if gpu.is_working else 0
        if max(use or 0, peaks.get(gpu.number, 0)) > above_percent:
            client, name = _client(gpu, snapshot), f"GPU {gpu.number}"
            return f"{client} is using {name}" if client else f"{name} is in use"
    return None


def _client(gpu: Gpu, snapshot: ProcessSnapshot) -> str | None:
    if not gpu.clients:
        return None
    first = gpu.processes[0]
    return next((each.label for each in snapshot.each if each.pid == first.pid), first.name)


class Doubt:
    """Decides whether a GPU that cannot be read might be in use."""

    def __init__(self) -> None:
        # When every GPU last answered, a process that is not the user's was working on one.
        self._other_was_working = False

    def about(self, gpus: Gpus, snapshot: ProcessSnapshot) -> str | None:
        if not gpus.error:
            users = {process.pid for process in snapshot.each}
            self._other_was_working = any(
                gpu.is_working and not any(client.pid in users for client in gpu.clients or ())
                for gpu in gpus.each
            )
            return None
        unread = [gpu for gpu in gpus.each if gpu.util_percent is None]
        if any(gpu.clients or (gpu.memory_used_mib or 0) > DRIVER_OWN_MIB for gpu in unread):
            return gpus.error
        if unread and all(gpu.clients == () and gpu.memory_used_mib is not None for gpu in unread):
            return None
        return gpus.error if snapshot.programs or self._other_was_working else None
