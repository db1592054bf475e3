"""What counts as changed, and what --keep-changed leaves alone."""

import json
import os
import shutil
import time
from contextlib import ExitStack

import pytest

from gpud.sync.ledger import Ledger
from gpud.vm.common import stamps
from gpud.vm.sync import tree, walk
from gpud.vm.sync.copier import Copier
from tests.sync.trees import MIB, attributes, contents, noise, write

FAR = ["machine", "s3", "az", "gs"]


def set_time(path, seconds_ahead):
    os.utime(path, (time.time() + seconds_ahead,) * 2)


@pytest.mark.parametrize("kind", FAR)
def test_scenario_32_a_checkpoint_rewritten_at_the_same_size_is_copied_by_any_clock(bed, kind):
    here, there = bed.new(files={"last.pt": b"step 1"}), bed.new(kind)
    bed.sync(here, there)

    write(here, {"last.pt": b"step 2"})
    set_time(f"{here}/last.pt", -86400)
    assert list(bed.sync(here, there).copied) == ["last.pt"]
    assert not bed.sync(here, there).copied
    assert bed.read(there) == {"last.pt": b"step 2"}

    set_time(f"{here}/last.pt", 86400)
    bed.put(there, {"last.pt": b"step 3"})
    assert list(bed.sync(there, here).copied) == ["last.pt"]
    assert not bed.sync(there, here).copied
    assert not bed.sync(here, there).copied
    assert contents(here) == {"last.pt": b"step 3"}


def rewrite_keeping_time(path, content):
    before = os.stat(path)
    write(os.path.dirname(path), {os.path.basename(path): content})
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("kind", ["folder", "az"])
def test_a_rewrite_that_puts_the_time_back_is_noticed(bed, kind):
    here, there = bed.new(files={"a": b"1"}), bed.new(kind)
    bed.sync(here, there)
    rewrite_keeping_time(f"{here}/a", b"2")
    bed.sync(here, there)
    assert bed.read(there) == {"a": b"2"}


@pytest.mark.parametrize("kind", FAR)
def test_a_first_sync_compares_what_another_tool_copied(bed, kind):
    here = bed.new(files={"same": b"same", "other": b"ours"})
    there = bed.new(kind, {"same": b"same", "other": b"them"})
    set_time(f"{here}/other", -100)
    assert list(bed.sync(here, there).copied) == ["other"]


@pytest.mark.parametrize(("kind", "lists_digest"), [("s3", True), ("az", False)])
def test_a_large_file_is_not_sent_again_when_the_ledger_is_lost(bed, kind, lists_digest):
    files = {"large": noise(17 * MIB)}
    here, there, machine = bed.new(files=files), bed.new(kind), bed.new("machine", files)
    bed.sync(here, there)
    shutil.rmtree(bed.command.home.folder / "sync")
    assert not bed.sync(here, there, checksum=not lists_digest).copied
    assert not bed.sync(here, there, checksum=True).copied
    assert not bed.sync(there, machine, checksum=True).copied


def test_checksum_finds_what_the_stamps_hide(bed, monkeypatch):
    for module in (tree, walk):
        monkeypatch.setattr(module, "stamp_of", lambda status: "1 1 1")
    here, there = bed.new(files={"a": b"1"}), bed.new("machine")
    bed.sync(here, there)
    write(here, {"a": b"2"})
    assert not bed.sync(here, there).copied
    assert list(bed.sync(here, there, checksum=True).copied) == ["a"]
    assert not bed.sync(here, there, checksum=True).copied


def test_a_new_run_bit_arrives(bed):
    here, there = bed.new(files={"run.sh": b"ls"}), bed.new("machine", {"run.sh": b"ls"})
    for mode in (0o755, 0o600):
        os.chmod(f"{here}/run.sh", mode)
        bed.sync(here, there)
        assert attributes(bed.path(there)) == attributes(here)


