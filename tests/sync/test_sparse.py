"""A sparse file arrives sparse, and its holes are not sent."""

import filecmp
import os

import pytest

from gpud.vm.sync.entries import CHUNK, Broken
from gpud.vm.sync.tree import Tree
from tests.sync.trees import MIB, noise


def write_sparse(path, size, *offsets):
    path.parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        for offset in offsets:
            file.seek(offset)
            file.write(noise(4096, offset))
        file.truncate(size)
    return path


def assert_arrived_sparse(original, copy):
    assert filecmp.cmp(original, copy, shallow=False)
    assert copy.stat().st_blocks * 512 <= original.stat().st_blocks * 512 + 16384


@pytest.mark.parametrize("kinds", [("folder", "machine"), ("machine", "folder")])
def test_sparse_files_of_any_size_arrive_sparse(bed, kinds):
    source, destination = map(bed.new, kinds)
    shapes = {
        "large": (40_000_000, 0),
        "data at the end": (3 * CHUNK + 4096, 3 * CHUNK),
        "across two parts": (3 * CHUNK + 1, CHUNK - 100),
        "nothing": (2 * CHUNK,),
        "medium": (3 * MIB, MIB + 1),
        "small": (300_000, 100_000),
    }
    for name, shape in shapes.items():
        write_sparse(bed.path(source) / name, *shape)
    assert bed.sync(source, destination).resumed_bytes == 0
    for name in shapes:
        assert_arrived_sparse(bed.path(source) / name, bed.path(destination) / name)


def test_holes_are_neither_read_nor_need_room(bed, monkeypatch):
    source, destination = bed.new(), bed.new()
    write_sparse(bed.path(source) / "table", 300_000_000, 0)
    room = os.statvfs_result((4096, 4096, 10**6, 100, 100, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: room)
    read_range, offsets = Tree.read_range, []
    monkeypatch.setattr(Tree, "read_range", lambda *a: offsets.append(a[2]) or read_range(*a))
    bed.sync(source, destination)
    status = os.stat(f"{destination}/table")
    assert (offsets, status.st_size) == ([0], 300_000_000)
    assert status.st_blocks * 512 <= 16384


def test_a_sparse_file_comes_back_sparse_from_a_bucket(bed):
    source, bucket, machine = bed.new(), bed.new("s3"), bed.new("machine")
    original = write_sparse(bed.path(source) / "table", 3 * CHUNK, CHUNK + 5)
    bed.sync(source, bucket)
    bed.sync(bucket, machine)
    assert_arrived_sparse(original, bed.path(machine) / "table")


def test_what_a_power_cut_left_in_a_hole_is_overwritten(bed, monkeypatch):
    def cut_off(*_):
        raise Broken("the line went dead")

    source, destination = bed.new(), bed.new()
    original = write_sparse(bed.path(source) / "table", 2 * CHUNK, 0)
    with monkeypatch.context() as patch:
        patch.setattr(Tree, "finish", cut_off)
        bed.sync(source, destination, is_complete=False)
    (partial,) = bed.path(destination).glob(".gpud-*.part")
    with open(partial, "r+b") as file:
        file.seek(MIB)
        file.write(b"junk")
    bed.sync(source, destination)
    assert filecmp.cmp(original, f"{destination}/table", shallow=False)
