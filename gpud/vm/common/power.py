"""Stops the VM, and records why for the daemon and for the next boot."""

from __future__ import annotations

import json
import os
import threading
import time
from contextlib import suppress
from typing import Callable, Sequence

from gpud.vm.common.azure import call_azure
from gpud.vm.common.host import STOP_ATTRIBUTE, STOP_LINE_PREFIX, Host, Launch, write_json
from gpud.vm.common.metadata import ask, metadata_url
from gpud.vm.common.programs import NoAnswer, Program

STEP_TIMEOUT_S = 5
POWEROFF_TIMEOUT_S = 15
RETRY_S = 30
MOST_NAMED_PROGRAMS = 10
LAST_STOP = "last-stop.json"
SHUTTING_DOWN = "shutting-down"  # This file is in /run/gpud once a shutdown has begun.
NO_POWER_OFF = "gpud may not power it off"


def stop_record_path(host: Host, launch: Launch) -> str:
    return host.lasting(f"stop-{launch.instance}.json")


def print_to_console(host: Host, lines: list[str]) -> None:
    """Writes to the serial console, which can block, so call this on a thread."""
    with suppress(OSError):
        console = os.open(host.path("/dev/console"), os.O_WRONLY | os.O_APPEND | os.O_NOCTTY)
        with open(console, "w") as file:
            file.write("\n".join(["", *lines, ""]))


def _side_by_side(*steps: Callable[[], object]) -> None:
    """Runs the steps on threads, and goes on without any that fails or takes long."""

    def attempt(step: Callable[[], object]) -> None:
        with suppress(OSError):
            step()

    threads = [threading.Thread(target=attempt, args=[step], daemon=True) for step in steps]
    deadline = time.monotonic() + STEP_TIMEOUT_S
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())


class Power:
    def __init__(self, host: Host, launch: Launch) -> None:
        self._host = host
        self._launch = launch
        self._record = stop_record_path(host, launch)
        self.is_prepared = os.path.exists(self._record)
        self.poweroff = Program(host.path("/usr/sbin/poweroff"), POWEROFF_TIMEOUT_S)
        self.failure: str | None = None  # This says why the latest attempt to stop failed.
        self._was_accepted = False

    @property
    def is_shutting_down(self) -> bool:
        return os.path.exists(self._host.run(SHUTTING_DOWN))

    def prepare(self, kind: str, reason: str, programs: Sequence[str] = ()) -> None:
        """Records the coming stop and flushes the disks. No full or slow disk holds it up."""
        self.is_prepared = True
        record = {"at": time.time(), "reason": reason, "programs": programs[:MOST_NAMED_PROGRAMS]}
        _side_by_side(lambda: write_json(self._record, record), *self._announcements(kind, reason))
        self.flush()

    def flush(self) -> None:
        # A sandbox's page cache belongs to its host, and survives the stop.
        if not self._host.contained:
            _side_by_side(os.sync)

    def withdraw(self) -> None:
        """Takes back the record of a stop that did not happen."""
        if self.is_prepared:
            self.is_prepared = False
            _side_by_side(lambda: os.unlink(self._record), *self._announcements(None, None))

    def off(self) -> None:
        """Powers off or deallocates the VM, or else sets `failure`. Call `prepare` first."""
        try:
            if not self._launch.may_power_off:
                raise OSError(NO_POWER_OFF)
            if self._launch.cloud == "azure":
                call_azure(self._host, self._launch, "POST", "/deallocate?api-version=2024-07-01")
            else:
                status, output = self.poweroff.run()
                # A negative status is a signal, which the shutdown itself may have sent.
                if status > 0:
                    raise OSError(f"poweroff failed: {output.strip() or status}")
            self.failure, self._was_accepted = None, True
        except NoAnswer as error:
            self.failure = f"poweroff {error}"
        except OSError as error:
            self.failure = str(error)
        # A system that is already shutting down refuses a repeated request.
        if self.failure and not (self._was_accepted or self.is_shutting_down):
            self.withdraw()

    def _announcements(self, kind: str | None, reason: str | None) -> list[Callable[[], object]]:
        said = {
            "instance": self._launch.instance,
            "at": time.time(),
            "reason": reason,
            "kind": kind,
        }
        line = STOP_LINE_PREFIX + json.dumps(said)
        ways: list[Callable[[], object]] = [lambda: print_to_console(self._host, [line])]
        if self._launch.cloud == "gcp":
            path = f"/computeMetadata/v1/instance/guest-attributes/{STOP_ATTRIBUTE}"
            service = metadata_url(self._host, self._launch)
            ways.append(lambda: ask(service, "PUT", path, "Metadata-Flavor: Google", line))
        return ways
