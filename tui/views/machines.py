"""The Machines view, and the commands that act on a machine."""

import math
from collections.abc import Iterable
from functools import partial

from tui.actions import Commands
from tui.dialogs.delete import delete_machine, delete_old_disks
from tui.dialogs.files import SaveImageDialog, SyncDialog
from tui.dialogs.plans import MoveDialog, StartDialog
from tui.dialogs.stop import StopDialog
from tui.fleet import READINGS_KEPT, Machine
from tui.formatting import MISSING
from tui.notices import key_lines
from tui.paragraph import Block, Paragraph
from tui.session import Session
from tui.subcommand import run_gpud
from tui.table_model import TableModel
from tui.views.machine_columns import machine_columns, mark
from tui.views.machine_details import IDLE, MachineDetails
from tui.views.view import View

HOLD_S = 3600


class MachinesView(View[Machine]):
    scope = "machine"
    has_long_details = True
    legend = (
        ("!", "An alert or a coming stop, spelt out in the details or above"),
        (MISSING, "No reading, which is not the same as zero"),
        ("$/H", "The instance while it runs; Spending adds disks and addresses"),
        ("GPU USE", f"The mean of its GPUs, over the last {READINGS_KEPT} updates"),
        ("STOPS IN", "When it stops itself, unless work resumes"),
        (IDLE, "In the chart, a stretch that was mostly idle"),
    )

    def __init__(self, session: Session) -> None:
        columns = machine_columns(session.fleet)
        super().__init__(session, TableModel(columns, lambda machine: machine.name, mark=mark))
        # The cursor goes to this machine once it appears.
        self.pending_selection: str | None = None
        self._details = MachineDetails(session)

    def refresh(self) -> list[Paragraph]:
        self.model.fill([machine for _, machine in sorted(self.fleet.machines.items())])
        if self.pending_selection and self.model.select(self.pending_selection):
            self.pending_selection = None
        if self.fleet.machines or not self.fleet.is_live:
            return []
        steps = {
            "show.offers": "browse the offers, and launch one",
            "view.new": "launch the cheapest machine that has the GPU you name",
        }
        return [Paragraph("No machines yet.", "bold"), Paragraph(""), *key_lines(steps)]

    def title(self, row: Machine) -> str:
        return row.name

    def details(self, row: Machine, height: int) -> Iterable[Block]:
        return self._details.describe(row, height)

    def commands(self, row: Machine | None) -> Commands:
        if row is None:
            return {}
        session, view = self.session, row.view
        is_running = view["state"] == "running"
        is_ours = not view["is_adopted"]
        is_settled = bool(view["disk_gb"]) and (is_running or row.can_start)
        dialogs = {
            "machine.start": (row.can_start, StartDialog),
            "machine.stop": (row.can_stop, StopDialog),
            "machine.sync": (is_running, SyncDialog),
            "machine.save_image": (is_settled, SaveImageDialog),
            "machine.move": (is_ours and is_settled, MoveDialog),
            "machine.remove": (is_ours and view["state"] != "removing", delete_machine),
            "machine.drop_old_disks": (row.keeps_unchecked_disk, delete_old_disks),
        }
        commands: Commands = {
            action: partial(session.open, dialog, row)
            for action, (applies, dialog) in dialogs.items()
            if applies
        }
        if is_running:  # These would start a stopped machine, and spend money, without asking.
            commands["machine.shell"] = partial(run_gpud, session, "ssh", row.name, pauses=False)
            commands["machine.jupyter"] = partial(run_gpud, session, "jupyter", row.name)
            commands["machine.hold"] = partial(self.hold, row)
        if self.fleet.hold_s(row):
            release = partial(self.client.hold, row.name, "off")
            commands["machine.release"] = partial(session.send, f"release {row.name}", release)
        return commands

    def most_urgent(self) -> Machine | None:
        """Picks the machine for the hold key among those about to stop, the selected one first."""
        warned = [machine for machine in self.fleet.warned if machine.can_be_held]
        selected = self.model.selected
        return selected if selected in warned else next(iter(warned), None)

    def hold(self, machine: Machine) -> None:
        seconds = math.ceil(self.fleet.hold_s(machine) or 0) + HOLD_S
        hold = partial(self.client.hold, machine.name, f"{seconds}s")
        self.session.send(f"hold {machine.name}", hold)
