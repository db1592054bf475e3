"""Launching, starting and moving. Each shows the daemon's plan, and asks for that very plan."""

import itertools
import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gpud.api import MoveOptions, OfferView, Plan, UpOptions
from gpud.errors import UsageError
from gpud.util.wording import describe_plan
from tui import tones
from tui.dialogs.dialog import Answer, Dialog, work_at_risk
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


class _Planner:
    def __init__(
        self,
        session: Session,
        verb: str,
        plan: Callable[[str, Any], Plan],
        carry_out: Callable[[str, Any, Plan], object],
        lingers: bool = True,
    ) -> None:
        self.plan = Fetch(session, plan, lingers=lingers)
        self._session = session
        self._verb = verb
        self._carry_out = carry_out

    def question(self, name: str, options: object) -> tuple[list[Paragraph], Answer]:
        plan = self.plan(name, options)
        if self.plan.error:
            return [Paragraph(self.plan.error, tones.BAD)], None
        if plan is None:
            return [self.plan.waiting("Checking the price")], None
        title, *terms = describe_plan(plan)
        paragraphs = [Paragraph(title, "bold"), *map(_term, terms)]
        if plan["action"] == "none":
            return paragraphs, None
        return paragraphs, partial(self._go_ahead, name, options, plan)

    def _go_ahead(self, name: str, options: object, plan: Plan) -> None:
        self._session.send(f"{self._verb} {name}", partial(self._carry_out, name, options, plan))
        self._session.app.post_message(ShowView("machines", name))


class StartDialog(Dialog):
    def __init__(self, session: Session, machine: Machine) -> None:
        super().__init__(session, "Start", f"Start {machine.name}?", machine)
        self._machine = machine
        self._planner = _Planner(session, "start", self.client.plan, self.client.up, lingers=False)

    def question(self) -> tuple[list[Paragraph], Answer]:
        return self._planner.question(self._machine.name, {})


class LaunchDialog(Dialog):
    def __init__(
        self, session: Session, values: Mapping[str, str], chosen: OfferView | None = None
    ) -> None:
        names = itertools.chain(["lab"], (f"lab-{number}" for number in itertools.count(2)))
        name = next(each for each in names if each not in session.fleet.machines)
        fields = form(_LAUNCH_FIELDS, {"Name": name, **values})
        super().__init__(session, "Launch", "Launch a machine", fields=fields)
        self._chosen = chosen
        self._planner = _Planner(session, "launch", self.client.plan, self.client.up)

    def question(self) -> tuple[list[Paragraph], Answer]:
        typed = self.typed
        if "Name" not in typed:
            return [Paragraph("Give it a name.")], None
        if typed["Name"] in self.session.fleet.machines:
            raise UsageError(f"There is already a machine called {typed['Name']}.")
        paragraphs, answer = self._planner.question(typed["Name"], _up_options(typed))
        plan, chosen = self._planner.plan.value, self._chosen
        if plan and chosen and any(plan["offer"].get(k) != chosen.get(k) for k in _SAME_OFFER):
            note = "! Not the row you chose, but the best match for these fields now."
            paragraphs.insert(0, Paragraph(note, tones.WARNING))
        return paragraphs, answer


class MoveDialog(Dialog):
    def __init__(self, session: Session, machine: Machine) -> None:
        view = machine.view
        fields = {
            "GPU": ("", view["gpu"] or "none"),
            "Region": ("", view["region"] or ""),
            "Market": ("", view["market"] or ""),
        }
        super().__init__(session, "Move", f"Move {machine.name}", machine, fields)
        self._machine = machine
        self._planner = _Planner(session, "move", self.client.plan_move, self.client.move)

    def question(self) -> tuple[list[Paragraph], Answer]:
        typed, warning = self.typed, work_at_risk(self._machine.view, "A move")
        if not typed:
            advice = 'Type what should change. The region "any" finds the cheapest; '
            return [*warning, Paragraph(f'{advice}the GPU "none" is for rescuing files.')], None
        is_anywhere = typed.get("Region", "").lower() == "any"
        options = MoveOptions(filters=filters_of(typed), cheapest=is_anywhere)
        paragraphs, answer = self._planner.question(self._machine.name, options)
        return [*warning, *paragraphs], answer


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


def _term(line: str) -> Paragraph:
    """A line such as `Idle:     stops after…` wraps beside its label."""
    line = line.strip()
    label = match[0] if (match := re.match(r"[A-Za-z ]{1,8}: {2,}", line)) else ""
    return Paragraph(line.removeprefix(label), label=label)
