"""Whether the guard could end billing by itself."""

from __future__ import annotations

import os

from gpud.vm.common.azure import NO_IDENTITY
from gpud.vm.common.power import NO_POWER_OFF, Power
from gpud.vm.guard.config import Config
from gpud.vm.guard.tasks import ChildTask, Task

LONGEST_RETRY_S = 60
RECHECK_S = 3600


class SelfStopCheck:
    def __init__(self, config: Config, power: Power, now: float) -> None:
        self._config = config
        self._launch = config.launch
        self._power = power
        self._check: Task | None = None
        self._checked_at = now
        self._pause_s = 0.0
        self._denial: str | None = "Azure has not yet confirmed that it may deallocate itself"

    @property
    def is_impossible(self) -> bool:
        """Whether the guard has no means of stopping at all, so that it should not try."""
        if not self._launch.may_power_off:
            return not self._config.text("stop_command")
        return self._launch.cloud == "azure" and not self._launch.client_id

    @property
    def is_waiting(self) -> bool:
        return self._check is not None

    @property
    def problem(self) -> str | None:
        if not self._launch.may_power_off:
            return NO_POWER_OFF if self.is_impossible else self._power.failure
        if self.is_impossible:
            return NO_IDENTITY
        if self._power.failure or self._launch.cloud == "azure":
            return self._power.failure or self._denial
        path = self._power.poweroff.path
        permitted = self._config.host.contained or os.geteuid() == 0
        usable = permitted and os.path.isfile(path) and os.access(path, os.X_OK)
        return None if usable else "poweroff cannot be run"

    def tick(self, is_due: bool, now: float) -> None:
        if self._launch.cloud != "azure" or self.is_impossible:
            return
        if self._check is None:
            pause_s = self._pause_s if self.problem else RECHECK_S
            if now >= self._checked_at + pause_s:
                self._check = ChildTask(self._config, "permission")
        elif self._check.is_done:
            self._denial, self._check, self._checked_at = self._check.error, None, now
            self._pause_s = min(max(2 * self._pause_s, 1), LONGEST_RETRY_S)
            if not self._denial and not is_due:
                self._power.failure = None
