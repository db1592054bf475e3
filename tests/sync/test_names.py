"""Links, odd names, and names that must not lead anywhere."""

import os

import pytest

from gpud.errors import GpudError
from gpud.sync.channels import Channel
from gpud.vm.sync.entries import FILE, FOLDER, LINK, Entry
from gpud.vm.sync.tree import Tree
from tests.sync.trees import contents

LINKS = {"dangling": "nowhere", "loop": "loop", "to folder": "sub", "absolute": "/"}
COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def with_links(bed):
    top = bed.new(files={"sub/a": b"a"})
    for name, target in LINKS.items():
        os.symlink(target, f"{top}/{name}")
    os.mkfifo(f"{top}/pipe")
    os.mkdir(f"{top}/empty")
    return top


def test_links_empty_folders_and_any_name_survive_a_machine(bed):
    first, machine, last = with_links(bed), bed.new("machine"), bed.new()
    odd = dict.fromkeys(["new\nline", os.fsdecode(b"\xff"), "back\\slash", "x" * 255], b"odd")
    bed.put(first, odd)
    assert list(bed.sync(first, machine).skipped) == ["pipe"]
    bed.sync(machine, last)
    assert contents(last) == {"sub/a": b"a", **LINKS, **odd}
    assert os.path.isdir(f"{last}/empty")
    assert not bed.sync(machine, last).copied


def test_scenario_34_all_that_a_bucket_cannot_hold_is_listed(bed):
    bucket = bed.new("gs")
    assert bed.sync(with_links(bed), bucket).skipped.keys() == {*LINKS, "pipe", "empty"}
    assert bed.read(bucket) == {"sub/a": b"a"}


def test_a_name_that_azure_would_change_is_reported(bed):
    source, bucket = bed.new(files={"a\\b": b"", "dot.": b"", "fine": b""}), bed.new("az")
    assert bed.sync(source, bucket, is_complete=False).failed.keys() == {"a\\b", "dot."}
    assert bed.read(bucket) == {"fine": b""}


def test_scenario_34_folder_markers_become_folders(bed):
    markers = {"": b"", "full/": b"", "empty/": b"", "bare": b""}
    files = {"full/a": b"a", "bare/b": b"b"}
    source, destination = bed.new("gs", {**markers, **files}), bed.new()
    bed.sync(source, destination)
    assert contents(destination) == files
    assert os.path.isdir(f"{destination}/empty")

    bed.sync(bed.new(files={"empty": b"now a file"}), source, delete=True)
    assert bed.read(source)["empty"] == b"now a file"
    assert "empty/" not in bed.read(source)


def test_keys_that_are_no_paths_are_reported_and_the_rest_is_copied(bed):
    keys = {"../escaped": b"x", "a//b": b"x", "clash": b"x", "clash/inner": b"i", "fine": b"f"}
    source, outer = bed.new("gs", keys), bed.new()
    report = bed.sync(source, f"{outer}/inner", is_complete=False)
    assert report.failed.keys() == {"../escaped", "a//b", "clash"}
    assert contents(outer) == {"inner/clash/inner": b"i", "inner/fine": b"f"}


@pytest.mark.parametrize("kind", ["machine", "s3"])
def test_scenario_34_spellings_and_cases_are_stored_unchanged(bed, kind):
    files = {COMPOSED: b"1", DECOMPOSED: b"2", "Read": b"3", "read": b"4"}
    source, destination = bed.new(files=files), bed.new(kind)
    if contents(source) != files:
        pytest.skip("this file system folds names")
    bed.sync(source, destination)
    assert bed.read(destination) == files


def test_scenario_34_a_destination_that_folds_names_reports_collisions(bed, monkeypatch):
    monkeypatch.setattr(Tree, "folding", lambda _: (True, True))
    files = {COMPOSED: b"1", DECOMPOSED: b"2", "A/x": b"3", "a/y": b"4", "README": b"5"}
    source, destination = bed.new("gs", files), bed.new(files={"readme": b"mine"})
    for _ in range(2):
        report = bed.sync(source, destination, is_complete=False, delete=True)
        assert report.failed.keys() == {COMPOSED, "a", "a/y", "README"}
        assert "same name as readme" in report.failed["README"]
        assert contents(destination) == {DECOMPOSED: b"2", "A/x": b"3", "readme": b"mine"}


def test_nothing_is_written_through_a_link_at_the_destination(bed):
    outside = bed.new(files={"file": b"precious"})
    source = bed.new(files={"folder/file": b"new", "file": b"new"})
    destination = bed.new(files={"other": b""})
    os.symlink(outside, f"{destination}/folder")
    os.symlink(f"{outside}/file", f"{destination}/file")
    report = bed.sync(source, destination, is_complete=False)
    assert "folder/file" in report.failed
    assert os.readlink(report.kept["file"]) == f"{outside}/file"
    os.unlink(report.kept["file"])
    (refusal,) = Tree(destination).write_files([(Entry("folder/file", FILE, 1, 0, 0, ""), b"x")])
    assert "is a link" in str(refusal)

    bed.sync(source, destination, delete=True)
    assert contents(destination) == contents(source)
    assert contents(outside) == {"file": b"precious"}


@pytest.mark.parametrize("kind", ["folder", "machine"])
def test_a_destination_that_is_a_link_is_followed_only_to_a_folder(bed, kind):
    source, runs = bed.new(files={"latest.pt": b"ten"}), bed.new(kind, {"epoch9.pt": b"nine"})
    unmounted = bed.new()
    for name, target in (("latest.pt", "epoch9.pt"), ("disk", unmounted)):
        (bed.path(runs) / name).symlink_to(target)
    file = f"{source}/latest.pt"
    for ends in ((file, ""), (file, "/latest.pt"), (file, "/disk/"), (source, "/disk")):
        with pytest.raises(GpudError, match="is a link to"):
            bed.sync(ends[0], runs + ends[1])
    assert bed.read(runs)["epoch9.pt"] == b"nine"
    assert not os.path.exists(unmounted)

    os.mkdir(unmounted)
    bed.sync(source, f"{runs}/disk")
    assert contents(unmounted) == {"latest.pt": b"ten"}


@pytest.mark.parametrize(
    "listed",
    [
        [("../escaped", FILE, "")],
        [("..", FOLDER, ""), ("../escaped", FILE, "")],
        [("/absolute", FILE, "")],
        [("up", LINK, ".."), ("up/escaped", FILE, "")],
        [("nul\0", FILE, "")],
        [("\ud800", FILE, "")],
        [("excluded", FILE, "")],
        [("a", "device", "")],
    ],
)
def test_a_machine_that_lists_impossible_names_is_refused(bed, monkeypatch, listed):
    source, outer = bed.new("machine", {"a": b""}), bed.new(files={"inner/kept": b""})
    call = Channel.call

    def with_false_listing(self, path, method, *arguments):
        reply = call(self, path, method, *arguments)
        if method == "walk":
            reply[0] = [[name, kind, 0, 0, 0o644, "0 0 0", to, None] for name, kind, to in listed]
        return reply

    monkeypatch.setattr(Channel, "call", with_false_listing)
    with pytest.raises(GpudError, match="lab sent a reply that makes no sense"):
        bed.sync(source, f"{outer}/inner", delete=True, patterns=[("excluded", False)])
    assert contents(outer) == {"inner/kept": b""}


def test_a_path_on_a_machine_reaches_no_shell(bed):
    source = bed.new("machine", {"a": b"a"})
    name = "it's $(echo x) `echo y`; *"
    bed.sync(source, f"lab:~/{name}")
    assert contents(bed.machine_folder / "home" / name) == {"a": b"a"}
