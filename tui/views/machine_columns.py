"""The columns of the table of machines."""

import math

from gpud.util.wording import gpu_label
from tui import styles
from tui.fleet import READINGS_KEPT, Fleet, Machine
from tui.formatting import MISSING, countdown, percent, place
from tui.table_model import Cell, Column

_BARS = "▁▂▃▄▅▆▇█"


def machine_columns(fleet: Fleet) -> list[Column[Machine]]:
    def use(machine: Machine) -> Cell:
        if not (fleet.is_live and machine.readings):
            return MISSING, styles.DIM
        bars = "".join(" " if each is None else _bar(each) for each in machine.readings)
        style = styles.ACTIVITY[machine.view["activity"]]
        return f"{bars} {percent(machine.readings[-1]):>4}", style

    def stops_in(machine: Machine) -> Cell:
        left = fleet.stops_in_s(machine)
        if left is None and fleet.hold_s(machine):
            return "held", styles.CHANGING
        return countdown(left), styles.DIM if left is None else styles.WARNING

    def soonest(machine: Machine) -> float:
        left = fleet.stops_in_s(machine)
        return math.inf if left is None else left

    use_width = READINGS_KEPT + len(" 100%")
    return [
        Column("NAME", lambda machine: machine.name, min_width=16),
        Column("STATE", _state, width=len("launching")),
        Column("GPU", _gpu, drop_order=3),
        Column("PLACE", lambda machine: place(machine.view), drop_order=5),
        Column("$/H", _price, lambda machine: machine.view["price_per_hour"] or 0, is_number=True),
        Column("GPU USE", use, _latest_use, is_number=True, width=use_width, drop_order=2),
        Column("STOPS IN", stops_in, soonest, is_number=True, width=len("STOPS IN"), drop_order=1),
        Column("REASON", _reason, width=500, min_width=10, drop_order=4),
    ]


def mark(machine: Machine) -> str | Cell:
    if machine.view["alert"] or machine.view["warning"]:
        return "!", f"bold {styles.BAD if machine.view['alert'] else styles.WARNING}"
    return " "


def _state(machine: Machine) -> Cell:
    return machine.view["state"], styles.MACHINE_STATES.get(machine.view["state"], styles.CHANGING)


def _gpu(machine: Machine) -> str:
    view = machine.view
    return gpu_label(view["gpu"], view["gpu_count"]) if view["cloud"] else MISSING


def _price(machine: Machine) -> Cell:
    price = machine.view["price_per_hour"]
    style = styles.DIM if machine.can_start else styles.PLAIN
    return MISSING if price is None else f"{price:.4f}", style


def _latest_use(machine: Machine) -> float:
    use = machine.readings[-1] if machine.readings else None
    return -1 if use is None else use


def _bar(use: float) -> str:
    """Returns the bar for a percentage. The lowest bar is kept for exactly zero."""
    return _BARS[max(0, min(math.ceil(use / 100 * (len(_BARS) - 1)), len(_BARS) - 1))]


def _reason(machine: Machine) -> Cell:
    view = machine.view
    style = styles.BAD if view["failure"] else styles.PLAIN
    return ": ".join(filter(None, [view["activity"], view["reason"]])), style
