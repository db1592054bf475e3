"""Wires the daemon's parts together."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from functools import partial

from gpud.clouds.interface import Cloud
from gpud.clouds.registry import open_cloud
from gpud.daemon.chores import Chores
from gpud.daemon.notifier import Notifier
from gpud.daemon.review import Review
from gpud.daemon.rpc import DaemonApi
from gpud.daemon.server import Server
from gpud.errors import UsageError
from gpud.home import Home
from gpud.images.controller import Images
from gpud.images.model import ImageTable
from gpud.images.rpc import ImagesApi
from gpud.jobs.active_job import JobServices
from gpud.jobs.model import JobTables, Node
from gpud.jobs.rpc.jobs import JobsApi
from gpud.jobs.rpc.pools import PoolsApi
from gpud.jobs.scheduler import JobScheduler
from gpud.jobs.transfers import Transfers
from gpud.local.ssh_files import SshFiles
from gpud.machines.listings import Listings
from gpud.machines.reconciler import Reconciler
from gpud.machines.rpc.doctor import DoctorApi
from gpud.machines.rpc.launch import LaunchApi
from gpud.machines.rpc.machines import MachinesApi
from gpud.machines.rpc.moves import MovesApi
from gpud.machines.rpc.ssh import SshApi
from gpud.machines.services import Services
from gpud.machines.sync_process import run_sync
from gpud.money.budgets import Budgets
from gpud.money.enforcer import BudgetEnforcer
from gpud.money.history import History
from gpud.money.rpc import CostApi
from gpud.offers.market import Market
from gpud.offers.model import PriceCache
from gpud.offers.price_book import PriceBook
from gpud.offers.rpc.offers import OffersApi
from gpud.offers.rpc.quotas import QuotaApi
from gpud.policy.rpc import PolicyApi
from gpud.recovery.adoption import Adopter
from gpud.recovery.controller import Recovery
from gpud.recovery.rpc.adoption import AdoptionApi
from gpud.recovery.rpc.recovery import RecoveryApi
from gpud.remote.challenge import challenge
from gpud.remote.command import run_on
from gpud.remote.keys import load_login_key
from gpud.remote.link import GuardLink
from gpud.runtime.accounts import Accounts
from gpud.runtime.clock import Clock
from gpud.runtime.leader import Leadership
from gpud.runtime.methods import Call
from gpud.runtime.record_loop import Tasks
from gpud.runtime.settings_source import SettingsSource
from gpud.runtime.timers import Timers
from gpud.store.damage import open_state
from gpud.store.database import Store
from gpud.store.identity import Identity
from gpud.store.reserve import Reserve
from gpud.sync.model import Options, Report

HANDSHAKES_AT_ONCE = 8
HEARTBEAT_S = 5


class Daemon:
    def __init__(
        self,
        home: Home,
        wall: Callable[[], float] = time.time,
        uptime: Callable[[], float] | None = None,
        timers: Timers | None = None,
    ) -> None:
        self.home = home
        self.is_done = asyncio.Event()
        identity = Identity(home)
        self.reserve = Reserve(home.reserve)
        store = Store(open_state(home.database, self.reserve.release))
        is_new = store.is_new
        clock = Clock(wall, uptime or asyncio.get_running_loop().time, store)
        self.settings = SettingsSource(home.config, store, identity)
        accounts = Accounts(self.open_cloud, store, Leadership(identity, clock))
        prices = PriceBook(accounts, PriceCache(store.db), lambda: self.settings.last_good, clock)
        key, tasks = load_login_key(home.login_key), Tasks()
        self.services = Services(
            home=home,
            config=self.settings,
            clock=clock,
            store=store,
            accounts=accounts,
            listings=Listings(accounts, clock),
            market=Market(prices, clock),
            images=Images(accounts, ImageTable(store.db), clock, tasks),
            public_key=key.export_public_key().decode().strip(),
            open_link=partial(GuardLink, key=key, handshakes=asyncio.Semaphore(HANDSHAKES_AT_ONCE)),
            challenge=partial(challenge, key=key),
            # These three ask parts that can only be made once the services exist.
            budget_objection=lambda machine, offer: self.budgets.objection(machine, offer),
            unfinished_search=lambda cloud: self.recovery.finder.why_incomplete(cloud),
            awaits_listings=lambda: self.recovery.finder.awaits_listings(),
            timers=timers or Timers(),
            tasks=tasks,
        )
        self.reconciler = Reconciler(self.services)
        self.history = History(self.reconciler)
        self.budgets: Budgets = Budgets(self.reconciler, self.history.ledger.tables)
        self._enforcer = BudgetEnforcer(self.services, self.budgets)
        self._review = Review(self.reconciler, self.history, self._enforcer)
        self.adopter = Adopter(self.reconciler, partial(run_on, key=key))
        self.recovery: Recovery = Recovery(identity, self.reconciler, self.adopter, is_new)
        self.recoveries = RecoveryApi(self.services, self.recovery)
        self.adoptions = AdoptionApi(self.reconciler, self.adopter)
        self._own_api = DaemonApi(self.services, self.is_done)
        self.offers = OffersApi(self.services)
        self.quotas = QuotaApi(self.reconciler)
        self.doctor = DoctorApi(self.reconciler)
        self.policies = PolicyApi(self.reconciler)
        self.costs = CostApi(self.reconciler, self.history, self.budgets)
        tables, transfers = JobTables(store), Transfers(self.run_sync)
        job_services = JobServices(self.reconciler, tables, transfers, self._spent_on)
        self.job_scheduler = JobScheduler(job_services)
        self.chores = Chores(self.reconciler, self.history.ledger, self.quotas)
        self.machines = MachinesApi(self.reconciler, key)
        self.launches = LaunchApi(self.reconciler)
        self.ssh = SshApi(self.reconciler)
        self._ssh_files = SshFiles(home, self.reconciler)
        self.moves = MovesApi(self.reconciler)
        self.images = ImagesApi(self.reconciler)
        self.jobs = JobsApi(self.job_scheduler)
        self.pools = PoolsApi(self.job_scheduler)

        self._subscribe()

    def _subscribe(self) -> None:
        services, review, ledger = self.services, self._review, self.history.ledger
        notifier = Notifier(services.settings)
        services.changed.subscribe(notifier.tell, self.job_scheduler.note_machine)
        services.committed.subscribe(
            self.history.note_commit,
            review.run_soon,
            self._ssh_files.note_change,
            self.recovery.note_machine,
        )
        services.images.changed.subscribe(
            review.run_soon,
            lambda image, _: ledger.update_images([image]),
            lambda _, event: services.announce(event) if event else None,
            self.recovery.note_image,
        )
        # The ledger is corrected first, because the reconciler's commits count spending.
        services.clock.corrected.subscribe(
            ledger.correct,
            services.market.refusals.note_correction,
            self._enforcer.note_correction,
            review.policies.note_correction,
            self.reconciler.note_correction,
            review.run_soon,
        )
        services.accessed.subscribe(self.job_scheduler.note_access)
        services.stop_asked.subscribe(self.job_scheduler.note_stop)
        services.accounts.logged_out.subscribe(self.reconciler.announce_logout)
        services.accounts.leadership.changed.subscribe(self.recovery.note_leadership)
        self.settings.clouds_changed.subscribe(services.accounts.reopen)
        self.settings.changed.subscribe(review.run_soon)

    def start(self) -> None:
        self.reconciler.start()
        self.services.images.start()
        self.job_scheduler.start()
        self.services.timers.every("heartbeat", HEARTBEAT_S, self._heartbeat)
        self._ssh_files.note_change()
        self.recovery.start()

    async def close(self) -> None:
        self.services.timers.close()
        await asyncio.sleep(0)  # APScheduler shuts down on the loop's next turn.
        await self.services.tasks.cancel()
        self.services.store.db.close()

    def open_cloud(self, name: str, login: Mapping[str, str]) -> Cloud:
        return open_cloud(name, self.settings.last_good.clouds, self.home, login)

    async def run_sync(
        self, login: Mapping[str, str] | None, source: str, destination: str, options: Options
    ) -> Report:
        login = self.services.accounts.login_for_syncs(login)
        return await run_sync(login, source, destination, options)

    def server(self) -> Server:
        parts = (
            *(self.machines, self.launches, self.moves, self.images, self.policies, self.ssh),
            *(self.offers, self.quotas, self.doctor, self.costs),
            *(self.jobs, self.pools, self.recoveries, self.adoptions, self._own_api),
        )
        return Server(parts, self._before_each)

    def _heartbeat(self) -> None:
        self.reconciler.notice_sleep()
        self.services.store.db.flush()
        with contextlib.suppress(UsageError):
            self.settings.current()
        self.recovery.tick()
        self.job_scheduler.send_pending_cancels()

    def _spent_on(self, nodes: list[Node]) -> float:
        return sum(self.history.ledger.tables.spent("", node.id).total for node in nodes)

    async def _before_each(self, call: Call) -> None:
        self.reconciler.notice_sleep()
        if call.rules.essential:
            self.reserve.leave_room()
        self.services.accounts.add_login(call.login)
        if not call.rules.essential:
            self.settings.current()  # This raises if the settings have a mistake.
        await self.recovery.admit(call)
