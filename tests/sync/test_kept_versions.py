"""A version that was edited at the destination is kept, and the sync says where."""

import asyncio
import os
import subprocess
from itertools import permutations
from pathlib import Path

import pytest

from gpud.machines.sync_process import run_sync
from gpud.sync.display import report_as_lines
from gpud.sync.model import Options
from gpud.vm.sync.copier import Copier
from tests.sync.servers import refusal
from tests.sync.trees import MIB, contents, noise, write


@pytest.mark.parametrize("kind", ["folder", "machine", "s3", "az"])
def test_an_edit_at_the_destination_outlives_a_sync_and_a_delete(bed, kind):
    names = ["both", "only there", "sub/dropped", "plain", "plainly dropped"]
    here, there = bed.new(files=dict.fromkeys(names, b"v1")), bed.new(kind)
    bed.sync(here, there)
    edits = {"both": noise(5 * MIB), "only there": b"vm", "sub/dropped": b"3", "made twice": b"4"}
    bed.put(there, edits)
    write(here, dict.fromkeys(["both", "plain", "made twice"], b"v2"))
    for name in ("sub/dropped", "plainly dropped"):
        os.unlink(f"{here}/{name}")
    assert bed.sync(here, there, delete=True, dry_run=True).kept.keys() == edits.keys()

    report = bed.sync(here, there, delete=True)
    kept = {report.kept[name].removeprefix(f"{there}/"): edits[name] for name in edits}
    assert bed.read(there) == {**contents(here), **kept}
    assert report.kept["both"] in "".join(report_as_lines(report))

    again = bed.sync(here, there, delete=True)
    assert not (again.kept or again.copied or again.deleted)


def test_the_daemon_hears_where_the_version_of_a_single_file_is(bed):
    source, destination = bed.new(files={"a": b"v1"}), Path(bed.new(), "n" * 250)
    bed.sync(f"{source}/a", destination)
    destination.write_bytes(b"edit")
    ends, as_for_data = (f"{source}/a", str(destination)), Options(delete=True, only_copies=True)
    synced = asyncio.run(run_sync(bed.command.environment, *ends, as_for_data))
    ((name, kept_as),) = synced.kept.items()
    assert (synced.path(name), Path(kept_as).read_bytes()) == ("a", b"edit")
    assert destination.read_bytes() == b"v1"


def test_a_pull_keeps_an_edit_made_here_since_the_push(bed):
    here, there = bed.new(files={"a": b"v1", "touched": b"v1"}), bed.new()
    bed.sync(here, there)
    write(here, {"a": b"edit", "touched": b"v1"})
    (kept,) = bed.sync(there, here).kept.values()
    assert Path(kept).read_bytes() == b"edit"


@pytest.mark.parametrize("keep_changed", [False, True])
def test_a_file_that_was_only_touched_there_is_no_edit(bed, keep_changed):
    here, there = bed.new(files={"a": b"v1", "dropped": b"v1"}), bed.new("machine")
    bed.sync(here, there)
    for path in bed.path(there).iterdir():
        os.utime(path, (0, 0))
    write(here, {"a": b"v2"})
    os.unlink(f"{here}/dropped")
    bed.sync(here, there, delete=True, keep_changed=keep_changed)
    assert bed.read(there) == {"a": b"v2"}


def test_the_kept_version_of_an_ignored_file_does_not_leave_a_checkout(bed):
    here, there = bed.new(), bed.new(files={".gitignore": b".env", ".env": b"v1"})
    bed.sync(there, here)
    subprocess.run(["git", "init", "--quiet", here], check=True)
    write(here, {".env": b"secret"})
    (kept,) = bed.sync(there, here).kept.values()
    report = bed.sync(here, bed.new())
    assert list(report.copied) == [".gitignore"] and os.path.basename(kept) in report.ignored


def test_an_edit_that_cannot_be_kept_is_not_overwritten(bed):
    here, there = bed.new(files={"a": b"v1"}), bed.new("s3")
    with bed.behind(lambda call: "gpud-kept" in call.line and refusal(403, "AccessDenied")):
        bed.sync(here, there)
        bed.put(there, {"a": b"edit"})
        assert "AccessDenied" in bed.sync(here, there, is_complete=False).failed["a"]
    assert bed.read(there) == {"a": b"edit"}


