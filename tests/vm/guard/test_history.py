import errno
import os

from gpud.remote.messages import Minute
from gpud.vm.common.gpus import Gpu, Gpus
from gpud.vm.guard import history as history_module
from tests.vm.guard.clocked import EPOCH, WORKING, Guard
from tests.vm.guard.contained import OFF


def test_a_row_sums_up_its_minute(vm):
    guard = Guard(vm)
    gpus = Gpus((Gpu(0, "a", 90, 1000, 9000), Gpu(1, "b", 30, 500, 9000)))
    guard.run(30, WORKING, gpus=gpus, cpu_percent=200)
    guard.run(30, gpus=Gpus((Gpu(0, "a", 0, 0, 9000),)))
    guard.run(110, WORKING)
    assert guard.history() == [
        Minute(EPOCH, 60, 30, "finished", 45, 2, 750, 100),
        Minute(EPOCH + 60, 60, 60, None, None, 0, None, 0),
    ]
    assert guard.history(after=EPOCH) == guard.history()[1:]


def test_the_last_part_of_a_boot_is_kept_and_rows_never_overlap_though_the_clock_goes_back(vm):
    Guard(vm).run(90)
    guard = Guard(vm, booted_at=EPOCH - 5000)
    guard.run(60)
    spans = [(row.at - EPOCH, row.seconds) for row in guard.history()]
    assert spans == [(0, 60), (60, 30), (90, 60)]
    assert Guard(vm, token="another").history() == []


def test_the_record_is_bounded_and_comes_in_pages(vm, monkeypatch):
    monkeypatch.setattr(history_module, "ROWS", 8)
    monkeypatch.setattr(history_module, "MOST_IN_A_REPLY", 5)
    guard = Guard(vm, OFF)
    guard.run(20 * 60)
    guard.restart()
    first = guard.history()
    rows = first + guard.history(after=first[-1].at)
    assert len(first) == 5 and [(row.at - EPOCH) / 60 for row in rows] == list(range(12, 20))
    assert next(vm.root.glob("var/lib/gpud/minutes-*")).stat().st_size == 8 * 32


def test_rows_wait_in_memory_while_a_full_disk_has_no_room_for_the_file(vm, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(os, "pwrite", refuse)
        guard = Guard(vm)
        guard.run(120)
        assert len(guard.history()) == 2
    guard.run(60)
    assert len(guard.history()) == len(Guard(vm).history()) == 3
