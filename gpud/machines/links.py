"""Keeps a link open to the guard of each running instance, and records what the guard says."""

import math
from functools import partial

from msgspec.structs import replace

from gpud.machines.handle import MachineHandle
from gpud.machines.model import Event, Unread
from gpud.machines.observed import Observed, Step
from gpud.machines.steps.drift import UNPRICED
from gpud.policy.schedule import instants
from gpud.remote.connection import Target
from gpud.remote.link import GuardLink, LinkError, LinkEvent
from gpud.remote.messages import Progress, Report, SetAllowance, SetPolicy
from gpud.remote.route import proxy_command
from gpud.util.durations import format_duration

STOP_TIMES_AHEAD_S = 35 * 86400  # The guard can keep a schedule this long with this computer off.
DAY_S = 86400
PULL_ECHO_S = 12


def target_of(handle: MachineHandle) -> Target | None:
    return route_to(handle) if handle.machine.launch.host_keys else None


def route_to(handle: MachineHandle) -> Target | None:
    """Needs no host key. A stopped box is tried too, as only SSH can show that it is on."""
    machine, adoption = handle.machine, handle.machine.adoption
    instance, place = machine.instance, machine.place
    if not (instance and place and instance.address):
        return None
    if instance.state != "running" and machine.provider.reports_state:
        return None
    own_user = machine.launch.image.user if machine.launch.image else None
    user = own_user if own_user and (adoption or instance.user == "ubuntu") else instance.user
    if adoption and adoption.proxy_command:
        proxy: str | None = adoption.proxy_command
    else:
        table = handle.services.settings().clouds.table(place.cloud)
        proxy = proxy_command(table, instance.address, instance.port, user)
    return Target(
        address=instance.address,
        port=instance.port,
        user=user,
        host_keys=machine.launch.host_keys,
        instance=instance.tags.token,
        proxy_command=proxy,
    )


def keep_link(handle: MachineHandle) -> None:
    target = target_of(handle) if _may_link(handle) else None
    if handle.link and handle.link.target != target:
        drop_link(handle)
    if target and handle.link is None:
        handle.observed.link_changed_at = handle.clock()
        handle.link = handle.services.open_link(target, partial(_on_news, handle))
        handle.services.committed.publish(handle)  # This gets its budget allowance sent.
    if handle.link:
        _give_orders(handle, handle.link)


def is_being_reached(handle: MachineHandle) -> bool:
    """Whether the link has neither connected nor failed yet, as just after a daemon restart."""
    observed = handle.observed
    if handle.link:
        return not (observed.report or observed.link_error)
    is_unlisted = not (observed.listed_at or Step.REFRESH in observed.retries)
    will_link = (is_unlisted and not handle.is_left_alone) or _may_link(handle)
    return will_link and target_of(handle) is not None


def _may_link(handle: MachineHandle) -> bool:
    """A link gives orders, so it waits for a listing that could show another leader."""
    machine, observed = handle.machine, handle.observed
    if handle.is_left_alone or observed.only_watches:
        return False
    if machine.removing:
        return observed.needs_login_to_delete
    if machine.adoption and not machine.adoption.is_guarded:
        return False
    return bool(observed.listed_at or Step.REFRESH in observed.retries)


def drop_link(handle: MachineHandle) -> None:
    if handle.link:
        handle.link.close()
    if handle.transfer:
        handle.transfer.cancel()
    handle.transfer = handle.observed.transferring = None
    handle.observed.has_pushed = handle.observed.needs_key = False
    handle.link = handle.orders_basis = handle.observed.report = handle.observed.link_error = None


