"""The text above every view: warnings of coming stops, a lost daemon, and the daemon's notices."""

from gpud.api import Overview
from tui import styles
from tui.actions import key_of
from tui.fleet import Fleet, Machine
from tui.formatting import countdown
from tui.paragraph import Paragraph

MAX_WARNINGS = 2


def warnings(fleet: Fleet, held_by_key: Machine | None) -> list[Paragraph]:
    warned = sorted(fleet.warned, key=lambda machine: machine is not held_by_key)
    lines = [_warning(fleet, each, each is held_by_key) for each in warned[:MAX_WARNINGS]]
    if rest := warned[MAX_WARNINGS:]:
        lines.append(f"{len(rest)} more are about to stop.")
    return [Paragraph(line, "bold", "! ", "bold") for line in lines]


def _warning(fleet: Fleet, machine: Machine, is_held_by_key: bool) -> str:
    view, left = machine.view, fleet.stops_in_s(machine)
    if view["is_being_preempted"] or left is None:
        text = f"{machine.name}: {view['warning']}"
    else:
        why = view["stop_reason"] or view["reason"]
        text = f"{machine.name} stops in {countdown(left)}: {why}."
    if view["stop_kind"] == "budget":
        return f"{text} Save your work, or raise the budget."
    return text + f" Press {key_of('machine.hold')} to hold it for 1h." * is_held_by_key


def daemon_notices(fleet: Fleet, overview: Overview | None, notices: list[str]) -> list[Paragraph]:
    if fleet.outage is not None:
        key = key_of("view.refresh")
        next_step = (
            f"It stays so until {key}, or a gpud command, starts it."
            if fleet.is_daemon_stopped
            else f"Reconnecting; {key} tries now."
        )
        return [
            Paragraph(fleet.outage, f"bold {styles.BAD}"),
            Paragraph(f"{next_step} Machines carry on under their guards."),
        ]
    if not fleet.is_live:
        return [Paragraph("Connecting to the daemon…")]
    clouds = overview["clouds"] if overview else []
    problems = [*notices, *(problem for cloud in clouds if (problem := cloud["problem"]))]
    return [Paragraph(each, styles.WARNING, "! ", styles.WARNING) for each in problems]


def welcome() -> list[Paragraph]:
    steps = {
        "setup.init": "find your AWS, Azure and Google Cloud logins, and write the settings",
        "setup.sandbox": "try the sandbox: simulated GPUs, no account and no cost",
        "show.offers": "look at public prices first",
    }
    title = "gpud runs a GPU machine that stops itself when idle. No cloud is set up yet."
    return [Paragraph(title, "bold"), Paragraph(""), *key_lines(steps)]


def key_lines(steps: dict[str, str]) -> list[Paragraph]:
    return [
        Paragraph(text, label=f"  {key_of(action)}  ", label_style=styles.COMMAND)
        for action, text in steps.items()
    ]
