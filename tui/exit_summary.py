"""The summary printed on quitting, which lists whatever still costs money."""

from gpud.util.wording import hourly, printable
from tui.fleet import Fleet, Machine
from tui.formatting import countdown

MAX_LISTED = 20


def exit_summary(fleet: Fleet, pending: list[str]) -> list[str]:
    check = "`gpud status` shows where things stand."
    lines = [f"The daemon had not yet answered the request to {what}. {check}" for what in pending]
    if not fleet.is_live:
        lines.append(f"The daemon was not connected. {check}")
    as_of = "" if fleet.is_live else " when last heard of"
    machines = sorted(fleet.machines.values(), key=lambda each: -each.view["billing_per_hour"])
    if up := [machine for machine in machines if not machine.can_start]:
        lines.append(f"Still up{as_of}:")
        lines += [f"  {_describe(fleet, machine)}" for machine in up[:MAX_LISTED]]
        if rest := up[MAX_LISTED:]:
            lines.append(f"  and {len(rest)} more: {', '.join(each.name for each in rest)}")
    elif machines:
        lines.append(f"No machine running{as_of}.")
    if machines:
        lines.append(f"Spending {hourly(fleet.spend_per_hour)}{as_of}, disks included.")
    return list(map(printable, lines))


def _describe(fleet: Fleet, machine: Machine) -> str:
    view = machine.view
    text = f"{machine.name}: {view['state']} at {hourly(view['billing_per_hour'])}"
    if view["activity"]:
        text += f", {view['activity']}"
    if (left := fleet.stops_in_s(machine)) is not None:
        text += f", stops in {countdown(left)}"
    return text
