"""The launch, start and move dialogs. Each shows the daemon's plan, and submits that same plan."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gpud.api import MoveOptions, OfferView, Plan, UpOptions
from gpud.errors import UsageError
from gpud.util.wording import plan_terms
from tui import styles
from tui.dialogs.dialog import Dialog, OnConfirm, work_at_risk
from tui.dialogs.fields import amount, filters_of, form
from tui.fetch import Fetch
from tui.fleet import Machine
from tui.paragraph import Paragraph
from tui.session import Session, ShowView

_LAUNCH_FIELDS = [
    *("Name", "GPU", "Market", "Cloud", "Region", "vCPUs"),
    *("RAM GB", "Disk GB", "Idle", "Image", "Recipe", "Wait"),
]
_SAME_OFFER = ("cloud", "region", "zone", "instance_type", "market")


class _PlanDialog(Dialog):
    _plan: Fetch[[str, Any], Plan]

    def _planned(
        self, name: str, options: object, execute: Callable[[str, Any, Plan], object]
    ) -> tuple[list[Paragraph], OnConfirm]:
        plan = self._plan(name, options)
        if self._plan.error:
            return [Paragraph(self._plan.error, styles.BAD)], None
        if plan is None:
            return [self._plan.waiting("Checking the price")], None

        def send() -> None:
            self.session.send(f"{self.verb.lower()} {name}", partial(execute, name, options, plan))
            self.session.app.post_message(ShowView("machines", name))

        title, terms = plan_terms(plan)
        paragraphs = [Paragraph(title, "bold"), *(Paragraph(text, label=it) for it, text in terms)]
        return paragraphs, None if plan["action"] == "none" else send


class StartDialog(_PlanDialog):
    def __init__(self, session: Session, machine: Machine) -> None:
        super().__init__(session, "Start", f"Start {machine.name}?", machine)
        self._machine = machine
        self._plan = Fetch(session, self.client.plan)

    def content(self) -> tuple[list[Paragraph], OnConfirm]:
        return self._planned(self._machine.name, {}, self.client.up)


class LaunchDialog(_PlanDialog):
    def __init__(
        self, session: Session, values: Mapping[str, str], chosen: OfferView | None = None
    ) -> None:
        names = itertools.chain(["lab"], (f"lab-{number}" for number in itertools.count(2)))
        name = next(each for each in names if each not in session.fleet.machines)
        fields = form(_LAUNCH_FIELDS, {"Name": name, **values})
        super().__init__(session, "Launch", "Launch a machine", fields=fields)
        self._chosen = chosen
        self._plan = Fetch(session, self.client.plan, debounce=True)

    def content(self) -> tuple[list[Paragraph], OnConfirm]:
        typed = self.typed
        if "Name" not in typed:
            return [Paragraph("Give it a name.")], None
        if typed["Name"] in self.session.fleet.machines:
            raise UsageError(f"There is already a machine called {typed['Name']}.")
        paragraphs, on_confirm = self._planned(typed["Name"], _up_options(typed), self.client.up)
        plan, chosen = self._plan.value, self._chosen
        if plan and chosen and any(plan["offer"].get(k) != chosen.get(k) for k in _SAME_OFFER):
            note = "! Not the row you chose, but the best match for these fields now."
            paragraphs.insert(0, Paragraph(note, styles.WARNING))
        return paragraphs, on_confirm


class MoveDialog(_PlanDialog):
    def __init__(self, session: Session, machine: Machine) -> None:
        view = machine.view
        fields = {
            "GPU": ("", view["gpu"] or "none"),
            "Region": ("", view["region"] or ""),
            "Market": ("", view["market"] or ""),
        }
        super().__init__(session, "Move", f"Move {machine.name}", machine, fields)
        self._machine = machine
        self._plan = Fetch(session, self.client.plan_move, debounce=True)

    def content(self) -> tuple[list[Paragraph], OnConfirm]:
        typed, warning = self.typed, work_at_risk(self._machine.view, "A move")
        if not typed:
            advice = 'Type what should change. The region "any" finds the cheapest; '
            return [*warning, Paragraph(f'{advice}the GPU "none" is for rescuing files.')], None
        is_anywhere = typed.get("Region", "").lower() == "any"
        options = MoveOptions(filters=filters_of(typed), cheapest=is_anywhere)
        paragraphs, on_confirm = self._planned(self._machine.name, options, self.client.move)
        return [*warning, *paragraphs], on_confirm


def _up_options(typed: Mapping[str, str]) -> UpOptions:
    options = UpOptions(filters=filters_of(typed))
    if "Disk GB" in typed:
        options["disk_gb"] = math.ceil(amount(typed, "Disk GB"))
    if "Idle" in typed:
        options["idle"] = typed["Idle"]
    if "Recipe" in typed:
        options["recipe"] = typed["Recipe"]
    if "Wait" in typed:
        options["wait"] = typed["Wait"]
    return options
