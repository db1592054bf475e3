"""Keeps a link open to the guard of each running instance, and takes in what it says."""

import math
from functools import partial

from msgspec.structs import replace

from gpud.machines.handle import Link, Tracked
from gpud.machines.model import Note, Unread
from gpud.machines.observed import Seen, Step
from gpud.machines.steps.drift import UNPRICED
from gpud.policy.schedule import instants
from gpud.remote.connection import Target
from gpud.remote.link import News, Trouble
from gpud.remote.messages import Progress, Report, SetAllowance, SetPolicy
from gpud.remote.route import proxy_command
from gpud.util.durations import format_duration

STOP_TIMES_AHEAD_S = 35 * 86400  # how long a schedule holds with this computer off
DAY_S = 86400
PULL_ECHO_S = 12


def target_of(tracked: Tracked) -> Target | None:
    return route_to(tracked) if tracked.machine.host_keys else None


def route_to(tracked: Tracked) -> Target | None:
    """Even with no host key yet. A box is always tried, as only that can show that it is on."""
    machine, adoption = tracked.machine, tracked.machine.adoption
    instance, place = machine.instance, machine.place
    if not (instance and place and instance.address):
        return None
    if instance.state != "running" and not machine.is_box:
        return None
    own_user = machine.boot_facts.user if machine.boot_facts else None
    user = own_user if own_user and (adoption or instance.user == "ubuntu") else instance.user
    if adoption and machine.is_box:
        proxy = adoption.proxy_command
    else:
        table = tracked.world.settings().clouds.table(place.cloud)
        proxy = proxy_command(table, instance.address, instance.port, user)
    return Target(
        address=instance.address,
        port=instance.port,
        user=user,
        host_keys=machine.host_keys,
        instance=instance.tags.token,
        proxy_command=proxy,
    )


def keep_link(tracked: Tracked) -> None:
    target = target_of(tracked) if _may_link(tracked) else None
    if tracked.link and tracked.link.target != target:
        drop_link(tracked)
    if target and tracked.link is None:
        tracked.seen.link_changed_at = tracked.world.clock()
        tracked.link = tracked.world.open_link(target, partial(_hear, tracked))
        tracked.world.on_commit(tracked)  # its allowance is due
    if tracked.link:
        _give_orders(tracked, tracked.link)


def _may_link(tracked: Tracked) -> bool:
    """A link gives orders, and only a listing can show that another computer has taken over."""
    machine, seen = tracked.machine, tracked.seen
    if tracked.is_left_alone or seen.only_watches:
        return False
    if machine.removing:
        return seen.needs_login_to_delete
    if machine.adoption and not machine.adoption.is_guarded:
        return False
    return bool(seen.listed_at or Step.LOOK in seen.setbacks)


def drop_link(tracked: Tracked) -> None:
    if tracked.link:
        tracked.link.close()
    if tracked.transfer:
        tracked.transfer.cancel()
    tracked.transfer = tracked.seen.transferring = None
    tracked.seen.has_pushed = tracked.seen.needs_key = False
    tracked.link = tracked.orders_basis = tracked.seen.report = tracked.seen.trouble = None


def _give_orders(tracked: Tracked, link: Link) -> None:
    machine, settings, now = tracked.machine, tracked.world.settings(), tracked.world.clock()
    offer = machine.offer
    gpu_count = math.ceil(offer.gpu_count) if offer and offer.source != UNPRICED else None
    if machine.adoption:
        gpu_count = gpu_count or None  # it was counted there, and may have more than its type
    basis = machine.policy, machine.would_lose_disk, gpu_count, settings, now // DAY_S
    if basis == tracked.orders_basis or machine.unread:
        return
    tracked.orders_basis = basis
    policy = replace(machine.policy_in_force, push=(), pull=())  # this computer's paths stay here
    if machine.would_lose_disk:
        link.stand(SetAllowance(None))
    stop_times = instants(policy.stop_at, settings.zone(), now - DAY_S, now + STOP_TIMES_AHEAD_S)
    webhook = settings.notify.webhook or None
    command = machine.adoption.stop_command if machine.adoption else None
    user, price = link.target.user, offer.price_per_hour if offer else None
    link.stand(
        SetPolicy(policy, machine.name, user, tuple(stop_times), webhook, command, gpu_count, price)
    )


def _hear(tracked: Tracked, news: News) -> None:
    seen, now = tracked.seen, tracked.world.clock()
    if isinstance(news, Trouble):
        if seen.trouble is None or seen.trouble.kind != news.kind:
            seen.link_changed_at = now
            tracked.stir()  # only the cloud can say whether it stopped
        seen.trouble = news
        is_other_key = tracked.machine.public_key != tracked.world.public_key
        seen.needs_key = news.is_locked_out and is_other_key and not tracked.machine.is_box
    elif isinstance(news, Progress):
        seen.progress = news.text
    else:
        earlier = seen.live_report
        # A later report may have waited in a buffer, and no cloud keeps a box's clock right.
        is_fresh = seen.report is None and not tracked.machine.is_box
        if is_fresh and news.at and tracked.world.clock.check_against_vm(news.at):
            return
        seen.report, seen.reported_at, seen.trouble = news, now, None
        seen.busy_at = now if news.activity == "busy" else None
        seen.in_use_since = (seen.in_use_since or now) if news.is_in_use else None
        seen.needs_key = False
        if earlier is None:
            seen.link_changed_at = now
            if tracked.machine.is_box:
                tracked.stir()
        _note_work(seen, earlier, news, now)
        if notes := _what_is_new(tracked, earlier, news):
            tracked.commit(*notes)
    tracked.nudge.set()
    tracked.world.publish(tracked.machine.name, [])


def _note_work(seen: Seen, earlier: Report | None, report: Report, now: float) -> None:
    """The guard sees a pull as activity, which must not call for another pull."""
    is_echo = seen.transferring is Step.PULL or now - seen.pulled_at < PULL_ECHO_S
    is_gpu_at_work = any(gpu.util_percent for gpu in report.gpus)
    if earlier is None or (report.activity == "busy" and (is_gpu_at_work or not is_echo)):
        seen.worked_at = now


def _what_is_new(tracked: Tracked, earlier: Report | None, report: Report) -> list[Note]:
    machine, notes = tracked.machine, []
    if earlier is None and report.last_stop and machine.was_stopped_for("powered_off"):
        machine.stop_reason = None
        notes.append(Note("guard", f"its last stop was the guard's: {report.last_stop.reason}"))
    is_behind = report.policy_revision > machine.policy.revision and not machine.unread
    if is_behind and tracked.may_warn():  # as with a database from a backup
        machine.unread = Unread(machine.policy.revision, machine.policy_name, machine.own_policy)
        notes.append(Note("policy", "its guard has a later policy, which is being read"))
    if report.is_preempted and not machine.has_notice:
        machine.has_notice = True
        notes.append(Note("warning", "the cloud has given notice of a preemption"))
        tracked.stir()
    is_new_warning = report.is_warning and not (earlier and earlier.is_warning)
    if is_new_warning and report.stops_in_s and tracked.may_warn():
        when, why = format_duration(report.stops_in_s), report.stop_forecast or report.reason
        keep = f" `gpud hold {machine.name} 1h` keeps it up." * (report.stop_kind != "budget")
        notes.append(Note("warning", f"it stops in {when} ({why}).{keep}"))
    return notes
