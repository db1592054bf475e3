"""Ubuntu's packages, on a machine where other programs use them too."""

from __future__ import annotations

import re
import time

from gpud.vm.common.text import spell
from gpud.vm.setup.steps import Failure, Outcome, Steps

_LOCKED = re.compile(r"Could not get lock|locked by another process")
_INTERRUPTED = "dpkg was interrupted"
_KEEP_SETTINGS = ("--force-confdef", "--force-confold")
_OPTIONS = (
    *("-y", "-q", "-oAcquire::Retries=3", "-oDpkg::Use-Pty=0"),
    *(f"-oDpkg::Options::={option}" for option in _KEEP_SETTINGS),
)


class Apt:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._is_updated = False

    def installed(self) -> list[str]:
        form = r"${db:Status-Abbrev} ${Package}\n"
        listing = self._steps.as_root("/usr/bin/dpkg-query", "-W", "-f", form, logged=False)
        return re.findall(r"(?m)^[ih][^nc ]\S* +(\S+)$", "\n".join(listing.checked().lines))

    def can_install(self, *arguments: str) -> bool:
        self._update()
        return self._get("install", "--simulate", *arguments, logged=False).status == 0

    def install(self, *arguments: str) -> None:
        self._update()
        self._get("install", *arguments).checked()

    def hold(self, *packages: str) -> None:
        self._when_unlocked("/usr/bin/apt-mark", "hold", *packages).checked()

    def _update(self) -> None:
        if not self._is_updated:
            # SSH opens before cloud-init has finished choosing the mirrors.
            self._steps.as_root("/usr/bin/cloud-init", "status", "--wait", logged=False)
            # The status is ignored: one dead repository fails it, and install says if that matters.
            self._get("update")
            self._is_updated = True

    def _get(self, *arguments: str, logged: bool = True) -> Outcome:
        command = ("/usr/bin/apt-get", *_OPTIONS, *arguments)
        outcome = self._when_unlocked(*command, logged=logged)
        if outcome.status and any(_INTERRUPTED in line for line in outcome.lines):
            self._when_unlocked("/usr/bin/dpkg", *_KEEP_SETTINGS, "--configure", "-a").checked()
            return self._when_unlocked(*command, logged=logged)
        return outcome

    def _when_unlocked(self, *command: str, logged: bool = True) -> Outcome:
        """Retries while apt is locked, as its own wait covers neither its lists nor apt-mark."""
        steps, phase = self._steps, self._steps.phase
        deadline = time.monotonic() + steps.limits.lock_s
        while True:
            outcome = steps.as_root(*command, logged=logged)
            complaint = next(filter(_LOCKED.search, outcome.lines), None)
            if not (outcome.status and complaint):
                steps.announce(phase)
                return outcome
            if time.monotonic() > deadline:
                waited = spell(steps.limits.lock_s)
                raise Failure(
                    f"another program has held the package lock for {waited}: {complaint}"
                )
            steps.announce(f"{phase}: waiting for the package lock")
            steps.pause(steps.limits.retry_s)
