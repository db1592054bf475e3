import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpud.vm.common.waits import Waits
from gpud.vm.guard.activity.rule import Count, Sample, decide_idle_stop

MINUTE, HOUR = 60, 3600
DEFAULT = Waits(10 * MINUTE, 30 * MINUTE, 2 * HOUR, 6 * HOUR)
OFF = Waits(None, None, None, None)
QUIET = Sample()
WORKING = Sample(work="python train.py is using GPU 0", programs=("python train.py",))
LOGGED_IN = Sample(logged_in=True)
HOLDING = Sample(programs=("python train.py",))
UNKNOWN = HOLDING._replace(doubt="nvidia-smi does not answer")


class Machine:
    """The rule under a fake clock, sampled every five seconds."""

    def __init__(self, waits=DEFAULT):
        self.waits = waits
        self.now = 0
        self.count = Count.begin(0)

    def see(self, sample, after_s=5):
        self.now += after_s
        self.count, self.verdict = decide_idle_stop(self.count, sample, self.waits, self.now)
        return self.verdict

    def stays_up(self, sample, for_s):
        return not any(self.see(sample).is_due for _ in range(for_s // 5))

    def time_to_stop(self, sample):
        began = self.now
        assert not self.stays_up(sample, 24 * HOUR)
        return self.now - began


@pytest.fixture
def worked():
    machine = Machine()
    machine.see(WORKING)
    return machine


@pytest.mark.parametrize(
    ("sample", "wait_s", "activity", "reason"),
    [
        (QUIET, 10 * MINUTE, "idle", "work has ended"),
        (LOGGED_IN, 30 * MINUTE, "idle", "someone is logged in but quiet"),
        (HOLDING, 2 * HOUR, "idle", "python train.py is quiet but still running"),
        (Sample(gpu_holder="python"), 2 * HOUR, "idle", "python still holds GPU memory"),
        (UNKNOWN, 6 * HOUR, "unknown", "the GPU cannot be read (nvidia-smi does not answer)"),
    ],
)
def test_the_wait_depends_on_what_there_is_to_lose(worked, sample, wait_s, activity, reason):
    assert worked.time_to_stop(sample) == pytest.approx(wait_s, abs=5)
    assert (worked.verdict.activity, worked.verdict.reason) == (activity, reason)


def test_a_machine_that_was_never_used_waits_as_if_attended():
    machine = Machine()
    assert machine.time_to_stop(QUIET) == pytest.approx(30 * MINUTE, abs=5)
    assert machine.verdict.reason == "no work has been seen since it started"


def test_work_keeps_it_up_and_is_named():
    machine = Machine()
    assert machine.stays_up(WORKING, 8 * HOUR)
    assert machine.verdict[:3] == ("busy", "python train.py is using GPU 0", None)


def test_scenario_1_a_burst_every_ten_minutes_keeps_it_up():
    machine = Machine(Waits(*[30 * MINUTE] * 4))
    for _ in range(12):
        machine.see(WORKING)
        assert machine.stays_up(HOLDING, 10 * MINUTE)


def test_scenario_2_typing_at_minute_29_restarts_the_count(worked):
    assert worked.stays_up(LOGGED_IN, 29 * MINUTE)
    worked.see(LOGGED_IN._replace(work="someone is typing"))
    assert worked.time_to_stop(LOGGED_IN) == pytest.approx(30 * MINUTE, abs=5)


def test_a_visit_between_samples_restarts_the_count_but_is_not_taken_for_use():
    machine = Machine()
    assert machine.stays_up(QUIET, 29 * MINUTE)
    assert machine.see(Sample(visited=True)).activity == "busy"
    assert machine.time_to_stop(QUIET) == pytest.approx(30 * MINUTE, abs=5)


def test_a_program_that_starts_just_before_the_stop_restarts_the_count(worked):
    assert worked.stays_up(HOLDING, 2 * HOUR - 5)
    both = Sample(programs=("python train.py", "python eval.py"))
    assert worked.see(both).reason == "python eval.py has just started"
    assert worked.time_to_stop(both) == pytest.approx(2 * HOUR, abs=5)


def test_a_loop_that_keeps_starting_the_same_program_does_not_keep_it_up():
    machine = Machine()
    turns = [Sample(programs=("watch", "nvidia-smi")), Sample(programs=("watch",))]
    assert any(machine.see(turns[turn % 2]).is_due for turn in range(2 * HOUR // 5 + 2))


def test_a_quiet_program_that_ends_late_is_followed_by_a_whole_short_wait(worked):
    assert worked.stays_up(HOLDING, HOUR)
    assert worked.time_to_stop(QUIET) == pytest.approx(10 * MINUTE, abs=5)


def test_logging_out_never_postpones_the_stop(worked):
    assert worked.stays_up(LOGGED_IN, 25 * MINUTE)
    assert worked.time_to_stop(QUIET) == pytest.approx(5 * MINUTE, abs=5)


def test_the_longest_wait_that_applies_wins():
    machine = Machine(DEFAULT._replace(attended_s=3 * HOUR))
    machine.see(WORKING)
    assert machine.time_to_stop(HOLDING._replace(logged_in=True)) == pytest.approx(3 * HOUR, abs=5)


def test_scenario_3_an_unreadable_gpu_raises_one_alert_at_once_busy_or_not(worked):
    samples = [UNKNOWN, UNKNOWN._replace(work="python train.py is using the CPU"), UNKNOWN]
    (alert,) = {worked.see(sample).alert for sample in samples}
    assert "nvidia-smi does not answer" in alert


@pytest.mark.parametrize("sample", [QUIET, LOGGED_IN, HOLDING, UNKNOWN])
def test_off_never_stops(sample):
    machine = Machine(OFF)
    assert machine.stays_up(sample, 8 * HOUR)
    assert (machine.verdict.reason, machine.verdict.stops_in_s) == ("idle stops are off", None)


def test_one_wait_can_be_off():
    machine = Machine(DEFAULT._replace(holding_s=None))
    assert machine.stays_up(HOLDING._replace(logged_in=True), 8 * HOUR)
    assert machine.verdict.reason.endswith("still running, and that wait is off")
    assert machine.time_to_stop(QUIET) == pytest.approx(10 * MINUTE, abs=5)


@pytest.mark.parametrize("before", [OFF, Waits(*[9 * HOUR] * 4)])
def test_a_policy_that_becomes_shorter_gives_its_whole_wait(before):
    machine = Machine(before)
    assert machine.stays_up(QUIET, 5 * HOUR)
    machine.waits = DEFAULT
    assert machine.time_to_stop(QUIET) == pytest.approx(30 * MINUTE, abs=5)


def test_the_wait_runs_from_the_last_sample_that_saw_work(worked):
    assert worked.see(QUIET).stops_in_s == 10 * MINUTE - 5


def test_a_policy_that_becomes_longer_keeps_the_time_already_waited(worked):
    assert worked.stays_up(QUIET, 9 * MINUTE)
    worked.waits = DEFAULT._replace(finished_s=HOUR)
    assert worked.time_to_stop(QUIET) == pytest.approx(51 * MINUTE, abs=5)


def test_a_gap_between_samples_is_not_idle_time(worked):
    assert worked.stays_up(QUIET, 9 * MINUTE)
    assert worked.see(QUIET, after_s=8 * HOUR).stops_in_s == 10 * MINUTE


def test_scratch_files_block_the_stop_and_alert_when_the_warning_would_have_come(worked):
    with_files = Sample(scratch="/scratch")
    assert worked.stays_up(with_files, 4 * MINUTE) and worked.verdict.alert is None
    assert worked.stays_up(with_files, 8 * HOUR)
    assert "/scratch" in worked.verdict.alert and "/scratch" in worked.verdict.reason
    assert worked.time_to_stop(QUIET) == pytest.approx(10 * MINUTE, abs=5)


@pytest.mark.parametrize(("wait_s", "warning_s"), [(HOUR, 5 * MINUTE), (2 * MINUTE, MINUTE)])
def test_the_warning_falls_inside_the_wait(wait_s, warning_s):
    machine = Machine(Waits(*[wait_s] * 4))
    while not machine.see(QUIET).is_near:
        pass
    assert machine.verdict.stops_in_s == warning_s


_samples = st.sampled_from([QUIET, WORKING, LOGGED_IN, HOLDING, UNKNOWN, Sample(scratch="/s")])
_waits = st.builds(Waits, *[st.sampled_from([None, 5, 20, 60])] * 4)


@given(st.lists(st.tuples(_samples, _waits, st.integers(1, 20)), max_size=20))
def test_a_stop_always_follows_a_whole_quiet_wait_with_nothing_to_block_it(history):
    machine, worked_at = Machine(), 0
    for sample, machine.waits, repeats in history:
        for _ in range(repeats):
            verdict = machine.see(sample)
            worked_at = machine.now if sample.work else worked_at
            if verdict.is_due:
                assert not sample.work and not sample.scratch
                assert machine.now - worked_at >= verdict.wait_s > 0
                assert not sample.doubt or verdict.wait_s >= machine.waits.unknown_s
                assert not sample.programs or verdict.wait_s >= machine.waits.holding_s
