"""Computers that share the lab's cloud and clock, each with a home and a daemon of its own."""

import shlex
import shutil
from functools import partial

import msgspec

from gpud.clouds import adopted_boot
from gpud.clouds.boot import POWER_OFF_COMMAND
from gpud.daemon.app import Daemon
from gpud.daemon.server import Request
from gpud.home import Home
from gpud.remote.command import LockedOut
from gpud.remote.keys import KEY_ADDED
from gpud.remote.link import LinkError
from tests.simulation.lab import MINUTE, SETTINGS
from tests.simulation.link import FakeLink
from tests.simulation.timers import FakeTimers


def opens(cloud, vm, key):
    return key in vm.keys or (key == vm.guest and cloud.clock() < vm.guest_until)


class KeyedLink(FakeLink):
    """It needs a key that the VM takes, and can read the guard's copy of the policy."""

    def __init__(self, key, cloud, target, on_event):
        super().__init__(cloud, target, on_event)
        self._key, self._is_in = key, False

    async def run(self, command):
        if self._vm() and "authorized_keys" in command:
            self._vm().keys.add(shlex.split(command)[-1])
            return KEY_ADDED
        if self._vm() and "policy-" in command:
            return msgspec.json.encode(self._vm().policy).decode()
        if self._vm() and command == POWER_OFF_COMMAND:
            return self._cloud._change(self._vm(), "stopping", "guest")
        return await super().run(command)

    def _news(self):
        vm = self._vm()
        self._is_in = vm is not None and (self._is_in or opens(self._cloud, vm, self._key))
        if vm and not self._is_in:
            return LinkError("unreachable", "it does not take the key", is_locked_out=True)
        return super()._news()


class Computer:
    """Its requests are admitted as the socket's are."""

    def __init__(self, lab, folder, settings=SETTINGS):
        self.lab, self.cloud, self.home = lab, lab.cloud, Home(folder)
        self.home.create()
        self.home.config.write_text(settings)
        self.daemon = None
        self.start()

    def start(self):
        cloud = self.cloud

        class OnFakeCloud(Daemon):
            def open_cloud(self, name, login):
                return super().open_cloud(name, login) if name == "ssh" else cloud

        async def start():
            wall = self.lab.loop.wall
            self.daemon = daemon = OnFakeCloud(self.home, wall, timers=FakeTimers(wall))
            daemon.services.store.db.execute("PRAGMA synchronous=OFF")
            daemon.services.open_link = partial(KeyedLink, daemon.services.public_key, cloud)
            daemon.adopter.run_there = self._run_there
            daemon.start()
            self._server = daemon.server()

        self.lab.run(start())

    def shut_down(self):
        if self.daemon:
            self.lab.run(self.daemon.close())
            self.daemon = None

    def lose(self, *names):
        self.lab.wait(5)
        self.shut_down()
        for name in names or ["state.db"]:
            path = self.home.folder / name
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.start()

    def __call__(self, method, **params):
        return self.lab.run(self._server.call(Request("0", method, params)))

    def view(self, name="lab"):
        return self("machine", name=name)

    def names(self):
        return [each["name"] for each in self("status")]

    def record(self, name="lab"):
        return self.daemon.reconciler.named(name).machine

    def messages(self, kind=None):
        return [e["message"] for e in self("events", limit=1000) if kind in (None, e["kind"])]

    def wait_for(self, state, name="lab", within_s=120 * MINUTE):
        self.lab.wait_until(lambda: self.view(name)["state"] == state, within_s, every_s=5)
        return self.view(name)

    def ask_up(self, name="lab", **options):
        if not self.daemon.reconciler.get(name):
            options.setdefault("filters", {"gpu": "L4"})
        price = self("plan", name=name, options=options)["offer"]["price_per_hour"]
        self("up", name=name, options=options, price=price)

    def up(self, name="lab", **options):
        self.ask_up(name, **options)
        return self.wait_for("running", name)

    def stop(self, name="lab"):
        self("stop", name=name)
        return self.wait_for("stopped", name)

    def adopt(self, target, **options):
        plan = self("plan_adoption", options={"target": target, **options})
        self("begin_adoption", options=plan["options"])
        return self("finish_adoption", name=plan["options"]["name"], host_keys=[])

    async def _run_there(self, target, command, script):
        vm = next(vm for vm in self.cloud.live if vm.address == target.address)
        key = self.daemon.services.public_key
        if not opens(self.cloud, vm, key):
            raise LockedOut("It does not take gpud's key.")
        if "grep -vx" in command:
            vm.keys.discard(key)
        elif "authorized_keys" in command:
            vm.keys.add(key)
        elif script.endswith(adopted_boot.RELEASE):
            vm.has_guard, vm.policy = False, vm.spec.policy
        vm.scripts = [*getattr(vm, "scripts", ()), script]
        return "1"