def test_a_file_system_without_hard_links_keeps_it_too(bed, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    test_a_pull_keeps_an_edit_made_here_since_the_push(bed)


def test_an_edit_made_during_the_sync_fails_it_and_is_kept_by_the_next(bed, monkeypatch):
    here, there = bed.new(files={"a": b"1"}), bed.new()
    bed.sync(here, there)
    write(here, {"a": b"22", "new": b"22"})
    copy, edits = Copier.copy, {"a": b"edit", "new": b"edit"}
    with monkeypatch.context() as patch:
        patch.setattr(Copier, "copy", lambda *a: write(there, edits) and copy(*a))
        assert bed.sync(here, there, is_complete=False).failed.keys() == edits.keys()
    assert contents(there) == edits
    assert bed.sync(here, there).kept.keys() == edits.keys()


def test_two_names_of_one_file_are_both_replaced(bed):
    here, there = bed.new(files={"a": b"new", "b": b"new"}), bed.new(files={"a": b"1"})
    os.link(f"{there}/a", f"{there}/b")
    kept = {os.path.basename(each): b"1" for each in bed.sync(here, there).kept.values()}
    assert contents(there) == contents(here) | kept


def test_a_folder_that_holds_an_edit_does_not_give_way_to_a_file(bed):
    here, there = bed.new(files={"a/x": b"v1"}), bed.new()
    bed.sync(here, there)
    write(there, {"a/x": b"edit"})
    os.renames(f"{here}/a/x", f"{here}/x")
    write(here, {"a": b"file"})
    assert "holds" in bed.sync(here, there, delete=True, is_complete=False).failed["a"]
    assert contents(there)["a/x"] == b"edit"


PARTS = ["", "/src", "/src/a"]


@pytest.mark.parametrize(("first", "second"), list(permutations(PARTS, 2)))
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_sync_of_a_part_or_the_whole_keeps_an_edit_and_nothing_else(
    bed, first, second, is_edited
):
    here, there = bed.new(files={"src/a": b"v1"}), bed.new()
    bed.sync(here + first, there + first)
    for version in (b"v2", b"v3"):
        write(here, {"src/a": version})
        write(there, {"src/a": b"edit"} if is_edited else {})
        kept = bed.sync(here + second, there + second).kept.values()
        assert [Path(each).read_bytes() for each in kept] == [b"edit"] * is_edited
        assert contents(there)["src/a"] == version
        first, second = second, first


def test_a_delete_in_a_subfolder_keeps_an_edit_made_since_the_whole_was_synced(bed):
    here, there = bed.new(files={"src/a": b"v1", "src/b": b"v1"}), bed.new()
    bed.sync(here, there)
    write(there, {"src/a": b"edit"})
    os.unlink(f"{here}/src/a")
    (kept,) = bed.sync(f"{here}/src", f"{there}/src", delete=True).kept.values()
    assert Path(kept).read_bytes() == b"edit"


@pytest.mark.parametrize("kind", ["folder", "machine", "s3", "az"])
def test_a_second_source_does_not_overwrite_the_files_of_the_first(bed, kind):
    same, there = {"same": noise(17 * MIB)}, bed.new(kind)
    bed.sync(bed.new(files={"loss": b"run 1", **same}), there)
    report = bed.sync(bed.new(files={"loss": b"run 2", **same}), there)
    kept = report.kept["loss"].removeprefix(f"{there}/")
    assert bed.read(there) == {"loss": b"run 2", kept: b"run 1", **same}


def test_many_kept_versions_take_two_lines_with_a_command_that_drops_them(bed):
    names = [str(number) for number in range(50)]
    here, there = (bed.new(files=dict.fromkeys(names, each)) for each in (b"new", b"stale"))
    kept, _ = report_as_lines(bed.sync(here, there))
    assert len(contents(there)) == 100
    subprocess.run(kept.split("`")[1], shell=True, check=True)
    assert contents(there) == contents(here)
