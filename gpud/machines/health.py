"""Says what is wrong with a machine, in words for its user."""

import math

from gpud.machines import disk_growth
from gpud.machines.model import Machine
from gpud.machines.observed import Observed, RetryState, Step
from gpud.remote.link import LinkError
from gpud.util.wording import hourly

SLOW_STOP_S = 10 * 60
LONG_SILENCE_S = 2 * 60
LASTING_FAILURE_S = 5 * 60
FIRST_CHECK_S = 10  # A new guard needs this long to ask its cloud whether it may stop the VM.


def describe_link_error(machine: Machine, link_error: LinkError) -> str:
    name = machine.name
    if link_error.kind == "wrong_key" and not machine.provider.manages_keys:
        return (
            "Refused to connect: its host key has changed. If you changed it yourself, run "
            f"`gpud release {name} --force` and adopt it again."
        )
    if link_error.kind == "wrong_key":
        return (
            f"Refused to connect: {link_error.detail}. If you changed the key yourself, run "
            f"`gpud stop {name}` and `gpud up {name} --repin`."
        )
    if link_error.kind == "no_guard":
        return f"It is unprotected, as its guard is not working: {link_error.detail}."
    return f"It is unreachable over SSH: {link_error.detail}."


def why_unstoppable(machine: Machine) -> str:
    if not machine.provider.controls_power:
        return "it was adopted with no --stop-command"
    is_disk_safe = machine.instance and machine.instance.disk_outlives
    return "a stop would destroy this instance" + ("" if is_disk_safe else "'s disk")


def alert_for(machine: Machine, observed: Observed, now: float) -> str | None:
    """Returns the most pressing problem, in words that do not change while it lasts."""
    cleanup = observed.retries.get(Step.CLEAN_UP)
    is_stuck = cleanup and _needs_the_user(cleanup, now)
    leftovers = f"Not all is deleted yet: {cleanup.message}" if cleanup and is_stuck else None
    return _problem(machine, observed, now) or leftovers


def _needs_the_user(retry: RetryState, now: float) -> bool:
    return not retry.passing or now - retry.since > LASTING_FAILURE_S


def _problem(machine: Machine, observed: Observed, now: float) -> str | None:
    for step, retry in observed.retries.items():
        if step is not Step.CLEAN_UP and _needs_the_user(retry, now):
            if machine.stop and machine.stop.is_left_to_guard:
                return f"Its guard's stop of it cannot be confirmed: {retry.message}"
            if step is Step.STOP:
                return f"The stop failed, and it is still billing: {retry.message}"
            return retry.message + (" It is still billing." if machine.is_running else "")
    if machine.stop and now - machine.stop.asked_at > SLOW_STOP_S:
        if observed.transferring:
            skip = f"To stop without them: `gpud set {machine.name} --pull off`"
            return f"Its results are still being pulled, and it is still billing. {skip}."
        if machine.is_stopping_unbilled:
            return "The cloud has not finished the stop, though it no longer bills for compute."
        return "The cloud has not confirmed the stop, so it may still be billing."
    if machine.adoption and not machine.adoption.is_guarded and not observed.only_watches:
        half = f"It is only half adopted. `gpud release {machine.name}` undoes that."
        return half if now - machine.created_at > LASTING_FAILURE_S else None
    if machine.awaits_pull and machine.is_at_rest:
        return "Some of its results may not have been pulled. Its next start is followed by a pull."
    is_changing = machine.request or machine.stop or machine.removing
    if observed.only_watches or is_changing or not machine.is_running:
        return None
    if observed.link_error:
        has_lasted = now - observed.link_changed_at > LONG_SILENCE_S
        if observed.link_error.kind == "unreachable":
            billing = "still billing" if machine.provider.reports_state else "may still be billing"
            return f"It is unreachable over SSH, and {billing}." if has_lasted else None
        is_sure = observed.is_fresh or has_lasted
        return describe_link_error(machine, observed.link_error) if is_sure else None
    if machine.would_lose_disk:
        never = f"It never stops by itself, as {why_unstoppable(machine)}."
        return never if machine.provider.controls_power else None
    if (report := observed.report) is None:
        return None
    if not report.can_stop and now - observed.link_changed_at > FIRST_CHECK_S:
        return "It is unprotected: its guard cannot stop it while this computer is off."
    if report.alert and report.scratch_short_gb and machine.disk and machine.offer:
        if disk_growth.is_under_way(machine, observed, now):
            return None
        size_gb = (machine.disk.size_gb or 0) + math.ceil(report.scratch_short_gb / 50) * 50
        fix = f"Delete some, or run `gpud set {machine.name} --disk {size_gb}`."
        if (growth := disk_growth.latest(machine)) and growth.failure:
            fix = (
                f"The disk could not grow: {growth.failure.rstrip('.')}. Delete some, or copy "
                f"them off with `gpud sync` and run `gpud stop {machine.name} --discard-scratch`."
            )
        return (
            f"It stays up at {hourly(machine.offer.price_per_hour)}, as its scratch files do not "
            f"fit on its disk. {fix}"
        )
    if report.alert or report.gpu_error:
        return report.alert or f"A GPU cannot be read: {report.gpu_error}"
    if machine.old_disks:
        if any(disk.token in report.earlier_instances for disk in machine.old_disks):
            return None
        names = ("its parked copy" if x.is_parked else x.id or "a disk" for x in machine.old_disks)
        disks = ", ".join(names)
        return (
            f"Its new disk lacks the marker of the last stop, so {disks} is kept, and billed. "
            f"If your files are all there: `gpud rm {machine.name} --old-disk`."
        )
    return None
