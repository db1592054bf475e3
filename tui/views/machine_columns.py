"""The columns of the table of machines."""

import math

from gpud.util.wording import gpu_label
from tui import tones
from tui.fleet import READINGS_KEPT, Fleet, Machine
from tui.listing import Cell, Column
from tui.words import MISSING, countdown, percent, place

_BARS = "▁▂▃▄▅▆▇█"


def machine_columns(fleet: Fleet) -> list[Column[Machine]]:
    def use(machine: Machine) -> Cell:
        if not (fleet.is_live and machine.readings):
            return MISSING, tones.QUIET
        bars = "".join(" " if each is None else _bar(each) for each in machine.readings)
        tone = tones.ACTIVITY[machine.view["activity"]]
        return f"{bars} {percent(machine.readings[-1]):>4}", tone

    def stops_in(machine: Machine) -> Cell:
        left = fleet.stops_in_s(machine)
        if left is None and fleet.hold_s(machine):
            return "held", tones.CHANGING
        return countdown(left), tones.QUIET if left is None else tones.WARNING

    def soonest(machine: Machine) -> float:
        left = fleet.stops_in_s(machine)
        return math.inf if left is None else left

    use_width = READINGS_KEPT + len(" 100%")
    return [
        Column("NAME", lambda machine: machine.name, least=16),
        Column("STATE", _state, width=len("launching")),
        Column("GPU", _gpu, drop=3),
        Column("PLACE", lambda machine: place(machine.view), drop=5),
        Column("$/H", _price, lambda machine: machine.view["price_per_hour"] or 0, is_number=True),
        Column("GPU USE", use, _latest_use, is_number=True, width=use_width, drop=2),
        Column("STOPS IN", stops_in, soonest, is_number=True, width=len("STOPS IN"), drop=1),
        Column("REASON", _reason, width=500, least=10, drop=4),
    ]


def mark(machine: Machine) -> str | Cell:
    if machine.view["alert"] or machine.view["warning"]:
        return "!", f"bold {tones.BAD if machine.view['alert'] else tones.WARNING}"
    return " "


def _state(machine: Machine) -> Cell:
    return machine.view["state"], tones.state_tone(machine.view)


def _gpu(machine: Machine) -> str:
    view = machine.view
    return gpu_label(view["gpu"], view["gpu_count"]) if view["cloud"] else MISSING


def _price(machine: Machine) -> Cell:
    price = machine.view["price_per_hour"]
    tone = tones.QUIET if machine.can_start else tones.PLAIN
    return MISSING if price is None else f"{price:.4f}", tone


def _latest_use(machine: Machine) -> float:
    use = machine.readings[-1] if machine.readings else None
    return -1 if use is None else use


def _bar(use: float) -> str:
    """The lowest bar is for no use at all."""
    return _BARS[max(0, min(math.ceil(use / 100 * (len(_BARS) - 1)), len(_BARS) - 1))]


def _reason(machine: Machine) -> Cell:
    view = machine.view
    tone = tones.BAD if view["failure"] else tones.PLAIN
    return ": ".join(filter(None, [view["activity"], view["reason"]])), tone
