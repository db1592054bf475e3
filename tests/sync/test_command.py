"""`gpud sync` and `gpud bucket`, as typed."""

import ast
import json
import os
import pty
import sys
import uuid
from contextlib import nullcontext
from pathlib import Path

import pytest
from click.testing import CliRunner

from gpud.cli.bucket import bucket
from gpud.cli.sync import sync
from gpud.errors import GpudError, UsageError
from gpud.sync.display import Display
from gpud.sync.measure import measure_bucket
from gpud.sync.places import BucketPlace, FolderPlace, MachinePlace, parse_place
from gpud.vm import sync as agent
from gpud.vm.packing import sources_of
from gpud.vm.sync import copier
from tests.support.waiting import eventually
from tests.sync.trees import MIB, contents, noise, write


def typed(command, *arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


@pytest.mark.slow
def test_a_sandbox_machine_takes_a_folder_and_is_woken_to_give_it_back(gpud, tmp_path):
    files = {"code/train.py": b"print(1)", "weights": noise(5 * MIB)}
    gpud("up", "lab", "--yes")
    assert "Copied 2 files (5.0 MiB)" in gpud("sync", write(tmp_path / "a", files), "lab:w").stdout
    gpud("stop", "lab")

    for status, words, *arguments in (
        (1, "stopped", "lab:w", tmp_path / "b", "--no-wake"),
        (1, "stopped", "lab:w", tmp_path / "b", "--dry-run"),
        (1, "There is nothing at", tmp_path / "typo", "lab:w"),
        (2, "lacks a slash", "lab:w", "s3:/typo"),
        (2, "is not a pattern", "lab:w", tmp_path / "b", "--exclude="),
        (2, "need a bucket", "lab:w", tmp_path / "b", "--detach"),
        (2, "No machine is called", "lab:w", "typo:w"),
    ):
        refusal = gpud("sync", *arguments, status=status).stderr
        assert words in refusal
        assert "Waking" not in refusal

    woken = gpud("sync", "lab:w", tmp_path / "b", "--json")
    assert "Waking lab" in woken.stderr
    assert json.loads(woken.stdout)["copied"] == sorted(files)
    assert contents(tmp_path / "b") == files


def test_a_dry_run_lists_and_deleting_needs_an_answer(bed):
    source, destination = bed.new(files={"new\x1b[2J": b"123"}), bed.new(files={"old": b""})
    assert bed.command("sync", source, destination, "--delete", "-n").stdout.splitlines() == [
        "copy    new [2J",
        "delete  old",
        "Would copy 1 file (3 B); 1 to delete.",
    ]
    assert "--yes" in bed.command("sync", source, destination, "--delete", status=2).stderr
    assert contents(destination) == {"old": b""}


def test_json_tells_of_conflicts_which_are_no_failure(bed):
    source, destination = bed.new(files={"a": b"1", "b": b"2"}), bed.new(files={"a": b"theirs"})
    report = bed.command.json("sync", source, destination, "--keep-changed")
    assert (report["complete"], report["copied"], report["bytes"]) == (True, ["b"], 1)
    assert [conflict["path"] for conflict in report["conflicts"]] == ["a"]


def test_watch_pushes_each_edit_and_reports_a_line_for_it(bed):
    source, machine = bed.new(files={"a": b"1", ".gpudignore": b"*.swp"}), bed.new("machine")
    with bed.command.spawn("sync", source, machine, "--watch", "--keep-changed", "--json") as watch:
        try:
            assert json.loads(watch.stdout.readline())["copied"] == [".gpudignore", "a"]
            for name in ("a", "b"):
                write(source, {"edit.swp": b"2"})
                os.replace(f"{source}/edit.swp", f"{source}/{name}")
                assert json.loads(watch.stdout.readline())["copied"] == [name]
                assert bed.read(machine)[name] == b"2"
        finally:
            watch.terminate()
        assert watch.wait(60) == 143


def test_a_terminal_shows_the_rate_and_the_time_left(monkeypatch):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "w") as stderr:
        monkeypatch.setattr(sys, "stderr", stderr)
        display = Display(None)
        display.begin(4, 100 * MIB)
        display.advance(1, 25 * MIB)
        line = eventually(lambda: b"1/4" in (text := shown.read(1000)) and text.decode())
        display.clear()
    assert "#####...............  25% of 100.0 MiB" in line
    assert "iB/s" in line
    assert "s left" in line


