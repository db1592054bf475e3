"""The Costs view: a table of spending, and a chart by day."""

from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial
from typing import get_args

from gpud.api import CostGrouping, CostReport, CostRow
from gpud.util.wording import dollars
from tui import styles
from tui.actions import Commands
from tui.fetch import Fetch
from tui.paragraph import Block, Paragraph, labelled
from tui.session import Session
from tui.table_model import Column, TableModel, number
from tui.views.view import View
from tui.widgets.chart import Bar, Chart

DAYS = 30
EVERY_S = 60
TALLEST_CHART = 12
ALL = "(all)"  # No machine can have this name.
_GROUPINGS: tuple[CostGrouping, ...] = get_args(CostGrouping)


class CostsView(View[CostRow]):
    scope = "cost"
    has_long_details = True
    legend = (
        ("IDLE", "The part of COMPUTE that bought no work"),
        ("SAVED", "Against the same hours on demand. All amounts are dollars, at list prices"),
    )

    def __init__(self, session: Session) -> None:
        self._by = _GROUPINGS[0]
        super().__init__(session, self._new_model())
        self._report = Fetch(session, self._read, EVERY_S)
        self._own_report = Fetch(session, self.client.cost, EVERY_S, debounce=True)

    def refresh(self) -> list[Paragraph]:
        report = self._report(self._by)
        self.model.fill(report["rows"] if report else ())
        if report and not report["rows"]:
            return [Paragraph(f"Nothing has been spent in the last {DAYS} days.")]
        return self._report.status_lines("costs")

    def title(self, row: CostRow) -> str:
        return f"{row['key'] if self._is_machine(row) else 'Everything'}, in the last {DAYS} days"

    def details(self, row: CostRow, height: int) -> Iterator[Block]:
        whole = self._report.value
        assert whole
        report = self._own_report("day", DAYS, row["key"]) if self._is_machine(row) else whole
        budgets = [
            labelled("Budget", f"{dollars(each['spent'])} of {each['title']} is spent")
            for each in whole["budgets"]
        ]
        if report:
            yield _chart(report, row["key"], min(max(height - len(budgets) - 1, 2), TALLEST_CHART))
            yield from budgets
        else:
            yield from self._own_report.status_lines("days")

    def commands(self, row: CostRow | None) -> Commands:
        return {"cost.group": self._regroup}

    def _regroup(self) -> None:
        self._by = _GROUPINGS[(_GROUPINGS.index(self._by) + 1) % len(_GROUPINGS)]
        self.model = self._new_model()

    def _is_machine(self, row: CostRow) -> bool:
        return self._by == "machine" and row["key"] != ALL

    def _read(self, by: CostGrouping) -> CostReport:
        report = self.client.cost(by, DAYS)
        if rows := report["rows"]:
            rows.sort(key=lambda row: row["key"] if by == "day" else row["total"], reverse=True)
            rows.insert(0, {**report["total"], "key": ALL})
        return report

    def _new_model(self) -> TableModel[CostRow]:
        columns: list[Column[CostRow]] = [
            Column(self._by.upper(), lambda row: row["key"], min_width=16),
            number("HOURS", lambda row: row["hours"], ".1f", drop_order=3),
            number("COMPUTE", lambda row: row["compute"], ".2f", drop_order=4),
            number("DISK", lambda row: row["disk"], ".2f", drop_order=5),
            number("IP", lambda row: row["ip"], ".2f", drop_order=7),
            number("IMAGES", lambda row: row["images"], ".2f", drop_order=6),
            number("TRANSFER", lambda row: row["transfer"], ".2f", drop_order=8),
            number("TOTAL $", lambda row: row["total"], ".2f"),
            number("IDLE", lambda row: row["idle"], ".2f", drop_order=1),
            number("SAVED", lambda row: row["saved"], ".2f", drop_order=2),
        ]
        return TableModel(columns, lambda row: row["key"])


def _chart(report: CostReport, chosen_day: str, height: int) -> Chart:
    days = [date.fromisoformat(report["since"]) + timedelta(offset) for offset in range(DAYS)]
    totals = {day.isoformat(): report["days"].get(day.isoformat(), 0) for day in days}
    labels = [dollars(max(totals.values())), *[""] * (height - 2), "$0"]
    axis = f"{days[0]:%b %d}", f"a bar to a day, {dollars(sum(totals.values()))} in all", "today"
    return Chart(partial(_bars, totals, chosen_day), labels, axis)


def _bars(totals: dict[str, float], chosen_day: str, room: int) -> list[Bar]:
    width, most = max(1, room // DAYS), max(totals.values()) or 1
    bars = []
    for day, total in totals.items():
        style = styles.WARNING if day == chosen_day else styles.CHANGING
        bar = Bar(total / most, style) if total else Bar(0, styles.DIM, "·")
        bars += [bar] * max(1, width - 1) + [Bar(0, mark=" ")] * (width > 1)
    return bars
