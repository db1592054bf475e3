"""What the daemon does on a schedule. Deadlines live in each machine's record instead."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.interval import IntervalTrigger

from gpud.clouds.errors import CloudError
from gpud.errors import UsageError
from gpud.jobs.scheduler import JobScheduler
from gpud.machines.reconciler import Reconciler
from gpud.machines.steps.start import refresh_price
from gpud.money.enforcer import Enforcer
from gpud.offers.rpc.quotas import QuotaApi
from gpud.recovery.controller import Recovery
from gpud.runtime.settings_source import SettingsSource

HEARTBEAT_S = 5
PRICES_EVERY_S = 15 * 60
RUNNING_PRICE_AGE_S = 3600


class Every(IntervalTrigger):  # type: ignore[misc]
    """The usual interval lists each missed turn, and a clock set forward misses millions."""

    def __init__(self, **length: float) -> None:
        super().__init__(timezone=UTC, **length)

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + timedelta(seconds=self.interval_length)


def _keep_in_time(scheduler: AsyncIOScheduler) -> None:
    """APScheduler waits for a time of day, so a clock that is set back would suspend each chore."""
    if not scheduler.running:
        return
    for job in scheduler.get_jobs():
        if job.next_run_time > datetime.now(UTC) + job.trigger.interval:
            job.modify(next_run_time=datetime.now(UTC))
    asyncio.get_running_loop().call_later(HEARTBEAT_S, _keep_in_time, scheduler)


class Chores:
    def __init__(
        self,
        reconciler: Reconciler,
        settings: SettingsSource,
        enforcer: Enforcer,
        quotas: QuotaApi,
        job_scheduler: JobScheduler,
        recovery: Recovery,
    ) -> None:
        self._recovery = recovery
        self._job_scheduler = job_scheduler
        self._enforcer = enforcer
        self._quotas = quotas
        self._reconciler = reconciler
        self._services = reconciler.services
        self._settings = settings

    def schedule(self) -> AsyncIOScheduler:
        # After a sleep, each chore runs once, however late and however many turns it missed.
        defaults = {"coalesce": True, "misfire_grace_time": None}
        scheduler = AsyncIOScheduler(timezone=UTC, job_defaults=defaults)
        scheduler.add_job(self.heartbeat, Every(seconds=HEARTBEAT_S))
        scheduler.add_job(self.refresh_prices, Every(seconds=PRICES_EVERY_S))
        scheduler.add_job(self._quotas.follow_requests, Every(seconds=PRICES_EVERY_S))
        # Soon after the start too, as a laptop's daemon may never run for six hours on end.
        soon = datetime.now(UTC) + timedelta(minutes=10)
        scheduler.add_job(self.prune, Every(hours=6), next_run_time=soon)
        scheduler.start()
        _keep_in_time(scheduler)
        return scheduler

    async def heartbeat(self) -> None:
        self._reconciler.notice_sleep()
        self._services.store.db.flush()
        with contextlib.suppress(UsageError):
            self._settings.current()
        self._recovery.tend()
        self._enforcer.review_if_due()
        self._job_scheduler.review()
        self._job_scheduler.pay_owed_cancels()

    async def refresh_prices(self) -> None:
        services = self._services
        # Only clouds that are in use: opening one loads its SDK.
        for name in set(self._settings.last_good.clouds.enabled) & services.market.book.fees.keys():
            with contextlib.suppress(CloudError):
                await services.market.book.stock(await services.accounts.open(name), wait_s=0)
        for handle in self._reconciler.everything():
            if handle.link:
                await refresh_price(handle, since=services.clock() - RUNNING_PRICE_AGE_S)

    async def prune(self) -> None:
        self._services.store.prune_events()
        self._services.market.book.cache.prune(self._services.clock())
        self._enforcer.ledger.prune()
