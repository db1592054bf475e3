"""Runs one node's part of a job that has several."""

from __future__ import annotations

import os
import shutil
from contextlib import ExitStack
from typing import Any

from gpud.vm.jobs.nodes.alarms import Alarms
from gpud.vm.jobs.nodes.leader import Leader
from gpud.vm.jobs.nodes.local_processes import Wrap
from gpud.vm.jobs.nodes.place import FOLDER, Place, log
from gpud.vm.jobs.nodes.share import Share
from gpud.vm.jobs.nodes.worker import Worker

# One node may have its environment cached while another pulls a large image.
ARRIVAL_PATIENCE_S = 30 * 60


def run_node(group: dict[str, Any], command: list[str], wrap: Wrap = None) -> int | None:
    """The group's exit status once all of it has ended, or None if it was interrupted.

    Call it on the main thread, in the job's working folder and environment. `wrap` puts a command
    and its variables in the job's container.
    """
    place = Place(**group)
    with ExitStack() as cleanup:
        alarms = Alarms(cleanup)
        shutil.rmtree(FOLDER, ignore_errors=True)
        os.mkdir(FOLDER, 0o700)
        cleanup.callback(shutil.rmtree, FOLDER, ignore_errors=True)
        share = Share(place, command, wrap)
        cleanup.callback(share.clear)
        log(f"node {place.rank} of {place.nodes} is ready, and starts when all are")
        role = Worker if place.rank else Leader
        return role(place, share, alarms).run(ARRIVAL_PATIENCE_S)
