"""Knows whether the scratch files are back, and whether they could be saved again."""

from __future__ import annotations

import math
import os

from gpud.vm.common.host import Host
from gpud.vm.common.scratch_files import is_mounted, scratch_in_use
from gpud.vm.guard.config import Config
from gpud.vm.guard.scratch.backup_dir import (
    BACKUPS,
    RESTORED,
    earlier_folders,
    own_folder,
    trees_in,
)
from gpud.vm.guard.scratch.covered import back_up_covered
from gpud.vm.guard.tasks import ChildTask, Task

MOUNT_TIMEOUT_S = 300
# These two are counted in samples, so that a policy with short waits retries sooner.
MEASURED_EVERY = 6
SAVE_RETRIED_EVERY = 720
MEASURING_SHARE = 0.002  # On a real VM, measuring may use this share of a core.


class ScratchStatus:
    def __init__(self, config: Config, now: float) -> None:
        self._host = host = config.host
        self._paths = config.launch.scratch_paths
        self._config = config
        self._awaited = _saved_paths(host)  # The files of these paths are not back yet.
        # The guard has yet to look beneath the disks that are mounted at these paths.
        self._covering = [] if host.contained or config.launch.is_adopted else list(self._paths)
        self._mount_deadline = now + MOUNT_TIMEOUT_S
        self._restore: Task | None = None
        self._has_restore_failed = False  # A restore that failed is left for the next boot.
        self._measure: Task | None = None
        self._measure_at = math.inf
        self._measured_disk_bytes = 0
        self._pause_s = 0.0
        self.restore_problem: str | None = None
        self.blocked: str | None = None  # The files in this path cannot be saved.
        self.refusal = ""  # While a path is blocked, this says why.
        self.short_gb: float | None = None

    @property
    def work(self) -> str | None:
        """Why the machine is not ready yet."""
        if not self._awaited or self.restore_problem:
            return None
        doing = self._restore and self._restore.progress
        return f"gpud is {doing or f'waiting to put back the files in {self._awaited[0]}'}"

    @property
    def needs_saving(self) -> bool:
        """Whether a stop must save: there are files, or a backup that may need emptying."""
        if self._config.is_scratch_disposable:
            return False
        return bool(self._awaited or self._in_use() or os.path.exists(own_folder(self._host)))

    @property
    def can_save(self) -> bool:
        """Whether what a program writes to scratch now would be kept, even its first file."""
        if self._config.is_scratch_disposable or self.blocked:
            return False
        return any(is_mounted(self._host, path) for path in self._paths)

    @property
    def is_waiting(self) -> bool:
        return bool(self._restore or self._measure)

    def tick(self, now: float, is_stopping: bool) -> None:
        for path in [each for each in self._covering if is_mounted(self._host, each)]:
            self._covering.remove(path)
            # After this boot's restore, a backup counts as restored. Disposable files are erased.
            if not (os.path.exists(self._host.run(RESTORED)) or self._config.is_scratch_disposable):
                back_up_covered(self._host, path)
                self._awaited = _saved_paths(self._host)
        if self._awaited and (self._restore or not is_stopping):
            self._advance_restore(now)
        if self._measure and self._measure.is_done:
            self.note_measure(self._measure, now)
            self._measure = None

    def note_sample(self, now: float, pause_s: float) -> None:
        """Checks the room again if the files or the disk have changed. Call this at each sample."""
        self._pause_s = pause_s
        if self.blocked and not self._in_use():
            self._unblock()
        if self.short_gb and self._disk_bytes() != self._measured_disk_bytes:
            self._measure_at = now  # The disk has grown.
        if now >= self._measure_at:
            self.check_room()

    def check_room(self) -> None:
        """Finds out in the background whether the files fit."""
        self._measure_at = math.inf
        if not self._measure and self._in_use():
            self._measure = self.start_measure()

    def start_measure(self) -> Task:
        self._measured_disk_bytes = self._disk_bytes()
        return ChildTask(self._config, "measure")

    def start_save(self) -> Task:
        """Starts a save and cancels any restore. What was not restored stays in its backup."""
        if self._restore:
            self._restore.cancel()
            self._restore = None
        return ChildTask(self._config, "save")

    def note_measure(self, measure: Task, now: float) -> None:
        if measure.error:
            self.note_failure(measure, now)
            return
        short_bytes, cpu_s = measure.result
        self._unblock()
        if short_bytes:
            self.short_gb = math.ceil(short_bytes / 1e8) / 10
            self._block(f"it takes {self.short_gb:g} GB more disk to save them")
            rest_s = 0 if self._host.contained else min(cpu_s / MEASURING_SHARE, 3600)
            self._measure_at = now + max(MEASURED_EVERY * self._pause_s, rest_s)

    def note_failure(self, task: Task, now: float) -> None:
        self._block(f"they could not be saved ({task.error})")
        self._measure_at = now + SAVE_RETRIED_EVERY * self._pause_s

    def _disk_bytes(self) -> int:
        try:
            status = os.statvfs(self._host.lasting(""))
        except OSError:
            return 0
        return status.f_blocks * status.f_frsize

    def _in_use(self) -> str | None:
        if self._config.is_scratch_disposable:
            return None
        return scratch_in_use(self._host, self._paths)

    def _block(self, problem: str) -> None:
        self.blocked = self._in_use()
        self.refusal = f"a stop would erase the files in {self.blocked}, and {problem}"

    def _unblock(self) -> None:
        self.blocked, self.short_gb, self._measure_at = None, None, math.inf

    def _advance_restore(self, now: float) -> None:
        if self._restore is None:
            scratch = [path for path in self._awaited if path in self._paths]
            unmounted = [path for path in scratch if not is_mounted(self._host, path)]
            if unmounted and now >= self._mount_deadline:
                self._note_restore_problem(f"no disk is mounted at {unmounted[0]}")
            elif not unmounted and not self._has_restore_failed:
                keeps_copy = not self._config.is_scratch_disposable
                self._restore = ChildTask(self._config, "restore", keeps_copy=keeps_copy)
                self.restore_problem = None
        elif self._restore.is_done:
            if self._restore.error:
                self._note_restore_problem(self._restore.error)
                self._has_restore_failed = True
            else:
                self._awaited = []
            self._restore = None

    def _note_restore_problem(self, cause: str) -> None:
        self.restore_problem = (
            f"The files from {', '.join(self._awaited)} are not all back: {cause}. "
            f"They are safe in /var/lib/gpud/{BACKUPS}."
        )


def _saved_paths(host: Host) -> list[str]:
    return sorted({path for old in earlier_folders(host) for path in trees_in(old)})
