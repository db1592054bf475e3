"""A guard in this process, under a fake clock and with made-up samples."""

import msgspec

from gpud.remote.bundle import guard_bundle
from gpud.remote.messages import Answer, Hold, Minute, Report, SetAllowance, SetPolicy
from gpud.vm.common.gpus import Gpus
from gpud.vm.failsafe.service import begin_boot
from gpud.vm.guard.activity.rule import Sample
from gpud.vm.guard.activity.sensor import Reading
from gpud.vm.guard.controller import Controller
from gpud.vm.guard.stop.stopper import Question
from tests.support.waiting import eventually
from tests.vm.guard.contained import DEFAULT

QUIET = Sample()
WORKING = Sample(work="train is using the CPU")
NO_GPUS = Gpus()
EPOCH = 1_800_000_000


class Guard:
    def __init__(self, vm, policy=DEFAULT, booted_at=EPOCH, **spec):
        self.vm = vm
        self.launch = vm.boot(policy, start=False, **spec)
        (vm.root / "var/lib/gpud/gpud-guard.pyz").write_bytes(guard_bundle().data)
        self.now, self.booted_at = 0, booted_at
        begin_boot(vm.host, self.launch, self.now)
        self.restart()

    def restart(self):
        self.controller = Controller(
            self.vm.host, self.launch, self.now, lambda: self.booted_at + self.now
        )

    def run(self, for_s, sample=QUIET, attached=False, gpus=NO_GPUS, cpu_percent=0):
        for _ in range(for_s // 10):
            self.now += 10
            self.controller.observe(Reading(sample, gpus, [], cpu_percent), self.now, self.now)
            self.controller.stop_if_due(attached, self.now)
            self.settle()
        return self.report()

    def settle(self):
        def is_settled():
            self.controller.advance(self.now)
            return not self.controller.is_waiting

        eventually(is_settled, every_s=0.002)

    def report(self):
        return msgspec.convert(self.controller.report(), Report)

    def set_policy(self, policy, **others):
        self.controller.set_policy(_sent(SetPolicy(policy, **others)), self.now)

    def allow(self, run_s, reason="the budget is spent", lapses_at=None):
        self.controller.set_allowance(_sent(SetAllowance(run_s, reason, lapses_at)), self.now)

    def hold(self, seconds):
        lines = []
        self.controller.hold(_sent(Hold(1, seconds)), Question(1, lines.append), self.now)
        return msgspec.convert(lines[-1], Answer)

    def prepare_stop(self, reason, force=False):
        lines = []
        self.controller.stopper.ask(Question(1, lines.append, reason, force), self.now)
        self.settle()
        return msgspec.convert(lines[-1], Answer)

    def history(self, after=0):
        return msgspec.convert(self.controller.history.after(after), list[Minute])

    def assert_stops_after(self, seconds, sample=QUIET):
        self.run(seconds - 10, sample)
        assert not self.vm.is_off
        self.run(10, sample)
        assert self.vm.is_off
        return self.vm.stop_record()["reason"]


def _sent(message):
    return msgspec.json.decode(msgspec.json.encode(message))
