"""Files appear whole or not at all, and a broken transfer resumes."""

import errno
import functools
import glob
import os
import subprocess
import sys
from http.client import HTTPResponse
from pathlib import Path

import pytest

from gpud.vm.sync.copier import Copier
from gpud.vm.sync.entries import CHUNK, SOURCE_CHANGED, Broken
from gpud.vm.sync.temporary import unique_path
from tests.support.waiting import eventually
from tests.sync.trees import MIB, contents, noise, write

OLD = {"model": b"the previous checkpoint"}
NEW = {"model": noise(17 * MIB)}


@pytest.fixture
def one_part_at_a_time(monkeypatch):
    monkeypatch.setattr("gpud.vm.sync.copier.CHUNKS_AT_ONCE", 1)


def with_kept(files, report):
    """What a first sync leaves: the files, and one kept version of the old model."""
    return {**files, os.path.basename(report.kept["model"]): OLD["model"]}


def cut_off():
    raise Broken("the line went dead")


def test_scenario_33_a_killed_command_leaves_the_old_file_and_the_next_resumes(bed):
    source, destination = bed.new(files=NEW), bed.new("machine", OLD)
    folder = bed.path(destination)
    with bed.command.spawn("sync", source, destination, "--bwlimit", "6M") as process:
        try:
            eventually(lambda: any(b";" in log.read_bytes() for log in folder.glob(".gpud-*.log")))
        finally:
            process.kill()
    assert (folder / "model").read_bytes() == OLD["model"]

    assert (report := bed.sync(source, destination)).resumed_bytes > 0
    assert contents(folder) == with_kept(NEW, report)


@pytest.mark.usefixtures("one_part_at_a_time")
@pytest.mark.parametrize("kind", ["s3", "az", "gs"])
def test_a_broken_upload_and_download_resume_inside_the_file(bed, kind):
    first, bucket, last = bed.new(files=NEW), bed.new(kind, OLD), bed.new(files=OLD)
    sync = functools.partial(bed.sync, patterns=[("*.gpud-kept-*", False)])
    for source, destination, part in ((first, bucket, 16 * MIB), (bucket, last, CHUNK)):
        bed.listener.on_bytes = cut_off
        assert "line went dead" in sync(source, destination, is_complete=False).error
        assert bed.read(destination)["model"] == OLD["model"]
        bed.listener.on_bytes = lambda: None
        report = sync(source, destination)
        assert report.resumed_bytes == part
        assert bed.read(destination) == with_kept(NEW, report)


@pytest.mark.usefixtures("one_part_at_a_time")
@pytest.mark.parametrize("kind", ["folder", "s3", "az"])
def test_scenario_33_a_source_that_changes_while_it_is_read_is_never_stitched_together(bed, kind):
    source, destination = bed.new(files=NEW), bed.new(kind, OLD)
    newer = {"model": noise(17 * MIB, 1)}
    bed.listener.on_bytes = lambda: write(source, newer)
    assert bed.sync(source, destination, is_complete=False).failed == {"model": SOURCE_CHANGED}
    assert bed.read(destination)["model"] == OLD["model"]

    bed.listener.on_bytes = lambda: None
    assert (report := bed.sync(source, destination)).resumed_bytes == 0
    assert bed.read(destination) == with_kept(newer, report)


@pytest.mark.usefixtures("one_part_at_a_time")
def test_an_object_that_changes_between_two_requests_is_refused(bed, monkeypatch):
    monkeypatch.setattr("gpud.vm.sync.copier._LONGEST_RUN", CHUNK)
    source, destination = bed.new("s3", NEW), bed.new(files=OLD)
    bed.listener.on_bytes = lambda: bed.put(source, {"model": noise(17 * MIB, 1)})
    assert bed.sync(source, destination, is_complete=False).failed == {"model": SOURCE_CHANGED}
    assert contents(destination)["model"] == OLD["model"]


@pytest.mark.usefixtures("one_part_at_a_time")
@pytest.mark.parametrize("is_cut", [False, True])
def test_parts_share_a_request_and_survive_its_loss(bed, monkeypatch, is_cut):
    source, destination = bed.new("s3", NEW), bed.new()
    read, replies = HTTPResponse.read, []

    def read_until_cut(self, size=None):
        if self.status == 206:
            replies.append(self)
        if is_cut and replies.count(self) == 2:
            size //= 2
        return read(self, size)

    monkeypatch.setattr(HTTPResponse, "read", read_until_cut)
    bed.sync(source, destination)
    assert contents(destination) == NEW
    assert max(map(replies.count, replies)) == (2 if is_cut else 3)


def test_a_log_that_grew_since_the_listing_is_copied_as_it_is_now(bed, monkeypatch):
    source, destination = bed.new("machine", {"log": b"1"}), bed.new()
    copy = Copier.copy

    def append_first(self, entries):
        if entries:
            bed.put(source, {"log": b"12"})
        copy(self, entries)

    monkeypatch.setattr(Copier, "copy", append_first)
    bed.sync(source, destination)
    assert contents(destination) == {"log": b"12"}


@pytest.mark.usefixtures("one_part_at_a_time")
def test_parts_that_a_power_cut_lost_are_sent_again(bed):
    source, destination = bed.new(files=NEW), bed.new(files=OLD)
    bed.listener.on_bytes = cut_off
    bed.sync(source, destination, is_complete=False)
    (partial,) = glob.glob(f"{destination}/.gpud-*.part")
    with open(partial, "r+b") as file:
        file.write(bytes(4096))

    bed.listener.on_bytes = lambda: None
    assert (report := bed.sync(source, destination)).resumed_bytes == 0
    assert contents(destination) == with_kept(NEW, report)


def test_scenario_33_a_disk_that_fills_keeps_the_old_files_and_is_not_left_full(bed):
    old = {**OLD, "notes": b"old"}
    new = {**NEW, "notes": noise(2 * MIB), "fits": b"small"}
    source, destination = bed.new(files=old), bed.new()
    bed.sync(source, destination)
    write(source, new)

    # A limit on a file's size fails a write halfway, as a full disk does.
    command = [sys.executable, "-m", "gpud", "sync", source, destination]
    limited = ["sh", "-c", 'ulimit -f 1024 && exec "$@"', "sh", *command]
    result = subprocess.run(limited, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "Failed model: " in result.stdout
    assert "Failed notes: " in result.stdout
    assert contents(destination) == {**old, "fits": b"small"}

    bed.sync(source, destination)
    assert contents(destination) == new


def test_a_file_that_cannot_fit_is_refused_before_it_is_sent(bed, monkeypatch):
    source, destination = bed.new(files=NEW), bed.new(files=OLD)
    nearly_full = os.statvfs_result((4096, 4096, 10**6, 100, 100, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: nearly_full)
    bed.listener.on_bytes = cut_off
    report = bed.sync(source, destination, is_complete=False)
    assert report.failed == {"model": os.strerror(errno.ENOSPC)}
    assert contents(destination) == with_kept(OLD, report)


def test_temporary_files_are_never_copied_and_are_cleared(bed):
    source, destination = bed.new(files={"model": b"a"}), bed.new(files=OLD)
    for folder in (source, destination):
        Path(unique_path(f"{folder}/model")).write_bytes(b"half")
    report = bed.sync(source, destination)
    assert contents(destination) == with_kept({"model": b"a"}, report)
