"""Real processes, terminals, tmux and a Jupyter kernel, under the rule and a fake clock."""

import re
import sys

import pytest

from gpud.vm.common.waits import Waits
from gpud.vm.guard.activity.rule import Count, decide_idle_stop
from tests.support.waiting import eventually
from tests.vm.guard.activity.test_rule import DEFAULT, MINUTE, Machine
from tests.vm.guard.situations import SITUATIONS, a_gpu_burst_every_ten_minutes, gpu_count
from tests.vm.guard.stage import Stage

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")


def reason_for(sample):
    return decide_idle_stop(Count(0, 0, used=True, programs=sample.programs), sample, DEFAULT, 0)[
        1
    ].reason


def sample_of(stage, phase):
    def matching():
        sample = stage.sample()
        return reason_for(sample) == phase.reason and sample

    stage.leave_terminals()
    return eventually(matching, every_s=0.3)


# test_progress.py covers these in less time.
_SLOW = [
    each for each in SITUATIONS if re.search("request_a|new_file|slow|heartbeat", each.__name__)
]


@pytest.mark.parametrize(
    "situation",
    [pytest.param(each, marks=[pytest.mark.slow] * (each in _SLOW)) for each in SITUATIONS],
)
def test_scenario_1_no_work_is_stopped_and_the_stop_follows_the_right_wait(vm, situation):
    # Bursts must keep a machine up by themselves, without the long wait for a running program.
    are_bursts = situation is a_gpu_burst_every_ten_minutes
    machine = Machine(Waits(*[10.5 * MINUTE] * 4) if are_bursts else DEFAULT)
    with Stage(vm, gpu_count(situation)) as stage:
        for phase in situation(stage):
            sample = sample_of(stage, phase)
            if phase.is_work:
                assert machine.stays_up(sample, int(phase.minutes * MINUTE))
                assert bool(machine.verdict.alert) == ("cannot be read" in phase.reason)
    minutes = 10.5 if are_bursts else SITUATIONS[situation]
    assert machine.time_to_stop(sample) == pytest.approx(minutes * MINUTE, abs=10)
