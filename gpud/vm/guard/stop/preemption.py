"""Watches for the cloud's notice, and makes the most of the time that it gives."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress
from typing import Callable

from gpud.vm.common.host import write_file
from gpud.vm.common.power import STEP_TIMEOUT_S, Power
from gpud.vm.common.text import spell
from gpud.vm.guard.activity.sensor import Reading
from gpud.vm.guard.config import Config
from gpud.vm.guard.job_manager import JobManager
from gpud.vm.guard.notifier import Notifier
from gpud.vm.guard.providers.notices import HANDLED, Notices
from gpud.vm.guard.scratch.last_save import save_before
from gpud.vm.guard.stop.checkpoint import Checkpoint, find_work
from gpud.vm.guard.tasks import Task

REASON = "the cloud preempted it"
ASKED_EVERY_S = 1
# A machine that still runs this long after its end was due has been spared.
SPARED_AFTER_S = 600


class Preemption:
    def __init__(self, config: Config, notifier: Notifier, power: Power, jobs: JobManager) -> None:
        self._host = config.host
        self._notices = Notices(config.host, config.launch)
        self._config = config
        self._notifier = notifier
        self._power = power
        self._jobs = jobs
        self.is_noticed = False
        self.reading: Reading | None = None  # This is the latest sample.

    def watch(self, wake: Callable[[], object]) -> None:
        threading.Thread(target=self._watch, args=[wake], daemon=True).start()

    def _watch(self, wake: Callable[[], object]) -> None:
        handled = self._host.path(HANDLED)
        while True:
            while (ends_at := self._notices.ends_at()) is None:
                time.sleep(ASKED_EVERY_S)
            self.is_noticed = True
            wake()
            if not os.path.exists(handled):
                self._handle(ends_at)
                with suppress(OSError):
                    write_file(handled, b"", durable=False)
            time.sleep(max(ends_at - time.time(), 0) + SPARED_AFTER_S)
            self.is_noticed = False
            self._power.withdraw()
            while self._notices.ends_at() is not None:
                time.sleep(ASKED_EVERY_S)
            with suppress(OSError):
                os.unlink(handled)

    def _handle(self, ends_at: float) -> None:
        left_s = max(ends_at - time.time(), 1)
        # The remaining time is for the last flush.
        working_s = left_s - min(STEP_TIMEOUT_S, left_s / 4)
        deadline = time.monotonic() + working_s
        programs = self.reading.sample.programs if self.reading else ()
        self._jobs.give_notice()
        record = Task(lambda: self._power.prepare("preempted", REASON, programs))
        processes, work = find_work(self._host, self.reading)
        numbers = filter(None, [self._config.preempt_signal])
        checkpoint = Task(lambda: Checkpoint(self._host, processes, work, *numbers).wait(deadline))
        self._notifier.processes = list(processes.values())
        hook = self._notifier.start_hook("before_stop", "preempted", REASON, working_s)
        text = f"the cloud is preempting this machine, which ends in {spell(left_s)}."
        post = self._notifier.announce("preempted", text)
        for task in filter(None, (record, hook, post)):
            task.wait(max(deadline - time.monotonic(), 0))
        if hook:
            self._notifier.note_failure("before_stop", hook)
        self._power.flush()
        checkpoint.wait()
        if checkpoint.error:
            print(f"No checkpoint was asked for: {checkpoint.error}", file=sys.stderr, flush=True)
        self._jobs.wait(deadline)
        self._power.flush()
        save_before(self._config, deadline)
