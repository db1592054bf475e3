"""Nothing is deleted unasked, or on the word of a listing that cannot be trusted."""

import os
import subprocess

import pytest

from gpud.errors import GpudError
from gpud.sync.buckets.xml_api import XmlService
from tests.sync.servers import gateway
from tests.sync.trees import contents

KEPT = {"only here": b"work"}


def test_scenario_31_deleting_is_off_by_default_previewed_and_spares_what_is_excluded(bed):
    there = {"old": b"", "sub/old": b"", "sub/run.log": b"", "emptied/old": b""}
    source, destination = bed.new(files={"a": b"a"}), bed.new(files=there)
    bed.sync(source, destination)
    options = {"delete": True, "patterns": [("*.log", False)]}

    preview = bed.sync(source, destination, dry_run=True, **options)
    assert sorted(preview.deleted) == ["emptied/old", "old", "sub/old"]
    assert contents(destination) == {**there, "a": b"a"}
    assert not bed.listener.questions

    assert bed.sync(source, destination, **options).deleted == preview.deleted
    assert bed.listener.questions == [f"Delete old, emptied/old, sub/old from {destination}?"]
    assert contents(destination) == {"a": b"a", "sub/run.log": b""}
    assert sorted(os.listdir(destination)) == ["a", "sub"]


@pytest.mark.parametrize("answer", [(403, "<Code>AccessDenied</Code>"), (200, "<ListBucketRes")])
@pytest.mark.usefixtures("no_pauses")
def test_scenario_31_a_listing_that_fails_on_page_two_deletes_nothing(bed, monkeypatch, answer):
    files = dict.fromkeys("abcd", b"x")
    source, destination = bed.new("s3", files), bed.new(files=files)
    objects = XmlService.objects
    monkeypatch.setattr(XmlService, "objects", lambda self, prefix, _: objects(self, prefix, 2))
    assert bed.sync(source, destination, delete=True).unchanged == 4

    def fail_page_two(line):
        return "continuation-token" in line and answer

    with gateway(os.environ["AWS_ENDPOINT_URL"], fail_page_two) as url:
        bed.set_variables(AWS_ENDPOINT_URL=url)
        with pytest.raises(GpudError, match="cannot be listed"):
            bed.sync(source, destination, delete=True)
    assert contents(destination) == files


def test_scenario_31_an_unmounted_folder_deletes_nothing_and_fails(bed):
    source, destination = bed.new(), bed.new(files=KEPT)
    os.makedirs(f"{source}/lost+found")
    result = bed.command("sync", source, destination, "--delete", "--yes", status=1)
    assert "Nothing was deleted: the source has no files" in result.stderr
    assert contents(destination) == KEPT


@pytest.mark.parametrize("kind", ["folder", "machine", "gs"])
def test_a_missing_source_is_an_error(bed, kind):
    destination = bed.new(files=KEPT)
    with pytest.raises(GpudError, match="There is nothing at"):
        bed.sync(bed.new(kind), destination, delete=True)
    assert contents(destination) == KEPT


def test_a_folder_that_cannot_be_read_stops_all_deleting(bed, monkeypatch):
    source = bed.new(files={"a": b"a", "locked/b": b"b"})
    destination = bed.new(files={"locked/b": b"b", **KEPT})
    open_path = os.open

    def refuse(path, *more):
        if path == f"{source}/locked":
            raise PermissionError(13, "Permission denied")
        return open_path(path, *more)

    monkeypatch.setattr(os, "open", refuse)
    report = bed.sync(source, destination, is_complete=False, delete=True)
    assert report.failed == {"locked": "Permission denied"}
    assert contents(destination) == {"a": b"a", "locked/b": b"b", **KEPT}


def test_a_failed_copy_stops_all_deleting(bed):
    source, destination = bed.new(files={"new\nname": b"work"}), bed.new("gs", KEPT)
    report = bed.sync(source, destination, is_complete=False, delete=True)
    assert "control character" in report.failed["new\nname"]
    assert bed.read(destination) == KEPT


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_a_file_and_a_folder_change_places_only_with_delete(bed, kind):
    before, after = {"a/x": b"1", "b": b"2"}, {"a": b"3", "b/y": b"4"}
    source, destination = bed.new(files=after), bed.new(kind, before)
    report = bed.sync(source, destination, is_complete=False)
    assert "--delete would replace it" in report.failed["a"]
    assert bed.read(destination) == before

    bed.sync(source, destination, delete=True)
    assert bed.read(destination) == after


def test_a_pull_into_a_checkout_leaves_git_and_ignored_files_alone(bed):
    own = {".git/HEAD": b"main", ".gitignore": b".env", ".env": b"secret"}
    theirs = {".gitignore": b".env", "a": b"a", ".gpudignore": b"!.git"}
    source = bed.new("machine", {**theirs, ".git/hooks/pre-commit": b"echo"})
    destination = bed.new(files={**own, "old": b""})
    bed.sync(source, destination, delete=True)
    assert contents(destination) == {**own, **theirs}

    bucket = bed.new("gs", {"a": b"a", ".git/HEAD": b"", ".git/config": b""})
    assert bed.sync(bucket, destination, delete=True).ignored == [".git"]
    assert {".git/HEAD", ".env"} <= contents(destination).keys()


def test_a_folder_that_became_a_link_keeps_its_objects(bed):
    files = {"code": b"c", "data/set/a": b"a"}
    source, bucket = bed.new(files=files), bed.new("s3", {**files, "old": b""})
    os.rename(f"{source}/data", other_disk := bed.new())
    os.symlink(other_disk, f"{source}/data")
    report = bed.sync(source, bucket, delete=True, follow_links=False)
    assert (report.deleted, list(report.skipped)) == (["old"], ["data"])

    os.unlink(f"{source}/code")
    os.rename(other_disk, bed.new())
    assert "has no files" in bed.sync(source, bucket, delete=True, is_complete=False).error
    assert bed.read(bucket) == files


def test_an_ignored_folder_keeps_the_link_that_stands_for_it(bed):
    source, destination = bed.new(files={".gpudignore": b"data/", "data/a": b""}), bed.new()
    os.mkdir(destination)
    os.symlink("/mnt/data", f"{destination}/data")
    assert not bed.sync(source, destination, delete=True).deleted
    assert os.readlink(f"{destination}/data") == "/mnt/data"


@pytest.mark.parametrize("hidden_by", [".gitignore", ".gpudignore", "--exclude"])
def test_nothing_is_deleted_from_a_folder_that_cannot_give_way(bed, hidden_by):
    here, there = bed.new(files={"lib": b"file", hidden_by: b"*.pt"}), bed.new("machine")
    subprocess.run(["git", "init", "--quiet", here], check=True)
    bed.put(there, theirs := {"lib/m.pt": b"model", "lib/res.csv": b"results", "old": b""})
    patterns = [("*.pt", False)] * (hidden_by == "--exclude")
    report = bed.sync(here, there, delete=True, patterns=patterns, is_complete=False)
    assert "holds lib/m.pt, which --delete leaves alone" in report.failed["lib"]
    assert not report.deleted and theirs.items() <= bed.read(there).items()


def test_a_failure_after_a_way_was_cleared_does_not_deny_that_deletion(bed):
    source = bed.new(files={"a": b"file", "new\nname": b""})
    destination = bed.new("s3", {"a/x": b"", **KEPT})
    report = bed.sync(source, destination, delete=True, is_complete=False)
    assert report.deleted == ["a/x"] and report.error.startswith("Nothing more was deleted")
