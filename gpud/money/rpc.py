"""The methods that report what has been spent."""

import asyncio
from datetime import timedelta

from msgspec import structs

from gpud import api
from gpud.clouds.errors import CloudError
from gpud.errors import UsageError
from gpud.machines.reconciler import Reconciler
from gpud.machines.rpc.machines import catch_up
from gpud.money.budgets import Budgets
from gpud.money.calendar import PERIODS, day_of, first_day
from gpud.money.history import History
from gpud.money.model import Amounts, Grouping
from gpud.runtime.methods import Login, SocketMethod, always

LOGIN_WAIT_S = 5
RECORD_WAIT_S = 2
LONGEST_REPORT_DAYS = 36_500
LARGEST_FEE = 1_000_000

_GROUPINGS: dict[api.CostGrouping, Grouping] = {"machine": "name", "day": "day", "cloud": "cloud"}


class CostApi:
    def __init__(self, reconciler: Reconciler, history: History, budgets: Budgets) -> None:
        self._reconciler = reconciler
        self._history, self._limits = history, budgets
        self._services = reconciler.services

    @SocketMethod(read_only=always)
    async def cost(
        self, by: api.CostGrouping = "machine", days: int | None = None, name: str | None = None
    ) -> api.CostReport:
        machines, tables = self._reconciler.everything(), self._history.ledger.tables
        await catch_up(machines)
        await self._history.bring_up_to_date(machines, RECORD_WAIT_S)
        now, zone = self._services.clock(), self._services.settings().zone()
        since = first_day("month", now, zone)
        if days:
            since = day_of(now, zone) - timedelta(min(max(days, 1), LONGEST_REPORT_DAYS) - 1)
        rows = tables.totals(_GROUPINGS[by], since.isoformat(), name)
        if name and not rows:
            self._reconciler.named(name)
        total = Amounts(*map(sum, zip(*(structs.astuple(row) for _, row in rows), strict=True)))
        by_day = tables.totals("day", since.isoformat(), name)
        return {
            "since": since.isoformat(),
            "rows": [_row(key, amounts) for key, amounts in rows],
            "total": _row("total", total),
            "days": {day: round(amounts.total, 6) for day, amounts in by_day},
            "budgets": self._budgets(),
        }

    @SocketMethod()
    async def count_transfer(self, name: str, dollars: float) -> None:
        if not 0 <= dollars <= LARGEST_FEE:
            raise UsageError(f"A transfer's fee is from $0 to ${LARGEST_FEE:,}.")
        self._history.ledger.count_transfer(self._reconciler.named(name).machine, dollars)
        self._services.review_within(0)

    @SocketMethod(read_only=always, awaits_recovery="never")
    async def overview(self, login: Login) -> api.Overview:
        now, settings = self._services.clock(), self._services.settings()
        first_days = (first_day(each, now, settings.zone()).isoformat() for each in PERIODS)
        today, month = map(self._history.ledger.tables.spent, first_days)
        clouds = (self._cloud(name, login) for name in settings.clouds.enabled)
        return {
            "clouds": await asyncio.gather(*clouds),
            "today": round(today.total, 6),
            "month": round(month.total, 6),
            "saved": round(month.on_demand - month.compute, 6),
            "budgets": self._budgets(),
        }

    @SocketMethod(read_only=always)
    async def history(self, name: str, since: float = 0) -> list[api.MinuteView]:
        handle = self._reconciler.named(name)
        await self._history.bring_up_to_date([handle], RECORD_WAIT_S)
        minutes = self._history.ledger.tables.minutes(handle.machine.id, since)
        return [api.MinuteView(**structs.asdict(minute)) for minute in minutes]  # type: ignore[typeddict-item]

    def _budgets(self) -> list[api.BudgetView]:
        return [
            {"title": x.title, "period": x.period, "limit": x.limit, "spent": round(x.spent, 6)}
            for x in self._limits.shared()
        ]

    async def _cloud(self, name: str, login: Login) -> api.CloudView:
        accounts, book, account = self._services.accounts, self._services.market.book, None
        try:
            async with asyncio.timeout(LOGIN_WAIT_S):
                account = await accounts.identify(name, login)
                await book.load(await accounts.of(name, account), wait_s=0)
            problem = accounts.login_error(name, account) or book.problem(name)
        except CloudError as error:
            problem = str(error)
        except TimeoutError:
            problem = f"{name} has not answered yet."
        fetched_at = min((each.fetched_at for each in book.regions(name).values()), default=None)
        return {
            "name": name,
            "account": None if account and accounts.login_error(name, account) else account,
            "problem": problem,
            "prices_age_s": fetched_at and round(self._services.clock() - fetched_at),
        }


def _row(key: str, amounts: Amounts) -> api.CostRow:
    return {
        "key": key,
        "hours": round(amounts.running_s / 3600, 6),
        "compute": round(amounts.compute, 6),
        "disk": round(amounts.disk, 6),
        "ip": round(amounts.ip, 6),
        "images": round(amounts.images, 6),
        "transfer": round(amounts.transfer, 6),
        "total": round(amounts.total, 6),
        "idle": round(min(amounts.idle, amounts.compute), 6),
        "saved": round(amounts.on_demand - amounts.compute, 6),
    }
