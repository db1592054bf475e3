import re

import pytest

from gpud.jobs.pools import ActivePool
from gpud.machines import evidence
from tests.simulation.file_walk import FileWalker
from tests.simulation.job_walk import JobWalker
from tests.simulation.walk import walk


def test_the_promises_hold_on_a_random_walk_with_jobs():
    for seed in range(12):
        failure = walk(seed, JobWalker)
        assert failure is None, failure


def test_no_file_is_lost_with_the_daemon_off_the_clock_moved_or_an_older_database():
    for seed in (0, 1, 2, 3, 29, 37):
        failure = walk(seed, FileWalker)
        assert failure is None, failure


def remove_every_jobs_machine(patch):
    patch.setattr(evidence, "was_never_opened", lambda _: True)


def count_no_machine_towards_max(patch):
    grow = ActivePool._grow
    patch.setattr(
        ActivePool, "_grow", lambda pool, wanted, resting, _: grow(pool, wanted, resting, 0)
    )


@pytest.mark.parametrize(
    ("remove_safeguard", "first", "broken"),
    [
        (remove_every_jobs_machine, 0, "work is lost"),
        (count_no_machine_towards_max, 45, "above its max"),
    ],
)
def test_the_walk_notices_a_missing_safeguard(monkeypatch, remove_safeguard, first, broken):
    remove_safeguard(monkeypatch)
    failures = filter(None, (walk(seed, JobWalker) for seed in range(first, first + 200)))
    assert any(re.search(broken, failure.splitlines()[0]) for failure in failures)
