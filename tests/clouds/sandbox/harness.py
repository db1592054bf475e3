"""The sandbox for the contract suite. tests/clouds/harnesses.py says what each member is for."""

from contextlib import contextmanager

from gpud.clouds.sandbox import controls
from gpud.clouds.sandbox.cloud import SandboxCloud
from gpud.clouds.sandbox.settings import SandboxSettings
from gpud.clouds.sandbox.state import State


class Harness:
    region = "sim-east"
    other_region = "sim-west"
    gpu = "L4"

    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        controls.set_grant_delay(self._folder, 3600)
        return self

    def __exit__(self, *_):
        controls.destroy_all(self._folder)

    def open(self):
        return SandboxCloud(SandboxSettings(), self._folder)

    def need_ssh(self):
        pass

    def set_capacity(self, offer, available):
        controls.set_capacity(self._folder, offer.zone, available)

    def grant(self, request):
        controls.set_grant_delay(self._folder, 0)

    def preempt(self, instance):
        controls.preempt(self._folder, instance.tags.machine_name, notice_s=0)

    @contextmanager
    def launch_meeting(self, error):
        controls.fail_next(self._folder, error, "launch")
        yield

    def create_stranger(self, name):
        return controls.create_vm(self._folder, name, "ssh-ed25519 unknown").id

    def admitted(self, instance):
        [vm] = [each for each in controls.list_vms(self._folder) if each.id == instance.id]
        return set(vm.admitted)

    def leftovers(self):
        records = State(self._folder).everything()
        return [record.id for record in records if not getattr(record, "gone", False)]
