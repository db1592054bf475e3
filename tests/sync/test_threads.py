"""Batches of quick files take turns, and slow ones overlap."""

import threading

from gpud.vm.sync import threads
from gpud.vm.sync.threads import Turns, in_parallel, started


def overlap(turns, batches):
    """Returns only if all the batches are under way at once."""
    together = threading.Barrier(batches, timeout=60)
    places = in_parallel(
        lambda _: turns.each(lambda _: together.wait(), [None]), range(batches), batches
    )
    return sorted(places) == [[place] for place in range(batches)]


def test_quick_batches_take_turns_until_one_is_slow(monkeypatch):
    turns, order, second = Turns(), [], []
    monkeypatch.setattr(threads, "_QUICK_S", float("inf"))
    assert turns.each(str, [1, 2]) == ["1", "2"]

    def let_another_try(_):
        has_run = threading.Event()
        second.append(started(lambda: turns.each(lambda _: has_run.set(), [None])))
        order.append(has_run.wait(0.05))

    turns.each(let_another_try, [None])
    second[0]()
    assert order == [False]

    monkeypatch.setattr(threads, "_QUICK_S", 0)
    turns.each(str, [1])
    assert overlap(turns, 3)


def test_batches_overlap_while_nothing_is_known_of_the_disk():
    assert overlap(Turns(), 3)
