"""The message that a login shows: the scratch paths, and why the machine last stopped."""

from __future__ import annotations

import os
import shlex
from contextlib import suppress

from gpud.vm.common.host import read_json, write_file
from gpud.vm.common.power import LAST_STOP
from gpud.vm.common.text import clip
from gpud.vm.guard.config import Config

BANNER = "banner"  # This file is in /run/gpud.
_SAVED = "A stop saves its files, but a preemption erases what has changed since."
_ERASED = "A stop or a preemption erases it."


class Banner:
    def __init__(self, config: Config) -> None:
        self._config, host = config, config.host
        self._shown: list[str] | None = None
        self._last_stop = []
        with suppress(KeyError, TypeError):
            stop = read_json(host.run(LAST_STOP))
            self._last_stop.append(f"The last stop: {stop['reason']}.")
            if stop["programs"]:
                self._last_stop.append(f"It ended {', '.join(stop['programs'])}.")
        folder = host.path("/etc/update-motd.d")
        script = f"#!/bin/sh\ncat {shlex.quote(host.run(BANNER))} 2>/dev/null\nexit 0\n"
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            write_file(f"{folder}/99-gpud", script.encode(), mode=0o755)

    def show(self, news: str | None) -> None:
        fate = _ERASED if self._config.is_scratch_disposable else _SAVED
        lines = [f"{path} is scratch. {fate}" for path in self._config.launch.scratch_paths]
        lines += [*filter(None, [news]), *self._last_stop]
        lines.append("`gpud status` says when this machine stops, and `gpud hold 2h` keeps it up.")
        if lines != self._shown:
            with suppress(OSError):
                text = "".join(f"gpud: {clip(line, 1000)}\n" for line in lines)
                write_file(self._config.host.run(BANNER), f"\n{text}".encode(), durable=False)
                self._shown = lines
