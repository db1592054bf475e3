"""A sync that fails names the file and the cause, to a person, a script and the daemon."""

import asyncio
import errno
import os

import pytest

from gpud.machines.sync_process import run_sync
from gpud.sync.model import Options, Report
from tests.sync.servers import refusal
from tests.sync.trees import contents


def test_the_daemon_gets_each_file_and_cause_as_data(bed):
    files = {"set/images/": b"\n", "set/images/1.jpg": b"1", "set/gone.jpg": b"2"}
    source, destination = bed.new("s3", files), bed.new()

    def lose_one(call):
        return "gone.jpg" in call.line and refusal(404, "NoSuchKey", "No such key")

    with bed.behind(lose_one):
        synced = asyncio.run(run_sync(bed.command.environment, source, destination, Options()))
    assert synced.failed.keys() == {"set/gone.jpg", "set/images/"}
    assert synced.failed["set/gone.jpg"] == "NoSuchKey: No such key (HTTP 404)"
    assert "ends in a slash" in synced.failed["set/images/"]
    assert all(f"{name}: {reason}" in synced.problem for name, reason in synced.failed.items())
    assert contents(destination) == {"set/images/1.jpg": b"1"}


async def test_the_daemon_hears_why_a_sync_could_not_begin(bed):
    report = await run_sync(bed.command.environment, source := bed.new(), bed.new(), Options())
    assert report.problem == f"There is nothing at {source}."


def test_a_key_that_is_the_source_itself_is_named(bed):
    source = bed.new("s3", {"images/": b"\n", "images/1.jpg": b"1"})
    report = bed.sync(f"{source}/images", bed.new(), is_complete=False)
    assert "/images/ holds data" in report.failed["./"]


def test_a_refusal_with_no_text_is_named_by_its_status(bed):
    source = bed.new("s3", {"a.pt": b"1"})
    with bed.behind(lambda call: "/a.pt" in call.line and (404, "")):
        assert bed.sync(source, bed.new(), is_complete=False).failed == {
            "a.pt": "Not Found (HTTP 404)"
        }


def test_a_full_disk_that_also_holds_the_ledger_still_names_the_file(bed, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    source = bed.new(files={"empty": b"", "model.pt": b"weights"})
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", refuse)
        patch.setattr(os, "fsync", refuse)
        report = bed.sync(source, bed.new(), is_complete=False)
    assert "model.pt: No space left on device" in report.problem
    assert "could not be recorded" in bed.listener.notes[0]


def test_the_cause_is_told_beside_an_error_and_many_files_are_counted():
    report = Report()
    report.failed = {f"file{number}": "No space left on device" for number in range(50)}
    report.error = "Nothing was deleted, as not every file was copied."
    problem = report.problem
    assert "file0: No space left on device" in problem and "47 more" in problem
    assert problem.endswith(report.error)


def test_flush_covers_what_was_copied_or_found_the_same_and_every_folder(bed, monkeypatch):
    source, top = bed.new(files={"sub/old": b"1"}), bed.path(bed.new())
    bed.sync(source, top / "out")
    bed.put(source, {"new": b"2"})
    os.symlink("nowhere", f"{source}/link")
    flushed = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
    bed.sync(source, top / "out", flush=True)
    paths = [top / name for name in ("out/sub/old", "out/new", "out/sub", "out", ".", "..")]
    assert flushed >= {path.stat().st_ino for path in paths}


@pytest.mark.parametrize("name", ["", "/model.pt"], ids=["folder", "file"])
def test_a_copy_that_cannot_be_flushed_fails_and_is_made_again(bed, monkeypatch, name):
    def fail(descriptor):
        if os.fstat(descriptor).st_size == len(b"weights"):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    ends = bed.new(files={"model.pt": b"weights"}) + name, f"{bed.new()}/"
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        problem = bed.sync(*ends, is_complete=False, flush=True).problem
    assert "model.pt: it could not be flushed to the disk: Input/output error" in problem
    assert bed.sync(*ends, flush=True).copied
