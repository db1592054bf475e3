import math
import re

import pytest

from gpud.machines import decide, gc, intents, reconciler
from gpud.machines.model import Copy, Machine
from gpud.machines.observed import Step
from gpud.machines.steps import stop
from gpud.money.budgets import Budgets
from tests.simulation.losing_walk import LosingWalker
from tests.simulation.walk import walk

SEEDS_AT_ONCE = 10


@pytest.mark.parametrize("first", range(0, 30, SEEDS_AT_ONCE))
def test_the_promises_hold_on_a_random_walk(first):
    for seed in range(first, first + SEEDS_AT_ONCE):
        failure = walk(seed)
        assert failure is None, failure


def test_all_is_found_again_wherever_a_walk_loses_its_database():
    for seed in range(8):
        failure = walk(seed, LosingWalker)
        assert failure is None, failure


def give_up_a_doubtful_launch_at_once(patch):
    patch.setattr(decide, "_settle", lambda *_: [(Step.DROP_ATTEMPT, 0)])


def trust_an_unfinished_copy(patch):
    patch.setattr(Copy, "ready_image", property(lambda copy: copy.image))


def let_an_old_stop_end_a_new_boot(patch):
    patch.setitem(reconciler._ACTIONS, Step.DROP_STOP, stop.aim_stop)


def ignore_whose_a_resource_is(patch):
    patch.setattr(gc, "_belongs_to", lambda *_: True)


def ignore_the_price_limit(patch):
    patch.setattr(Machine, "ceiling", math.inf)


def forget_what_is_written_off(patch):
    patch.setattr(gc, "discard", lambda *_, **__: None)


def ignore_budgets_at_a_start(patch):
    patch.setattr(Budgets, "objection", lambda *_: None)


def keep_the_login_in_an_event(patch):
    record = intents._record
    patch.setattr(
        intents, "_record", lambda t, text: record(t, f"{text} {t.services.accounts.latest_login}")
    )


# The first seed shows it at once. The rest are for when a change to the walk deals them afresh.
@pytest.mark.parametrize(
    ("remove_safeguard", "first", "broken"),
    [
        (give_up_a_doubtful_launch_at_once, 7, "two instances of one machine"),
        (trust_an_unfinished_copy, 1, "the image is not complete|work is lost"),
        (let_an_old_stop_end_a_new_boot, 86, "a working machine was stopped unasked"),
        (ignore_whose_a_resource_is, 0, "another's disk was deleted"),
        (ignore_the_price_limit, 35, "launched above its limit"),
        (forget_what_is_written_off, 0, "is billed, and .* is shown"),
        (ignore_budgets_at_a_start, 7, "more machines run than the budget allows"),
        (keep_the_login_in_an_event, 0, "a secret has travelled"),
    ],
)
def test_the_walk_notices_a_missing_safeguard(monkeypatch, remove_safeguard, first, broken):
    remove_safeguard(monkeypatch)
    failures = filter(None, map(walk, range(first, first + 200)))
    assert any(re.search(broken, failure.splitlines()[0]) for failure in failures)
