"""A link that leads out of the source arrives as what it leads to, or is named."""

import os

import pytest

from gpud.sync import links
from gpud.sync.display import report_as_lines
from tests.support.checkouts import git, private_key
from tests.sync.trees import MIB, contents, noise, write


def link(top, targets):
    for name, target in targets.items():
        os.symlink(target, os.path.join(top, name))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "end"), [("folder", "machine"), ("machine", "folder"), ("machine", "gs")]
)
def test_what_a_link_leads_to_is_copied_once(bed, start, end):
    large = noise(5 * MIB)
    far = bed.new(files={"blob": large, "set/a": b"a"})
    source, destination = bed.new(start, {"sub/b": b"b"}), bed.new(end)
    top = bed.path(source)
    link(top, {"model": f"../{os.path.basename(far)}/blob", "sub/data": f"{far}/set"})
    link(top, {"inside": top / "sub/b"})
    link(far, {"set/back": top / "sub", "set/self": f"{far}/set"})
    bed.sync(source, destination)
    expected = {"sub/b": b"b", "model": large, "sub/data/a": b"a"}
    relative = {"inside": "sub/b", "sub/data/back": "..", "sub/data/self": "."}
    assert bed.read(destination) == expected | ({} if end == "gs" else relative)
    assert not bed.sync(source, destination, checksum=True).copied

    write(far, {"set/a": b"changed"})
    assert list(bed.sync(source, destination).copied) == ["sub/data/a"]


def test_a_link_brings_no_secret_and_nothing_ignored(bed):
    files = dict.fromkeys(["lib/a.py", "lib/.env", "lib/big", ".aws/config"], b"")
    far = bed.new(files={**files, ".gitignore": b".env\n", "lib/key": private_key()})
    git(far, "init", "-q")
    source = bed.new(files={".gpudignore": b".gpudignore\nlib/big\nfolder/\n"})
    link(source, {"lib": f"{far}/lib", "folder": f"{far}/lib", "config": f"{far}/.aws/config"})
    link(source, {"key": f"{far}/lib/key"})
    destination = bed.new("machine", {"lib/.env": b"theirs", "lib/old": b""})
    report = bed.sync(source, destination, delete=True)
    assert bed.read(destination) == {"lib/a.py": b"", "lib/.env": b"theirs"}
    assert report.skipped.keys() == {"config", "key", "lib/key"}
    assert {"folder", "lib/.env", "lib/big"} <= set(report.ignored)


def test_a_large_folder_is_followed_only_when_asked_and_a_kept_link_is_named(bed, monkeypatch):
    monkeypatch.setattr(links, "LARGEST_LINKED_BYTES", 3)
    source, far = bed.new(files={"a": b""}), bed.new(files={"set": b"1234"})
    link(source, {"data": far, "up": "..", "theirs": "/nonexistent/data"})
    report = bed.sync(source, destination := bed.new("machine"))
    assert report.skipped["data"].endswith("add --follow-links")
    assert report.outside_links == {"up": "..", "theirs": "/nonexistent/data"}
    assert list(bed.sync(source, destination, follow_links=True).copied) == ["data/set"]

    report = bed.sync(source, beside := bed.new())
    assert contents(beside)["data"] == far
    assert any(f"data -> {far}" in line for line in report_as_lines(report))


def test_links_at_the_destination_outlast_a_push_and_a_pull(bed):
    far = bed.new(files={"set/a": b"a", "file": b"f"})
    here, there = bed.new(files={"code": b""}), bed.new("machine", {"code": b""})
    link(here, {"data": f"{far}/set", "file": f"{far}/file", "mount": f"{far}/file"})
    link(bed.path(there), {"mount": f"{far}/file"})
    before = contents(here)
    assert list(bed.sync(here, there).skipped) == ["mount"]
    assert not bed.sync(there, here, delete=True).copied
    assert contents(here) == before


def test_a_link_that_a_machine_brought_here_is_never_followed(bed):
    source, here, private = bed.new("machine", {"a": b""}), bed.new(), bed.new(files={"x": b"x"})
    link(bed.path(source), {"planted": private})
    bed.sync(source, here, follow_links=False)
    os.rename(here, moved := bed.new())
    link(moved, {"own": f"{private}/x"})
    report = bed.sync(moved, there := bed.new("machine"), follow_links=True)
    assert bed.read(there) == {"a": b"", "planted": private, "own": b"x"}
    assert report.outside_links == {"planted": private}
