"""Saves what has changed on scratch when the machine goes down and gpud cannot hold it back."""

from __future__ import annotations

import os
import sys
import time

from gpud.vm.common.host import Host, Launch
from gpud.vm.common.scratch_files import scratch_in_use
from gpud.vm.guard.orders import Orders
from gpud.vm.guard.scratch.backup_dir import earlier_folders, own_folder
from gpud.vm.guard.tasks import ChildTask

BYTES_PER_S = 50_000_000  # This is under half of what the clouds' default disks write.


def save_before(host: Host, launch: Launch, orders: Orders, deadline: float) -> None:
    """It begins only what it can finish, as half of a data set could pass for all of it."""
    if orders.text("scratch") == "disposable" or earlier_folders(host):
        return
    if not (scratch_in_use(host, launch.scratch_paths) or os.path.exists(own_folder(host))):
        return
    left_s = max(deadline - time.monotonic(), 0)
    save = ChildTask(host, launch, "save", most_bytes=left_s * BYTES_PER_S)
    save.wait(left_s)
    if save.error:
        print(f"The scratch files were not saved: {save.error}", file=sys.stderr, flush=True)
