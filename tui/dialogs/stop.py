"""The stop dialog, which says what is lost, what is kept and what is still billed."""

from functools import partial

from gpud.api import MachineView
from gpud.util.wording import monthly
from tui.dialogs.dialog import Dialog, OnConfirm, work_at_risk
from tui.fleet import Machine
from tui.paragraph import Paragraph
from tui.session import Session


class StopDialog(Dialog):
    def __init__(self, session: Session, machine: Machine) -> None:
        super().__init__(session, "Stop", f"Stop {machine.name}?", machine)
        self._machine = machine

    def content(self) -> tuple[list[Paragraph], OnConfirm]:
        view, name = self._machine.view, self._machine.name
        if not self._machine.can_stop:
            return [Paragraph(f"{name} is already {view['state']}: {view['reason']}")], None
        stop = partial(self.session.send, f"stop {name}", partial(self.client.stop, name))
        headline = work_at_risk(view, "A stop") or [_safe_headline(view)]
        return [*headline, Paragraph(""), *_consequences(view)], stop


def _safe_headline(view: MachineView) -> Paragraph:
    name, reason = view["name"], view["reason"]
    if view["activity"] == "idle":
        return Paragraph(f"{name} is idle: {reason}.", "bold")
    return Paragraph(f"{name} is {view['state']}: {reason}. A stop calls that off.", "bold")


def _consequences(view: MachineView) -> list[Paragraph]:
    until_removed = "until you delete it"
    if not view["disk_gb"]:
        return [Paragraph(f"If the cloud has made its disk, that is billed {until_removed}.")]
    cost = monthly(view["stopped_per_month"])
    return [
        Paragraph(f"its {view['disk_gb']} GB disk, with every file on it", label="Kept:    "),
        Paragraph("running programs and memory", label="Lost:    "),
        Paragraph(f"{cost} for the disk, {until_removed}", label="Billed:  "),
    ]
