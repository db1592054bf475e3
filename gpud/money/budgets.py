"""Works out what is left of each budget, who may start, and how long each machine may run."""

from collections.abc import Iterator

from msgspec import Struct

from gpud.machines.model import Machine
from gpud.machines.rates import billing_per_hour
from gpud.machines.reconciler import Reconciler
from gpud.money.calendar import PERIODS, Period, end_of, first_day
from gpud.money.model import LedgerTables
from gpud.remote.messages import SetAllowance
from gpud.settings.policies import parse_limit
from gpud.util.wording import dollars, hourly
from pricing.offers import Offer

PERIODS_AHEAD = 40  # An allowance looks this many days or months ahead, for when gpud is off.


class BudgetStatus(Struct, frozen=True):
    """One budget, in its present period."""

    title: str  # An example is "the monthly budget of $200.00".
    fix: str
    period: Period
    began: str
    limit: float
    spent: float
    per_hour: float  # This is the rate at which the budget is being spent now.

    @property
    def is_spent(self) -> bool:
        return self.spent >= self.limit


class Budgets:
    def __init__(self, reconciler: Reconciler, tables: LedgerTables) -> None:
        self._services = reconciler.services
        self._tables = tables
        self._machines = reconciler.everything

    def shared(self) -> list[BudgetStatus]:
        budget = self._services.settings().budget
        return [
            self._status(f"the {_ADJECTIVES[period]}", f"budget.{period}", period, limit, None)
            for period in PERIODS
            if (limit := parse_limit(getattr(budget, period))) is not None
        ]

    def own(self, machine: Machine) -> list[BudgetStatus]:
        if (limit := machine.spec.policy.budget) is None:
            return []
        fix = f"it with `gpud set {machine.name} --budget`"
        return [self._status(f"{machine.name}'s monthly", fix, "month", limit, machine)]

    def objection(self, machine: Machine, offer: Offer) -> str | None:
        """Says why a budget forbids the machine to start on this offer, if one does."""
        for status in (*self.shared(), *self.own(machine)):
            if status.is_spent:
                return (
                    f"Nothing is left of {status.title} ({dollars(status.spent)} spent). "
                    f"Raise {status.fix}, or wait for the next {status.period}."
                )
        budget = self._services.settings().budget
        others = [each.machine for each in self._machines() if each.machine.id != machine.id]
        running = [other.name for other in others if other.may_be_billing]
        if (most := parse_limit(budget.machines)) is not None and len(running) >= most:
            busy = f", and {', '.join(running[:5])} is up" if running else ""
            return f"budget.machines allows {most:g} at once{busy}. Stop one, or raise it."
        per_hour = sum(map(billing_per_hour, others)) + offer.price_per_hour
        if (most := parse_limit(budget.hourly)) is not None and per_hour > most:
            return (
                f"Spending would reach {hourly(per_hour)}, above budget.hourly of {hourly(most)}. "
                "Stop a machine, or raise it."
            )
        return None

    def allowance(self, statuses: list[BudgetStatus]) -> SetAllowance:
        """Returns the time until a budget runs out, which is the same for all who share it."""
        ends = [end for status in statuses for end in self._runs_out(status)]
        return min(ends, key=lambda end: end.run_s or 0, default=SetAllowance(None))

    def _runs_out(self, status: BudgetStatus) -> Iterator[SetAllowance]:
        now, zone = self._services.clock(), self._services.settings().zone()
        began_at, left = now, max(status.limit - status.spent, 0)
        for _ in range(PERIODS_AHEAD if status.per_hour else 0):
            renews_at = end_of(status.period, began_at, zone)
            runs_out_at = began_at + left / status.per_hour * 3600
            if runs_out_at < renews_at:
                spent, running_out = f"{status.title} is spent", f"{status.title} is running out"
                yield SetAllowance(runs_out_at - now, spent, renews_at, running_out)
                return
            began_at, left = renews_at, status.limit

    def _status(
        self, whose: str, fix: str, period: Period, limit: float, machine: Machine | None
    ) -> BudgetStatus:
        now, zone = self._services.clock(), self._services.settings().zone()
        began = first_day(period, now, zone).isoformat()
        drawing = [machine] if machine else [each.machine for each in self._machines()]
        return BudgetStatus(
            title=f"{whose} budget of {dollars(limit)}",
            fix=fix,
            period=period,
            began=began,
            limit=limit,
            spent=self._tables.spent(began, machine.id if machine else None).total,
            per_hour=sum(map(billing_per_hour, drawing)),
        )


_ADJECTIVES = {"day": "daily", "month": "monthly"}
