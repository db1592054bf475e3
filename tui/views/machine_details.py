"""The details pane of the selected machine."""

from collections.abc import Iterator
from functools import partial

from gpud.api import EventView, GpuView, MachineView, MinuteView
from gpud.util.durations import format_duration
from gpud.util.wording import describe_guard, dollars, gpu_label, hourly, monthly
from tui import styles
from tui.actions import key_of
from tui.fetch import Fetch
from tui.fleet import Fleet, Machine
from tui.formatting import MISSING, countdown, percent, place, time_or_date
from tui.paragraph import Block, Paragraph, labelled
from tui.session import Session
from tui.widgets.chart import Bar, Chart

CHART_S = 6 * 3600
TALL_HEIGHT = 18
IDLE, OFF, UNREAD = "░", "·", "?"
_METER_WIDTH = 10


class MachineDetails:
    def __init__(self, session: Session) -> None:
        self._client = session.client
        self._fleet = session.fleet
        self._history = Fetch(session, self._read_history, every_s=60, debounce=True)
        self._costs = Fetch(session, session.client.cost, every_s=60, debounce=True)

    def describe(self, machine: Machine, height: int) -> Iterator[Block]:
        fleet, view = self._fleet, machine.view
        earlier_events, minutes = self._history(machine) or ([], [])
        machine.add_events(earlier_events)
        yield from _problems(machine)
        yield _state(fleet, machine)
        if not machine.is_starting:
            for at, gpu in enumerate(view["gpus"] if fleet.is_live else ()):
                yield labelled(f"GPU {at}", _reading(gpu))
            if minutes:
                yield _chart(minutes, fleet.clock(), is_tall=height >= TALL_HEIGHT)
            yield from self._terms(machine)
        elif view["cloud"]:
            price = hourly(view["price_per_hour"] or 0)
            yield labelled("Machine", f"{_hardware(view)}, at {price}")
        for count, line in enumerate(machine.log):
            yield labelled("" if count else "Set-up", line, styles.DIM)
        if self._history.error:
            yield labelled("Events", f"Could not be read: {self._history.error}", styles.BAD)
        for event in reversed(machine.events):
            when = time_or_date(event["at"], fleet.clock())
            yield labelled(when, event["message"], styles.event_style(event))

    def _terms(self, machine: Machine) -> Iterator[Paragraph]:
        view, report = machine.view, self._costs()
        if view["cloud"]:
            yield labelled("Machine", _hardware(view))
        cost = f"{hourly(view['billing_per_hour'])} now"
        for row in report["rows"] if report else ():
            if row["key"] == machine.name:
                cost += f"; {dollars(row['total'])} this month, {dollars(row['idle'])} of it idle"
        yield labelled("Cost", cost)
        if view["disk_gb"]:
            storage = monthly(view["stopped_per_month"])
            yield labelled("Disk", f"{view['disk_gb']} GB, {storage} while stopped")
        yield labelled("Policy", view["idle"])
        if view["state"] == "running" and self._fleet.is_live:
            style = styles.PLAIN if view["guarded"] else styles.BAD
            yield labelled("Guard", describe_guard(view["guarded"]), style)

    def _read_history(self, machine: Machine) -> tuple[list[EventView], list[MinuteView]]:
        events = self._client.why(machine.name)["events"]
        return events, self._client.history(machine.name, self._fleet.clock() - CHART_S)


def _problems(machine: Machine) -> Iterator[Paragraph]:
    view = machine.view
    if view["alert"]:
        yield labelled("Alert", view["alert"], f"bold {styles.BAD}")
    if view["failure"] and view["failure"] != view["reason"]:
        yield labelled("Failure", view["failure"], styles.BAD)
    if view["hint"]:
        yield labelled("Hint", view["hint"], styles.WARNING)
    if machine.keeps_unchecked_disk:
        key = key_of("machine.drop_old_disks")
        text = f"still billed, as its copy could not be checked. {key} deletes it."
        yield labelled("Old disk", text, styles.WARNING)


def _state(fleet: Fleet, machine: Machine) -> Paragraph:
    view, reason = machine.view, machine.view["reason"]
    if not fleet.is_live:
        return labelled("State", f"{view['state']} when last heard of ({reason})", styles.DIM)
    text = f"{view['state']} for {format_duration(fleet.clock() - view['since'])}"
    text += f", {view['activity']}: {reason}" if view["activity"] else f" ({reason})"
    if held := fleet.hold_s(machine):
        text += f"; its hold ends in {countdown(held)}"
    if (left := fleet.stops_in_s(machine)) is not None:
        text += f"; stops in {countdown(left)}"
    style = styles.CHANGING if machine.is_starting else styles.ACTIVITY[view["activity"]]
    return labelled("State", text, styles.BAD if view["failure"] else style)


def _reading(gpu: GpuView) -> str:
    use = gpu["util_percent"]
    meter = "" if use is None else ("━" * round(use / 100 * _METER_WIDTH)).ljust(_METER_WIDTH, "·")
    used, total = (
        MISSING if mib is None else f"{mib / 1024:.1f}"
        for mib in (gpu["memory_used_mib"], gpu["memory_total_mib"])
    )
    power = MISSING if gpu["power_w"] is None else f"{gpu['power_w']:.0f}"
    return (
        f"{percent(use):4} {meter:{_METER_WIDTH}}  {used:>4} of {total} GiB  {power:>3} W  "
        f"{', '.join(gpu['processes']) or gpu['name']}"
    )


def _hardware(view: MachineView) -> str:
    gpus = gpu_label(view["gpu"], view["gpu_count"])
    return f"{view['instance_type']} ({gpus}), {view['market']}, in {place(view)}"


def _chart(minutes: list[MinuteView], now: float, is_tall: bool) -> Chart:
    idle = format_duration(sum(each["seconds"] - each["busy_s"] for each in minutes))
    axis = f"{format_duration(CHART_S)} ago", f"{IDLE} idle for {idle}   {OFF} off", "now"
    labels = ["GPU use", "", ""] if is_tall else ["GPU use"]
    return Chart(partial(_bars, minutes, now), labels, axis)


def _bars(minutes: list[MinuteView], now: float, count: int) -> list[Bar]:
    spans: list[list[MinuteView]] = [[] for _ in range(count)]
    for minute in minutes:
        if (at := int((minute["at"] - now + CHART_S) / CHART_S * count)) >= 0:
            spans[min(at, count - 1)].append(minute)
    return list(map(_bar, spans))


def _bar(span: list[MinuteView]) -> Bar:
    if not span:
        return Bar(0, styles.DIM, OFF)
    if sum(each["busy_s"] for each in span) < sum(each["seconds"] for each in span) / 2:
        return Bar(0, styles.WARNING, IDLE)
    uses = [each["gpu_percent"] for each in span if each["gpu_percent"] is not None]
    return Bar(sum(uses) / len(uses) / 100, styles.GOOD) if uses else Bar(0, styles.DIM, UNREAD)
