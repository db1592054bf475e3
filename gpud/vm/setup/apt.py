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


def installed(steps: Steps) -> list[str]:
    form = r"${db:Status-Abbrev} ${Package}\n"
    listing = steps.as_root("/usr/bin/dpkg-query", "-W", "-f", form, logged=False)
    return re.findall(r"(?m)^[ih][^nc ]\S* +(\S+)$", "\n".join(listing.checked().lines))


def can_install(steps: Steps, *arguments: str) -> bool:
    _update(steps)
    return _get(steps, "install", "--simulate", *arguments, logged=False).status == 0


def install(steps: Steps, *arguments: str) -> None:
    _update(steps)
    _get(steps, "install", *arguments).checked()


def hold(steps: Steps, *packages: str) -> None:
    _when_unlocked(steps, "/usr/bin/apt-mark", "hold", *packages).checked()


def _update(steps: Steps) -> None:
    if not steps.has_updated_apt:
        # SSH opens before cloud-init has finished choosing the mirrors.
        steps.as_root("/usr/bin/cloud-init", "status", "--wait", logged=False)
        # The status is ignored: one dead repository fails it, and install says if that matters.
        _get(steps, "update")
        steps.has_updated_apt = True


def _get(steps: Steps, *arguments: str, logged: bool = True) -> Outcome:
    command = ("/usr/bin/apt-get", *_OPTIONS, *arguments)
    outcome = _when_unlocked(steps, *command, logged=logged)
    if outcome.status and any(_INTERRUPTED in line for line in outcome.lines):
        _when_unlocked(steps, "/usr/bin/dpkg", *_KEEP_SETTINGS, "--configure", "-a").checked()
        return _when_unlocked(steps, *command, logged=logged)
    return outcome


def _when_unlocked(steps: Steps, *command: str, logged: bool = True) -> Outcome:
    """Retries while apt is locked, as its own wait covers neither its lists nor apt-mark."""
    phase = steps.phase
    deadline = time.monotonic() + steps.limits.lock_s
    while True:
        outcome = steps.as_root(*command, logged=logged)
        complaint = next(filter(_LOCKED.search, outcome.lines), None)
        if not (outcome.status and complaint):
            steps.announce(phase)
            return outcome
        if time.monotonic() > deadline:
            waited = spell(steps.limits.lock_s)
            raise Failure(f"another program has held the package lock for {waited}: {complaint}")
        steps.announce(f"{phase}: waiting for the package lock")
        steps.pause(steps.limits.retry_s)
