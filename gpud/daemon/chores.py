"""The daemon's slow housekeeping: fresh prices, open quota requests and old rows."""

import contextlib

from gpud.clouds.errors import CloudError
from gpud.machines.reconciler import Reconciler
from gpud.machines.steps.start import refresh_price
from gpud.money.ledger import Ledger
from gpud.offers.rpc.quotas import QuotaApi

PRICES_EVERY_S = 15 * 60
RUNNING_PRICE_AGE_S = 3600


class Chores:
    def __init__(self, reconciler: Reconciler, ledger: Ledger, quotas: QuotaApi) -> None:
        self._reconciler, self._ledger, self._quotas = reconciler, ledger, quotas
        self._services = reconciler.services

    def schedule(self) -> None:
        timers = self._services.timers
        timers.every("prices", PRICES_EVERY_S, self.refresh_prices)
        timers.every("quota requests", PRICES_EVERY_S, self._quotas.follow_requests)
        # The first run is early, as a laptop's daemon may never run for six hours on end.
        timers.every("pruning", 6 * 3600, self.prune, first_s=600)

    async def refresh_prices(self) -> None:
        services = self._services
        # Only clouds that are in use are asked, because opening one loads its SDK.
        for name in set(services.settings().clouds.enabled) & services.market.book.fees.keys():
            with contextlib.suppress(CloudError):
                await services.market.book.load(await services.accounts.open(name), wait_s=0)
        for handle in self._reconciler.everything():
            if handle.link:
                await refresh_price(handle, since=services.clock() - RUNNING_PRICE_AGE_S)

    async def prune(self) -> None:
        self._services.store.prune_events()
        self._services.market.book.cache.prune(self._services.clock())
        self._ledger.prune()
