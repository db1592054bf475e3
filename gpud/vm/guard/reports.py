"""What the guard says, within the bounds that the daemon accepts."""

from __future__ import annotations

import os
import time
from typing import Any

from gpud.vm.common.gpus import Gpu
from gpud.vm.common.host import Host, Launch, read_json, read_text
from gpud.vm.common.power import LAST_STOP, stop_record_path
from gpud.vm.common.text import LONGEST_NAME, clip
from gpud.vm.common.uptime import uptime
from gpud.vm.guard.activity.rule import Verdict
from gpud.vm.guard.activity.sensor import Reading
from gpud.vm.guard.countdowns import Countdown

MOST_ITEMS = 64
# These limits keep a report with full lists within the longest line that the daemon accepts.
LONGEST_LABEL = 48
MOST_GPUS_WITH_PROCESSES = 16
MOST_PROCESSES = 4


class Reporter:
    def __init__(self, host: Host, launch: Launch) -> None:
        tokens = read_text(host.lasting("instances")).split()
        # Each boot deletes its instance's stop record, so any that remains is of its last stop.
        earlier = [
            clip(token, LONGEST_NAME)
            for token in tokens
            if token != launch.instance
            and os.path.exists(stop_record_path(host, launch._replace(instance=token)))
        ]
        last_stop = read_json(host.run(LAST_STOP))
        try:
            last_stop = {"at": float(last_stop["at"]), "reason": clip(last_stop["reason"])}
        except (KeyError, TypeError, ValueError):
            last_stop = None
        # Reports count from this, so setting the clock later does not move them.
        self._booted_at = time.time() - uptime()
        self._about_this_boot = {
            "type": "report",
            "instance": launch.instance,
            "boot": read_text(host.run("boot")),
            "earlier_instances": earlier[-MOST_ITEMS:],
            "last_stop": last_stop,
        }

    def report(
        self,
        reading: Reading,
        verdict: Verdict,
        stop: Countdown | None,
        alert: str | None,
        **figures: object,
    ) -> dict[str, Any]:
        gpus = reading.gpus
        pids = {client.pid for gpu in gpus.each for client in gpu.clients or ()}
        labels = {each.pid: each.label for each in reading.processes if each.pid in pids}
        return {
            **self._about_this_boot,
            **figures,
            "at": self._booted_at + uptime(),
            "activity": verdict.activity,
            "reason": clip(verdict.reason),
            "stops_in_s": stop and min(stop.stops_in_s, 1e12),
            "stop_kind": stop.kind if stop else "idle",
            "stop_reason": stop and stop.reason,
            "stop_forecast": stop and stop.forecast,
            "is_warning": bool(stop and stop.is_near),
            "gpus": [
                _about(gpu, labels, MOST_PROCESSES * (place < MOST_GPUS_WITH_PROCESSES))
                for place, gpu in enumerate(gpus.each[:MOST_ITEMS])
            ],
            "gpu_error": gpus.error and clip(gpus.error),
            "alert": alert and clip(alert),
        }


def _about(gpu: Gpu, labels: dict[int, str], most_processes: int) -> dict[str, Any]:
    return {
        "name": clip(gpu.name, LONGEST_LABEL),
        "util_percent": gpu.util_percent,
        "memory_used_mib": gpu.memory_used_mib,
        "memory_total_mib": gpu.memory_total_mib,
        "power_w": gpu.power_w,
        "driver_version": gpu.driver_version and clip(gpu.driver_version, 16),
        "processes": [
            {
                "pid": client.pid,
                "name": clip(labels.get(client.pid, client.name), LONGEST_LABEL),
                "memory_mib": client.memory_mib,
            }
            for client in gpu.processes[:most_processes]
        ],
    }
