"""Runs one node's part of a job that has several."""

from __future__ import annotations

import os
import shutil
from contextlib import ExitStack
from typing import Any

from gpud.vm.jobs.log import log
from gpud.vm.jobs.nodes.layout import FOLDER, Layout
from gpud.vm.jobs.nodes.leader import Leader
from gpud.vm.jobs.nodes.local_processes import Wrap
from gpud.vm.jobs.nodes.wakeups import Wakeups
from gpud.vm.jobs.nodes.worker import WorkerNode
from gpud.vm.jobs.nodes.workload import Workload

# One node may have its environment cached while another pulls a large image.
ARRIVAL_TIMEOUT_S = 30 * 60


def run_node(group: dict[str, Any], command: list[str], wrap: Wrap) -> int | None:
    """Gives the group's exit status once all of it has ended, or None if it was interrupted.

    Call it on the main thread, in the job's working folder and environment. `wrap` puts a command
    and its variables in the job's container.
    """
    layout = Layout(**group)
    with ExitStack() as cleanup:
        wakeups = Wakeups(cleanup)
        shutil.rmtree(FOLDER, ignore_errors=True)
        os.mkdir(FOLDER, 0o700)
        cleanup.callback(shutil.rmtree, FOLDER, ignore_errors=True)
        workload = Workload(layout, command, wrap)
        cleanup.callback(workload.clear)
        log(f"node {layout.rank} of {layout.nodes} is ready, and starts when all are")
        role = WorkerNode if layout.rank else Leader
        return role(layout, workload, wakeups).run(ARRIVAL_TIMEOUT_S)
