"""Batches of quick files take turns, and slow ones overlap."""

import threading

from gpud.vm.sync import threads
from gpud.vm.sync.threads import BatchLock, in_parallel, started


def overlap(batch_lock, batches):
    """Returns only if all the batches are under way at once."""
    together = threading.Barrier(batches, timeout=60)
    places = in_parallel(
        lambda _: batch_lock.each(lambda _: together.wait(), [None]), range(batches), batches
    )
    return sorted(places) == [[place] for place in range(batches)]


def test_quick_batches_take_turns_until_one_is_slow(monkeypatch):
    batch_lock, order, second = BatchLock(), [], []
    monkeypatch.setattr(threads, "_QUICK_S", float("inf"))
    assert batch_lock.each(str, [1, 2]) == ["1", "2"]

    def let_another_try(_):
        has_run = threading.Event()
        second.append(started(lambda: batch_lock.each(lambda _: has_run.set(), [None])))
        order.append(has_run.wait(0.05))

    batch_lock.each(let_another_try, [None])
    second[0]()
    assert order == [False]

    monkeypatch.setattr(threads, "_QUICK_S", 0)
    batch_lock.each(str, [1])
    assert overlap(batch_lock, 3)


def test_batches_overlap_while_nothing_is_known_of_the_disk():
    assert overlap(BatchLock(), 3)
