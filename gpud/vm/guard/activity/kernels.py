"""Notices Jupyter's Python kernels at work, with no server, token or message.

ipykernel ignores SIGINT except while it handles a request, so that an interrupt reaches only a
running cell. That holds whoever started it: Jupyter, an editor, papermill or a container.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from gpud.vm.processes.process import KERNEL, Process, open_files

# IPython adds each cell to its history, which writes at least a page of a database.
CELL_RECORD_BYTES = 4096
NEW_HISTORY_S = 30


class KernelMeter:
    def __init__(self) -> None:
        self._disk_bytes: dict[tuple[int, str], int] = {}

    def work(self, processes: list[Process]) -> str | None:
        kernels = [process for process in processes if process.role == KERNEL]
        before = self._disk_bytes
        self._disk_bytes = {kernel.key: kernel.disk_bytes for kernel in kernels}
        if any(kernel.handles_interrupt for kernel in kernels):
            return "a Jupyter kernel is running a cell"
        for key, total in self._disk_bytes.items():
            if total - before.get(key, total) >= CELL_RECORD_BYTES and _has_new_history(key[0]):
                return "a Jupyter kernel has just run a cell"
        return None


def _has_new_history(pid: int) -> bool:
    """Whether IPython's history was just written, as a heartbeat log also writes pages."""
    with suppress(OSError):
        for number, path in open_files(pid).items():
            if path.endswith(".sqlite"):
                return time.time() - os.stat(f"/proc/{pid}/fd/{number}").st_mtime <= NEW_HISTORY_S
    return False
