"""Size and time are no evidence that two files are the same."""

import fcntl
import mmap
import os
import shutil
import sys
import tempfile

import pytest

from tests.sync.trees import contents, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it tests Linux's page cache")


def mapped(path):
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 0)


@pytest.mark.parametrize(
    ("origin", "target"), [("folder", "folder"), ("machine", "folder"), ("machine", "s3")]
)
def test_a_second_write_through_a_mapping_is_copied(bed, origin, target):
    source, destination = bed.new(origin, {"state": b"step 0"}), bed.new(target)
    with mapped(bed.path(source) / "state") as memory:
        memory[:] = b"step 1"
        bed.sync(source, destination)
        memory[:] = b"step 2"
        memory.flush()
    assert list(bed.sync(source, destination).copied) == ["state"]
    assert bed.read(destination) == {"state": b"step 2"}


def test_a_mapping_of_another_user_is_noticed_too(bed, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    test_a_second_write_through_a_mapping_is_copied(bed, "folder", "folder")


def test_a_write_through_a_mapping_at_the_destination_comes_back(bed):
    here, there = bed.new(files={"state": b"step 1"}), bed.new(files={"state": b"step 0"})
    with mapped(f"{there}/state") as memory:
        memory[:] = b"step 1"
        assert not bed.sync(here, there).copied
        memory[:] = b"step 2"
    bed.sync(there, here)
    assert contents(here) == {"state": b"step 2"}


def test_files_in_memory_are_compared_as_a_mapping_never_moves_their_times(bed):
    destination = bed.new()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as source:
        write(source, {"state": b"step 1", "same": b"same"})
        bed.sync(source, destination)
        with mapped(f"{source}/state") as memory:
            memory[:] = memory[:].replace(b"1", b"2")
        assert list(bed.sync(source, destination).copied) == ["state"]
    assert contents(destination)["state"] == b"step 2"


def test_a_first_sync_compares_files_of_equal_size_and_time(bed):
    source, destination = bed.new(files={"a": b"1", "same": b"1"}), bed.new()
    shutil.copytree(source, destination)
    write(source, {"a": b"2"})
    shutil.copystat(f"{destination}/a", f"{source}/a")
    assert list(bed.sync(source, destination).copied) == ["a"]


def test_a_sync_with_no_change_reads_no_file(bed, monkeypatch):
    source, destination = bed.new(files={"a": b"1"}), bed.new()
    bed.sync(source, destination)
    monkeypatch.setattr(os, "pread", lambda *_: pytest.fail("a file was read"))
    assert bed.sync(source, destination).unchanged == 1
