"""What the guard costs a quiet machine, which is when it reads the most."""

import tempfile
import time
from pathlib import Path

from bench.measuring import MIB, Row, at_most
from tests.vm.guard.contained import Vm
from tests.vm.guard.stage import Stage

PROGRAMS = 20
SECONDS = 120


def measure():
    with tempfile.TemporaryDirectory() as folder:
        vm = Vm(Path(folder))
        try:
            with Stage(vm) as stage:
                yield from _measure(vm, stage)
        finally:
            vm.halt()


def _measure(vm, stage):
    daemon = vm.guarded()
    for _ in range(PROGRAMS):
        vm.start(["sleep", "600"])
    stage.log_in()
    stage.connect(stage.start_server("api.py"))
    stage.gpu(0, stage.start_job("serve.py"))
    daemon.report(lambda report: "holds GPU memory" in report.reason)

    guard = vm.guard_process()
    ours = [guard.parent(), guard]  # with the fail-safe
    before = _cpu_s(ours)
    time.sleep(SECONDS)
    percent = (_cpu_s(ours) - before) / SECONDS * 100
    what = f"Guard and fail-safe, with {PROGRAMS + 2} quiet programs and a stand-in nvidia-smi"
    yield at_most(f"{what}: CPU", percent, 0.5, "%")
    memory = [process.memory_full_info() for process in ours]
    yield at_most("Their memory (PSS)", sum(each.pss for each in memory) / MIB, 25, " MiB", 1)
    yield Row("The guard's resident memory (RSS)", f"{memory[1].rss / MIB:.1f} MiB")


def _cpu_s(processes):
    """With their ended children, such as each query of the GPUs."""
    return sum(sum(process.cpu_times()[:4]) for process in processes)
