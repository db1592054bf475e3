"""The guard's side of jobs: it answers the daemon from their files, and starts their runners."""

from __future__ import annotations

import binascii
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from gpud.vm.common.host import GUARD_ARCHIVE, USERS_FOLDER, read_text
from gpud.vm.common.text import clip
from gpud.vm.guard.config import COUNT_FILE, Config, amount
from gpud.vm.guard.tasks import ChildTask
from gpud.vm.jobs.files import JOBS, UNDER_WAY, EndRequest, JobFiles, Record, holds_secrets
from gpud.vm.processes.proc_reader import modified
from gpud.vm.processes.signals import (
    CHECKPOINT_TIMEOUT_S,
    EXIT_TIMEOUT_S,
    SHUTDOWN_TIMEOUT_S,
)

LOG_PAGE_BYTES = 40_000
MOST_BLIND_RESTARTS = 3
ERASE_TIMEOUT_S = 3600
_KEY = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_ERASE = 'rm -rf "$GPUD_FOLDER" || { chmod -R u+rwx "$GPUD_FOLDER"; rm -rf "$GPUD_FOLDER"; }'


class JobManager:
    def __init__(self, config: Config) -> None:
        self._host = host = config.host
        self._config = config
        self._instance, self._boot = config.launch.instance, read_text(host.run("boot"))
        self._running: dict[str, int] = {}  # This maps each running job's key to its number.
        self._runners: list[subprocess.Popen[bytes]] = []
        self._swept: set[str] = set()
        # These records are in memory, as the disk may be full.
        self._unstarted: dict[str, Record] = {}
        self._interrupted: set[str] = set()  # The end of an earlier boot interrupted these jobs.
        with suppress(OSError):
            for key in os.listdir(host.lasting(JOBS)):
                self._recover(JobFiles(host, key))

    @property
    def work(self) -> str | None:
        return next((f"job {number} is running" for number in self._running.values()), None)

    @property
    def running(self) -> set[str]:
        return set(self._running)

    def tick(self, may_start: bool) -> None:
        self._runners = [runner for runner in self._runners if runner.poll() is None]
        for key in list(self._running):
            self._is_running(JobFiles(self._host, key))
        while may_start and self._interrupted:
            self._restart(JobFiles(self._host, self._interrupted.pop()))

    def answer(self, message: dict[str, Any], may_start: bool) -> dict[str, Any]:
        key, action, order = message.get("key"), message.get("action"), message.get("order")
        reply = {"type": "job_report", "id": message["id"]}
        if not isinstance(key, str) or not _KEY.fullmatch(key):
            return {**reply, "state": "failed", "phase": "the job's key is not a plain name"}
        job = JobFiles(self._host, key)
        if self._is_running(job):
            if action == "cancel":
                job.reach_runner(EndRequest("cancelled", signal.SIGTERM, CHECKPOINT_TIMEOUT_S))
            elif action == "interrupt":
                job.reach_runner(self._checkpoint_request("interrupted"))
        elif action == "run" and may_start and isinstance(order, dict):
            self._run(job, order)
        elif action in ("cancel", "interrupt"):
            self._cancel_restart(job, is_final=action == "cancel")
        elif action == "erase":
            self._erase(job)

        record = self._read(job)  # The record is read first, so that an ended run's log is whole.
        page, size = job.page(int(amount(message.get("offset")) or 0), LOG_PAGE_BYTES)
        told = ("state", "phase", "exit_code", "attempts", "ran_s")
        reply.update({name: getattr(record, name) for name in told})
        return {**reply, "log": binascii.b2a_base64(page, newline=False).decode(), "log_size": size}

    def give_notice(self) -> None:
        """Tells every job of a preemption. Any thread may call this, `stop_all` and `wait`."""
        self._tell_all(EndRequest("interrupted", self._config.preempt_signal, None, is_notice=True))

    def stop_all(self) -> None:
        self._tell_all(self._checkpoint_request("stopped"))
        self.wait(time.monotonic() + SHUTDOWN_TIMEOUT_S + 2 * EXIT_TIMEOUT_S)

    def wait(self, deadline: float) -> None:
        while self._tell_all(None) and time.monotonic() < deadline:
            time.sleep(0.05)

    def _tell_all(self, request: EndRequest | None) -> int:
        return sum(JobFiles(self._host, key).reach_runner(request) for key in list(self._running))

    def _checkpoint_request(self, ending: str) -> EndRequest:
        return EndRequest(ending, self._config.preempt_signal or signal.SIGTERM, SHUTDOWN_TIMEOUT_S)

    def _recover(self, job: JobFiles) -> None:
        if not job.has_order and not os.path.exists(job.pipe):
            return
        record = job.record()
        is_ours = record.instance == self._instance
        if is_ours and (order := job.order()) and job.has_order and holds_secrets(order):
            with suppress(OSError):
                # This moves secrets off the disk, where version 0.2.0 saved them.
                job.keep_order(order)
        if is_ours and record.boot == self._boot:
            sampled_ns = modified(self._host.run(COUNT_FILE)) * 1e9
            if record.state in UNDER_WAY or job.last_written_ns() > sampled_ns:
                job.note_visit()  # It has run with no guard watching, so anyone may have come.
            self._running[job.key] = record.number
            self._is_running(job)
        elif is_ours and record.cut_short().state == "interrupted":
            self._interrupted.add(job.key)
        else:
            job.wipe_order()

    def _is_running(self, job: JobFiles) -> bool:
        """Whether the job runs. If its runner was killed, its programs are ended first."""
        if job.key in self._running and not job.reach_runner():
            if job.record().state in UNDER_WAY and job.key not in self._swept:
                self._swept.add(job.key)
                with suppress(OSError):
                    self._spawn(job, "sweep")
                    return True
            del self._running[job.key]
            self._swept.discard(job.key)
        return job.key in self._running

    def _read(self, job: JobFiles) -> Record:
        record = self._unstarted.get(job.key) or job.record()
        if job.key not in self._running:
            return record.cut_short()
        if record.state in UNDER_WAY:
            return record
        # The runner is still flushing its last record.
        return record._replace(state="running", phase="", exit_code=None)

    def _run(self, job: JobFiles, order: dict[str, Any]) -> None:
        record = self._read(job)
        attempt, number = (int(amount(order.get(name)) or 0) for name in ("attempt", "number"))
        if attempt > record.attempts:
            record = record._replace(
                attempts=attempt,
                number=number,
                failures=0 if record.state == "failed" else record.failures,
                blind_restarts=0 if record.had_notice else record.blind_restarts,
            )
            self._start(job, record, {**order, "user": self._config.text("user")})

    def _restart(self, job: JobFiles) -> None:
        record = job.record().cut_short()
        blind = 0 if record.had_notice else record.blind_restarts + 1
        if not job.order():
            job.wipe_order()
        elif blind > MOST_BLIND_RESTARTS:
            job.wipe_order()
            phase = f"the machine stopped {blind} times in a row while it ran, with no notice"
            _save_after_pause(job, record._replace(phase=phase))
        else:
            self._start(job, record._replace(attempts=record.attempts + 1, blind_restarts=blind))

    def _start(self, job: JobFiles, earlier: Record, order: dict[str, Any] | None = None) -> None:
        record = earlier._replace(state="preparing", phase="", exit_code=None, ending="")
        record = record._replace(instance=self._instance, boot=self._boot, had_notice=False)
        self._interrupted.discard(job.key)
        self._unstarted.pop(job.key, None)
        try:
            os.makedirs(job.folder, 0o700, exist_ok=True)
            if job.record().attempts:
                job.note_pause()
            else:
                job.note_first_start()
            job.save(record)
            if order:
                job.keep_order(order)
            self._spawn(job, "run")
        except OSError as error:
            phase = clip(f"it could not be started: {error.strerror}")
            self._unstarted[job.key] = record = record._replace(state="failed", phase=phase)
            job.wipe_order()
            _save_after_pause(job, record)
        else:
            self._running[job.key] = record.number

    def _spawn(self, job: JobFiles, duty: str) -> None:
        """Starts a runner with its pipe already open, so that it can be reached at once."""
        os.makedirs(self._host.run(JOBS), 0o700, exist_ok=True)
        with suppress(FileExistsError):
            os.mkfifo(job.pipe, 0o600)
        archive = self._host.lasting(GUARD_ARCHIVE)
        with open(job.pipe, "r+b", buffering=0) as pipe:
            runner = subprocess.Popen(
                [sys.executable, "-I", "-S", archive, "job", duty, job.key],
                stdin=pipe,
                stdout=subprocess.DEVNULL,
                cwd="/",
                env={**os.environ, "GPUD_ROOT": self._host.root},
                start_new_session=True,
            )
        self._runners.append(runner)

    def _cancel_restart(self, job: JobFiles, is_final: bool) -> None:
        self._interrupted.discard(job.key)
        job.wipe_order()
        record = self._read(job)
        if is_final and record.state in ("interrupted", "stopped"):
            _save_after_pause(job, record._replace(state="cancelled", phase=""), durable=True)

    def _erase(self, job: JobFiles) -> None:
        self._cancel_restart(job, is_final=False)
        self._unstarted.pop(job.key, None)
        with suppress(OSError):
            for entry in os.scandir(job.folder):
                os.unlink(entry.path)
            os.rmdir(job.folder)
            os.unlink(job.pipe)
        ChildTask(
            self._config,
            "hook",
            command=f"cd && {{ {_ERASE}; }}",
            is_own=True,
            user=self._config.text("user"),
            timeout_s=ERASE_TIMEOUT_S,
            variables={"GPUD_FOLDER": f"{USERS_FOLDER}/{job.key}"},
        )


def _save_after_pause(job: JobFiles, record: Record, durable: bool = False) -> None:
    with suppress(OSError):
        job.note_pause()
        job.save(record, durable)
