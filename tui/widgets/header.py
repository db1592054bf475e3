"""The two top lines: the state of the daemon and the clouds, and the spending."""

from collections.abc import Iterator

from textual.content import Content

from gpud.api import Overview
from gpud.util.durations import format_duration
from gpud.util.wording import dollars, hourly
from tui import styles
from tui.fleet import Fleet
from tui.table_model import Cell
from tui.widgets.bars import spread
from tui.widgets.lines import Pane

STALE_AFTER_S = 20  # Guards report every few seconds, so a longer silence is suspect.
NEAR_BUDGET = 0.8


class Header(Pane, can_focus=False):
    def __init__(self, fleet: Fleet) -> None:
        super().__init__()
        self.overview: Overview | None = None
        self._fleet = fleet

    def lines(self, width: int) -> list[Content]:
        status = [("gpud", "bold"), self._connection(), *self._clouds()]
        return [spread(status, list(self._counts()), width), spread([*self._money()], [], width)]

    def _connection(self) -> Cell:
        fleet = self._fleet
        silence_s = fleet.clock() - fleet.updated_at
        age = format_duration(silence_s)
        if fleet.outage is not None:
            return f"✗ disconnected for {age}", f"bold {styles.BAD}"
        if not fleet.is_live:
            return f"○ connecting, {age}", styles.CHANGING
        if silence_s > STALE_AFTER_S and any(m.view["guarded"] for m in fleet.machines.values()):
            return f"○ no news for {age}", f"bold {styles.WARNING}"
        return "● connected", styles.GOOD

    def _clouds(self) -> Iterator[Cell]:
        clouds = self.overview["clouds"] if self.overview and self._fleet.is_live else []
        for cloud in clouds:
            if cloud["account"] is None:
                yield f"✗ {cloud['name']}", f"bold {styles.BAD}"
            elif cloud["problem"]:
                yield f"! {cloud['name']}", styles.WARNING
            else:
                yield f"✓ {cloud['name']}", styles.GOOD
        if ages := [age for cloud in clouds if (age := cloud["prices_age_s"]) is not None]:
            minutes = max(ages) // 60
            yield f"prices {format_duration(minutes * 60) if minutes else '<1m'} old", styles.DIM

    def _counts(self) -> Iterator[Cell]:
        views = [machine.view for machine in self._fleet.machines.values() if self._fleet.is_live]
        if alerts := sum(bool(view["alert"]) for view in views):
            yield f"! {alerts} alert{'s' * (alerts > 1)}", f"bold {styles.BAD}"
        if views:
            running = sum(view["state"] == "running" for view in views)
            yield f"{running} running", styles.PLAIN

    def _money(self) -> Iterator[Cell]:
        fleet, overview = self._fleet, self.overview
        if fleet.connections:
            verb = "Spending" if fleet.is_live else "Was spending"
            yield f"{verb} {hourly(fleet.spend_per_hour)}", "bold"
        if overview:
            yield _against_budget("Today", overview["today"], "day", overview)
            yield _against_budget("Month", overview["month"], "month", overview)
            yield f"Saved {dollars(overview['saved'])}", styles.GOOD


def _against_budget(title: str, spent: float, period: str, overview: Overview) -> Cell:
    text = f"{title} {dollars(spent)}"
    limit = next((each["limit"] for each in overview["budgets"] if each["period"] == period), None)
    if limit is None:
        return text, styles.PLAIN
    text += f" of {dollars(limit).removesuffix('.00')}"
    if spent < NEAR_BUDGET * limit:
        return text, styles.PLAIN
    return f"! {text}", f"bold {styles.WARNING if spent < limit else styles.BAD}"
