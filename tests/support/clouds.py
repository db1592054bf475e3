"""Gives end-to-end tests and benchmarks one interface to the sandbox and the emulated clouds."""

import time
from contextlib import ExitStack, contextmanager

from gpud.clouds.sandbox import controls
from tests.support.homes import throwaway_gpud
from tests.support.needs import program

CLOUDS = ("aws", "azure", "gcp", "sandbox")
NOTICE_S = 4


class Sandbox:
    name, gpu, regions = "sandbox", "L4", ("sim-east", "sim-west")
    settings_toml, login = "", {}

    def __init__(self, stack, guest_kind):
        self.gpud = None

    def fill(self, place):
        controls.set_capacity(self.gpud.sandbox, place, available=False)

    def preempt(self):
        (vm,) = controls.list_vms(self.gpud.sandbox)
        controls.preempt(self.gpud.sandbox, vm.machine)

    def running(self):
        return [vm.state == "running" for vm in controls.list_vms(self.gpud.sandbox)]

    def leftovers(self):
        return [*self.gpud.sandbox.rglob("notes.txt"), *self.running()]


class _Emulated:
    def __init__(self, stack, guest_kind):
        self.gpud = None
        self.emulator = stack.enter_context(self._emulator())
        self.emulator.run_vms(guest_kind)
        self.settings_toml, self.login = self.emulator.settings_toml, self.emulator.login

    def fill(self, place):
        self.emulator.conditions.full.add(place)

    def running(self):
        return [each.state != "stopped" for each in self.emulator.instances()]

    def leftovers(self):
        return self.emulator.leftovers()


class Aws(_Emulated):
    name, gpu, regions = "aws", "L4", ("us-east-2", "eu-north-1")

    def _emulator(self):
        from tests.emulators.aws.emulator import AwsEmulator

        return AwsEmulator()

    def preempt(self):
        self.emulator.delays.notice = NOTICE_S
        self.emulator.interrupt(self.emulator.instances()[0].id)


class Azure(_Emulated):
    name, gpu, regions = "azure", "T4", ("eastus", "northeurope")

    def _emulator(self):
        from tests.emulators.azure.emulator import AzureEmulator

        return AzureEmulator()

    def preempt(self):
        self.emulator.interrupt(self.emulator.instances()[0].id, notice_s=NOTICE_S)


class Gcp(_Emulated):
    name, gpu, regions = "gcp", "L4", ("us-central1", "europe-west4")

    def _emulator(self):
        from tests.emulators.gcp.emulator import GcpEmulator

        return GcpEmulator()

    def preempt(self):
        instance = self.emulator.instances()[0]
        instance.is_preempted = True
        time.sleep(NOTICE_S)
        self.emulator.interrupt(instance.id)


@contextmanager
def gpud_on(folder, *names, more=None, settings="", guest_kind=None):
    """Yields the named clouds. Each has `gpud`, the real command configured for all of them.

    `more` maps a cloud to lines of settings that replace its two usual regions. `guest_kind`
    replaces the kind of VM that the emulators run.
    """
    program("ssh")
    with ExitStack() as stack:
        kinds = {kind.name: kind for kind in (Aws, Azure, Gcp, Sandbox)}
        clouds = [kinds[name](stack, guest_kind) for name in names]
        text, login = f'owner = "tester"\nnotify.desktop = false\n{settings}\n', {}
        for cloud in clouds:
            own = (more or {}).get(cloud.name, f"regions = {list(cloud.regions)}")
            text += f"[clouds.{cloud.name}]\n{cloud.settings_toml}\n{own}\n"
            login |= cloud.login
        gpud = stack.enter_context(throwaway_gpud(folder / "home", text, login))
        for cloud in clouds:
            cloud.gpud = gpud
        yield clouds
