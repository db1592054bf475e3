"""The real daemon and store on a fake cloud and a fake clock. Hours pass in moments."""

import asyncio
from functools import partial

from gpud.daemon.app import HEARTBEAT_S, Daemon
from gpud.home import Home
from gpud.machines.views import image_view, machine_view
from tests.simulation.cloud import FakeCloud
from tests.simulation.link import FakeLink
from tests.simulation.loop import VirtualLoop
from tests.simulation.runner import FakeRunner
from tests.simulation.timers import FakeTimers

MINUTE = 60
HOUR = 3600
DAY = 86400
SETTINGS = 'owner = "ada"\ntimezone = "UTC"\nnotify.desktop = false\n[clouds.sandbox]\n'


class Lab:
    def __init__(self, folder):
        self.loop = VirtualLoop()
        self.cloud = FakeCloud(self.loop.wall)
        self.runner = self.cloud.runner = FakeRunner(self.cloud, self.loop)
        self.home = Home(folder)
        self.home.create()
        self.home.config.write_text(SETTINGS)
        self.project = self.home.folder / "project"
        self.project.mkdir(exist_ok=True)
        self.daemon = None
        self.clock_error_s = 0  # of this computer's clock; the cloud's and the VMs' stay right
        self.booted_at = self.loop.wall()  # when this computer's uptime began
        self.start_daemon()

    def configure(self, tables):
        self.home.config.write_text(SETTINGS + tables)
        self.wait(HEARTBEAT_S + 1)

    def start_daemon(self):
        cloud = self.cloud

        class OnFakeCloud(Daemon):
            def open_cloud(self, name, login):
                return super().open_cloud(name, login) if name == "ssh" else cloud

            async def run_sync(self, login, source, destination, options):
                cloud.runner.logins[source] = self.services.accounts.login_for_syncs(login)
                return await cloud.runner.sync(source, destination, options)

        def wall():
            return self.loop.wall() + self.clock_error_s

        async def start():
            self.daemon = OnFakeCloud(
                self.home,
                wall,
                lambda: self.loop.wall() - self.booted_at,
                FakeTimers(wall),
            )
            self.daemon.services.store.db.execute("PRAGMA synchronous=OFF")
            self.daemon.services.open_link = partial(FakeLink, cloud)
            self.daemon.start()

        self.run(start())

    def kill_daemon(self):
        """Like kill -9: nothing more is written, wherever each step has got to."""
        self.daemon.services.timers.close()
        self.daemon.services.store.db.close()
        self.daemon = None
        tasks = asyncio.all_tasks(self.loop)
        for task in tasks:
            task.cancel()
        self.run(asyncio.wait(tasks) if tasks else asyncio.sleep(0))

    def restart_daemon(self, after_s=0):
        self.kill_daemon()
        self.wait(after_s)
        self.start_daemon()

    def fill_disk(self, is_full=True):
        """Every write to the database fails, until the daemon's next start at the latest."""
        self.daemon.services.store.db.execute(f"PRAGMA query_only={is_full}")

    def close(self):
        if self.daemon:
            self.kill_daemon()
        self.loop.close()

    def run(self, coroutine):
        return self.loop.run_until_complete(coroutine)

    def wait(self, seconds):
        self.run(asyncio.sleep(seconds))

    def wait_until(self, check, within_s=20 * MINUTE, every_s=0.5):
        deadline = self.loop.time() + within_s
        while not check():
            assert self.loop.time() < deadline, self.daemon and self.messages()
            self.wait(every_s)

    def wait_for(self, state, name="lab", within_s=20 * MINUTE):
        self.wait_until(lambda: self.state(name) == state, within_s)
        return self.view(name)

    def ask_up(self, name="lab", **options):
        launches = self.daemon.launches
        plan = self.run(launches.plan({}, name, options))
        self.run(launches.up({}, name, options, plan["offer"]["price_per_hour"]))
        return plan

    def up(self, name="lab", **options):
        """Like `gpud up`: the machine as it is when the command returns."""
        self.ask_up(name, **options)
        self.wait_until(
            lambda: self.state(name) not in ("launching", "waiting", "moving"), 3 * HOUR
        )
        return self.view(name)

    def submit(self, seconds=600, status=None, **options):
        """Like `gpud run --detach`."""
        command = ["work", str(seconds), *[str(status)] * bool(status)]
        options = {"command": command, "folder": str(self.project), **options}
        plan = self.run(self.daemon.jobs.plan_job({}, options))
        return self.run(self.daemon.jobs.submit({}, options, plan["price"]))["id"]

    def job(self, id=1):
        return self.run(self.daemon.jobs.job(id))

    def settled(self, id=1, within_s=6 * HOUR):
        self.wait_until(lambda: self.job(id)["is_settled"], within_s, every_s=5)
        return self.job(id)

    def create_pool(self, name="sweep", **options):
        plan = self.run(self.daemon.pools.plan_pool({}, name, options))
        return self.run(self.daemon.pools.create_pool({}, name, options, plan["price"]))

    def offers(self, **filters):
        return self.run(self.daemon.offers.offers({}, filters))

    def ask(self, method, name="lab"):
        return self.run(getattr(self.daemon.machines, method)(name))

    def view(self, name="lab"):
        handle = self.daemon.reconciler.get(name)
        return handle and machine_view(handle)

    def views(self):
        return list(map(machine_view, self.daemon.reconciler.everything()))

    def images(self):
        return list(map(image_view, self.daemon.services.images.everything()))

    def state(self, name="lab"):
        return (self.view(name) or {"state": "removed"})["state"]

    def messages(self, kind=None):
        events = self.daemon.services.store.events(None, 1000)
        return [each["message"] for each in events if kind in (None, each["kind"])]
