"""Reads the GPUs for the guard, with the driver's version and bursts between samples."""

from __future__ import annotations

import os
import re
import subprocess
import time
from contextlib import suppress

from gpud.vm.common.gpus import FORMAT, OCCUPIED_MIB, QUERY_TIMEOUT_S, GpuReader, Gpus
from gpud.vm.common.host import Host
from gpud.vm.common.programs import NoAnswer, Program

# The driver averages use over periods of a sixth of a second to a second.
LOOP = ("--query-gpu=index,utilization.gpu,memory.used", FORMAT, "-lms", "200")
RETRY_S = 60
_ROW = re.compile(rb"^(\d{1,3}), (\d{1,3}), (\d{1,9})$", re.MULTILINE)


class GpuWatch:
    def __init__(self, host: Host, expected: int) -> None:
        self._reader = GpuReader(host, expected)
        self._nvidia_smi = Program(host.path("/usr/bin/nvidia-smi"), QUERY_TIMEOUT_S)
        self._driver: str | None = None  # This is empty if nvidia-smi does not say.
        self._loop: subprocess.Popen[bytes] | None = None
        self._retry_at = 0.0

    def read(self, above_percent: float) -> tuple[Gpus, dict[int, float]]:
        """The GPUs now, and the highest use of each by number between this call and the last."""
        gpus = self._reader.read()
        peaks = self._peaks()
        in_use = [gpu for gpu in gpus.each if gpu.is_occupied and gpu.util_percent is not None]
        # The nvidia-smi loop holds the devices open, which would block a change of driver or MIG
        # mode. So it runs only while a program holds them too and they look idle.
        if in_use and all((gpu.util_percent or 0) <= above_percent for gpu in in_use):
            self._start_loop()
        elif self._loop:
            self._loop.kill()
            self._retry_at = 0
        if not gpus.each:
            self._driver = None  # The driver may be in the middle of an update.
        elif self._driver is None:
            self._driver = self._ask_driver()
        each = tuple(gpu._replace(driver_version=self._driver or None) for gpu in gpus.each)
        return gpus._replace(each=each), peaks

    def _ask_driver(self) -> str:
        with suppress(NoAnswer):
            answer = self._nvidia_smi.run("--query-gpu=driver_version", FORMAT)[1]
            if version := re.match(r"\d+(\.\d+)+$", answer, re.MULTILINE):
                return version[0]
        return ""

    def _start_loop(self) -> None:
        if self._loop or time.monotonic() < self._retry_at:
            return
        self._retry_at = time.monotonic() + RETRY_S
        with suppress(OSError):
            # The loop stays in the guard's process group, so that it ends with the guard.
            self._loop = subprocess.Popen(
                [self._nvidia_smi.path, *LOOP],
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            assert self._loop.stdout
            os.set_blocking(self._loop.stdout.fileno(), False)

    def _peaks(self) -> dict[int, float]:
        peaks: dict[int, float] = {}
        if self._loop and self._loop.stdout:
            for number, use, used_mib in _ROW.findall(self._loop.stdout.read(65536) or b""):
                if int(used_mib) >= OCCUPIED_MIB:
                    peaks[int(number)] = max(peaks.get(int(number), 0), int(use))
            # A loop that cannot be killed is remembered, so that no second one starts.
            if self._loop.poll() is not None:
                self._loop.stdout.close()
                self._loop = None
        return peaks