@pytest.mark.parametrize("kind", ["machine", "s3"])
def test_keep_changed_never_overwrites_or_deletes_work_at_the_destination(bed, kind):
    files = dict.fromkeys(["edited", "edited and dropped", "dropped", "plain"], b"v1")
    here, there = bed.new(files=files), bed.new(kind)
    bed.sync(here, there)
    theirs = dict.fromkeys(["edited", "edited and dropped", "made/there", "made twice"], b"vm")
    bed.put(there, theirs)
    write(here, dict.fromkeys(["edited", "plain", "made twice", "new"], b"v2"))
    set_time(f"{here}/made twice", -100)
    os.unlink(f"{here}/dropped")
    os.unlink(f"{here}/edited and dropped")

    for _ in range(2):
        report = bed.sync(here, there, keep_changed=True, delete=True)
        assert report.conflicts.keys() == theirs.keys()
        assert bed.read(there) == {**theirs, "plain": b"v2", "new": b"v2"}

    bed.sync(here, there)
    assert bed.read(there)["edited"] == b"v2"


def test_a_pull_knows_what_the_last_push_left(bed):
    here, there = bed.new(files={"a": b"1", "b": b"1"}), bed.new("machine")
    bed.sync(here, there, keep_changed=True)
    bed.put(there, {"a": b"vm", "b": b"vm"})
    write(here, {"b": b"laptop"})
    report = bed.sync(there, here, keep_changed=True)
    assert (list(report.copied), list(report.conflicts)) == (["a"], ["b"])


@pytest.mark.parametrize("kind", ["machine", "s3", "az", "gs"])
def test_keep_changed_spares_an_edit_made_after_the_listing(bed, monkeypatch, kind):
    here, there = bed.new(files={"a": b"1"}), bed.new(kind)
    bed.sync(here, there)
    write(here, {"a": b"22", "new": b"22"})
    copy = Copier.copy

    def edit_first(self, entries):
        if entries:
            bed.put(there, {"a": b"edit", "new": b"edit"})
        copy(self, entries)

    monkeypatch.setattr(Copier, "copy", edit_first)
    assert bed.sync(here, there, keep_changed=True).conflicts.keys() == {"a", "new"}
    assert bed.read(there) == {"a": b"edit", "new": b"edit"}


def test_where_times_are_whole_seconds_a_file_is_read_after_its_tick(bed, monkeypatch):
    source, destination = bed.new(files={"last.pt": b"step 1"}), bed.new()

    class Clock:
        def time(self):
            return 100.5

        def sleep(self, wait_s):
            if wait_s >= 0.5:
                write(source, {"last.pt": b"step 2"})

    for module in (tree, walk):
        monkeypatch.setattr(module, "stamp_of", lambda status: f"{status.st_size} 0 {100 * 10**9}")
    monkeypatch.setattr(stamps, "time", Clock())
    bed.sync(source, destination)
    assert contents(destination) == {"last.pt": b"step 2"}


def test_a_file_that_is_gone_from_both_ends_is_forgotten(bed):
    source, destination = bed.new(files={"a": b"a", "gone": b"1"}), bed.new()
    bed.sync(source, destination)
    for end in (source, destination):
        os.unlink(f"{end}/gone")
    bed.sync(source, destination)
    (ledger,) = (bed.command.home.folder / "sync").glob("*.json")
    assert list(json.loads(ledger.read_bytes())["stamps"]) == ["a"]


def test_a_sync_that_waited_for_another_sees_what_that_one_made(bed):
    def let_the_other_finish(_note):
        other.close()
        bed.sync(source, destination)

    source, destination = bed.new(files={"a": b"a"}), bed.new()
    ledger = Ledger(bed.command.home.folder / "sync", f":{source}", f":{destination}")
    bed.listener.note = let_the_other_finish
    with ExitStack() as other:
        other.enter_context(ledger.held(pytest.fail))
        report = bed.sync(source, destination, keep_changed=True)
    assert (report.unchanged, report.conflicts) == (1, {})