@pytest.mark.parametrize(("limit", "seconds"), [("2M", 3), ("1024", 6), ("3 MB/s", 2)])
def test_bwlimit_spreads_the_bytes_over_time(bed, monkeypatch, limit, seconds):
    class Clock:
        latest = 0

        def monotonic(self):
            return 0

        def sleep(self, wait_s):
            self.latest = max(self.latest, wait_s)

    monkeypatch.setattr(copier, "time", clock := Clock())
    source = bed.new(files={"large": bytes(5 * MIB), "small": bytes(MIB)})
    typed(sync, source, bed.new(), "--bwlimit", limit)
    assert clock.latest == pytest.approx(seconds)


@pytest.mark.parametrize("limit", ["0", "fast", "-1M", "10Mbit", "10Mb/s"])
def test_a_limit_that_is_no_speed_in_bytes_is_refused(limit):
    assert "is not a speed" in typed(sync, "a", "b", f"--bwlimit={limit}").output


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("./a:b", FolderPlace("./a:b")),
        ("lab:", MachinePlace("lab", ".")),
        ("S3://data/a b/", BucketPlace("aws", "data", "a b/")),
        (
            "https://acct.blob.core.windows.net/box/a%20b?sv=1&sig=x",
            BucketPlace(
                "azure", "box", "a b", "acct", "https://acct.blob.core.windows.net", "sv=1&sig=x"
            ),
        ),
    ],
)
def test_places(text, place):
    assert parse_place(text) == place


@pytest.mark.parametrize(
    "text",
    ["", "s3://", "s3:/b", "ftp://b/a", "s3://b/../c", "me@lab:a", "https://x.test/a?sig=secret"],
)
def test_what_names_no_place_is_refused_without_showing_a_secret(text):
    with pytest.raises(UsageError) as refusal:
        parse_place(text)
    assert "secret" not in str(refusal.value)


def test_ends_that_overlap_or_differ_in_kind_are_refused(bed):
    top = bed.new(files={"sub/a": b"a", "file": b""})
    os.symlink(top, alias := bed.new())
    for source, destination in ((top, alias), (top, f"{top}/sub/new"), (f"{top}/sub", top)):
        with pytest.raises(UsageError, match="one is inside the other"):
            bed.sync(source, destination, delete=True)
    with pytest.raises(UsageError, match=r"is a folder, but .* is a file"):
        bed.sync(f"{top}/sub", f"{top}/file")


@pytest.mark.parametrize(
    ("scheme", "region"), [("s3", "us-east-1"), ("gs", "us-west1"), ("az", None)]
)
def test_a_bucket_is_made_near_the_machine_listed_and_measured(bed, scheme, region):
    cloud = {"s3": "aws", "gs": "gcp", "az": "azure"}[scheme]
    bed.log_in(scheme)
    bed.machines["lab"] = {"cloud": cloud, "region": region}
    url = f"{scheme}://b{uuid.uuid4().hex}"
    with pytest.raises(GpudError, match="gpud bucket create"):
        bed.sync(bed.new(files={"a": b""}), url)

    with bed.google() if scheme == "gs" else nullcontext():
        assert json.loads(typed(bucket, "create", url, "--json").stdout)["region"] == region
    bed.log_in(scheme)
    if scheme == "s3":
        with pytest.raises(GpudError, match="already exists"):
            typed(bucket, "create", url)
    assert url in typed(bucket, "ls", f"{scheme}://").stdout
    bed.put(f"{url}/top", {"data/a": b"12", "data/b": b"345", "database": b"6"})
    listed = json.loads(typed(bucket, "ls", f"{url}/top/data", "--json").stdout)
    assert listed == [{"key": "top/data/a", "size": 2}, {"key": "top/data/b", "size": 3}]
    assert measure_bucket(f"{url}/top/data") == (5, cloud, region)
    with pytest.raises(GpudError, match="There is nothing at"):
        measure_bucket(f"{url}/top/dat")


def test_a_bucket_needs_a_region_where_the_machines_do_not_agree(bed):
    bed.machines.update(a={"cloud": "aws", "region": "r1"}, b={"cloud": "aws", "region": "r2"})
    with pytest.raises(UsageError, match=r"are in r1, r2\. Add --near"):
        typed(bucket, "create", "s3://name")


def test_the_agent_needs_only_the_standard_library_of_python_3_8():
    sent_along = {path[:-3].replace("/", ".") for path in sources_of("gpud.vm.sync.agent")}
    for path in Path(agent.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", node.names[0].name)
                is_standard = module.partition(".")[0] in sys.stdlib_module_names
                assert is_standard or module in sent_along or module.startswith(agent.__name__), (
                    path
                )
