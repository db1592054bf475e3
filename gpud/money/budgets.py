"""Budgets: what is left of each, who may start, and how long each running machine may go on."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from gpud.machines.handle import Tracked, World
from gpud.machines.model import Machine
from gpud.machines.rates import billing_per_hour
from gpud.money.calendar import Period, end_of, first_day
from gpud.money.model import LedgerTables
from gpud.remote.messages import SetAllowance
from gpud.settings.policies import parse_limit
from gpud.util.wording import dollars, hourly
from pricing.offers import Offer

PERIODS_AHEAD = 40  # a machine that works for weeks with this computer off meets each day's budget


class Standing(Struct, frozen=True):
    """One budget, in its present period."""

    title: str  # such as "the monthly budget of $200.00"
    fix: str
    period: Period
    began: str
    limit: float
    spent: float
    per_hour: float  # what is drawing on it now

    @property
    def is_spent(self) -> bool:
        return self.spent >= self.limit


class Budgets:
    def __init__(
        self,
        world: World,
        tables: LedgerTables,
        machines: Callable[[], list[Tracked]],
    ) -> None:
        self._world = world
        self._tables = tables
        self._machines = machines

    def shared(self) -> list[Standing]:
        budget = self._world.settings().budget
        limits: dict[Period, float | None] = {
            "day": parse_limit(budget.day),
            "month": parse_limit(budget.month),
        }
        return [
            self._standing(f"the {_ADJECTIVES[period]}", f"budget.{period}", period, limit, None)
            for period, limit in limits.items()
            if limit is not None
        ]

    def own(self, machine: Machine) -> list[Standing]:
        if (limit := machine.policy.budget) is None:
            return []
        fix = f"it with `gpud set {machine.name} --budget`"
        return [self._standing(f"{machine.name}'s monthly", fix, "month", limit, machine)]

    def objection(self, machine: Machine, offer: Offer) -> str | None:
        """Why the machine may not start on this offer."""
        for standing in (*self.shared(), *self.own(machine)):
            if standing.is_spent:
                return (
                    f"Nothing is left of {standing.title} ({dollars(standing.spent)} spent). "
                    f"Raise {standing.fix}, or wait for the next {standing.period}."
                )
        budget = self._world.settings().budget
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

    def allowance(self, standings: list[Standing]) -> SetAllowance:
        """Each machine draws at its own price, so a fair share is the same time for all."""
        ends = [end for standing in standings for end in self._runs_out(standing)]
        return min(ends, key=lambda end: end.run_s or 0, default=SetAllowance(None))

    def _runs_out(self, standing: Standing) -> Iterator[SetAllowance]:
        now, zone = self._world.clock(), self._world.settings().zone()
        began_at, left = now, max(standing.limit - standing.spent, 0)
        for _ in range(PERIODS_AHEAD if standing.per_hour else 0):
            renews_at = end_of(standing.period, began_at, zone)
            runs_out_at = began_at + left / standing.per_hour * 3600
            if runs_out_at < renews_at:
                spent, running_out = (
                    f"{standing.title} is spent",
                    f"{standing.title} is running out",
                )
                yield SetAllowance(runs_out_at - now, spent, renews_at, running_out)
                return
            began_at, left = renews_at, standing.limit

    def _standing(
        self, whose: str, fix: str, period: Period, limit: float, machine: Machine | None
    ) -> Standing:
        began = first_day(period, self._world.clock(), self._world.settings().zone()).isoformat()
        drawing = [machine] if machine else [each.machine for each in self._machines()]
        return Standing(
            title=f"{whose} budget of {dollars(limit)}",
            fix=fix,
            period=period,
            began=began,
            limit=limit,
            spent=self._tables.spent(began, machine.id if machine else None).total,
            per_hour=sum(map(billing_per_hour, drawing)),
        )


_ADJECTIVES = {"day": "daily", "month": "monthly"}