def _give_orders(handle: MachineHandle, link: GuardLink) -> None:
    machine, settings, now = handle.machine, handle.services.settings(), handle.clock()
    offer = machine.offer
    gpu_count = math.ceil(offer.gpu_count) if offer and offer.source != UNPRICED else None
    if machine.adoption:
        gpu_count = gpu_count or None  # The guard's own count of an adopted VM's GPUs stands.
    basis = machine.spec.policy, machine.would_lose_disk, gpu_count, settings, now // DAY_S
    if basis == handle.orders_basis or machine.unread:
        return
    handle.orders_basis = basis
    # This computer's paths are not sent.
    policy = replace(machine.policy_in_force, push=(), pull=())
    if machine.would_lose_disk:
        link.send_and_repeat(SetAllowance(None))
    stop_times = instants(policy.stop_at, settings.zone(), now - DAY_S, now + STOP_TIMES_AHEAD_S)
    webhook = settings.notify.webhook or None
    command = machine.adoption.stop_command if machine.adoption else None
    user, price = link.target.user, offer.price_per_hour if offer else None
    link.send_and_repeat(
        SetPolicy(policy, machine.name, user, tuple(stop_times), webhook, command, gpu_count, price)
    )


def _on_news(handle: MachineHandle, news: LinkEvent) -> None:
    machine, observed, now = handle.machine, handle.observed, handle.clock()
    if isinstance(news, LinkError):
        if observed.link_error is None or observed.link_error.kind != news.kind:
            observed.link_changed_at = now
            handle.invalidate()  # Only the cloud can say whether the instance has stopped.
        observed.link_error = news
        is_other_key = machine.launch.public_key != handle.services.public_key
        observed.needs_key = news.is_locked_out and is_other_key and machine.provider.manages_keys
    elif isinstance(news, Progress):
        observed.progress = news.text
    else:
        earlier = observed.live_report
        # Only a first report sets the clock: a later one may have waited in a buffer. No cloud
        # keeps a box's clock right.
        is_fresh = observed.report is None and machine.provider.reports_state
        if is_fresh and news.at and handle.clock.check_against_vm(news.at):
            return
        observed.report, observed.reported_at, observed.link_error = news, now, None
        observed.busy_at = now if news.activity == "busy" else None
        observed.in_use_since = (observed.in_use_since or now) if handle.shows_use(news) else None
        observed.needs_key = False
        if handle.link and news.has_stop_request and not (machine.stop or machine.removing):
            handle.link.call_off_stop()
        if earlier is None:
            observed.link_changed_at = now
            if not machine.provider.reports_state:
                handle.invalidate()
        _note_work(observed, earlier, news, now)
        if events := _new_events(handle, earlier, news):
            handle.commit(*events)
    handle.wake_up.set()
    handle.services.changed.publish(machine.name, [])


def _note_work(observed: Observed, earlier: Report | None, report: Report, now: float) -> None:
    """Notes when the VM last worked. A pull is activity too, but must not cause another."""
    is_echo = observed.transferring is Step.PULL or now - observed.pulled_at < PULL_ECHO_S
    is_gpu_at_work = any(gpu.util_percent for gpu in report.gpus)
    if earlier is None or (report.activity == "busy" and (is_gpu_at_work or not is_echo)):
        observed.worked_at = now


def _new_events(handle: MachineHandle, earlier: Report | None, report: Report) -> list[Event]:
    machine, spec, events = handle.machine, handle.machine.spec, []
    if earlier is None and report.last_stop and machine.was_stopped_for("powered_off"):
        machine.status.stop_reason = None
        events.append(Event("guard", f"its last stop was the guard's: {report.last_stop.reason}"))
    is_behind = report.policy_revision > spec.policy.revision and not machine.unread
    if is_behind and handle.may_warn():  # The database may be from a backup.
        machine.unread = Unread(spec.policy.revision, spec.policy_name, spec.own_policy)
        events.append(Event("policy", "its guard has a later policy, which is being read"))
    if report.is_preempted and not machine.status.has_preemption_notice:
        machine.status.has_preemption_notice = True
        events.append(Event("warning", "the cloud has given notice of a preemption"))
        handle.invalidate()
    is_new_warning = report.is_warning and not (earlier and earlier.is_warning)
    if is_new_warning and report.stops_in_s and handle.may_warn():
        when, why = format_duration(report.stops_in_s), report.stop_forecast or report.reason
        keep = f" `gpud hold {machine.name} 1h` keeps it up." * (report.stop_kind != "budget")
        events.append(Event("warning", f"it stops in {when} ({why}).{keep}"))
    return events
