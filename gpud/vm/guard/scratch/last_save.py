"""Saves what has changed on scratch within a short time, for a sudden shutdown or an image."""

from __future__ import annotations

import os
import sys
import time

from gpud.vm.common.host import SCRATCH_SAVED, Host, read_launch
from gpud.vm.common.scratch_files import scratch_in_use
from gpud.vm.guard.config import Config
from gpud.vm.guard.scratch.backup_dir import earlier_folders, own_folder
from gpud.vm.guard.tasks import ChildTask

BYTES_PER_S = 50_000_000  # This is under half of what the clouds' default disks write.
IMAGE_TIMEOUT_S = 40  # The daemon waits 60 seconds for a command.


def save_before(config: Config, deadline: float) -> bool:
    """Gives whether the backup is now current.

    A save that cannot finish is never begun, as half of a data set could pass for all of it.
    """
    host, launch = config.host, config.launch
    if config.is_scratch_disposable:
        return True
    if earlier_folders(host):
        return False
    if not (scratch_in_use(host, launch.scratch_paths) or os.path.exists(own_folder(host))):
        return True
    left_s = max(deadline - time.monotonic(), 0)
    save = ChildTask(config, "save", most_bytes=left_s * BYTES_PER_S)
    save.wait(left_s)
    if save.error:
        print(f"The scratch files were not saved: {save.error}", file=sys.stderr, flush=True)
    return save.is_done and not save.error


def save_for_image(host: Host) -> None:
    """An image would otherwise restore the files of the last stop as if they were current."""
    launch, deadline = read_launch(host), time.monotonic() + IMAGE_TIMEOUT_S
    if launch and save_before(Config(host, launch), deadline):
        print(SCRATCH_SAVED)
