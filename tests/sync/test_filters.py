import subprocess

import pytest

from gpud.errors import UsageError
from tests.support.needs import program
from tests.sync.trees import contents, write

FILES = ["a.py", "a.pt", "best.pt", "src/b.py", "src/b.pt", "tests/c.py", "logs/x/y.txt"]
PROJECT = {
    ".gitignore": b"*.pt\n!best.pt\n/logs\nbuild/\ndata/**\n!data/keep\n\\#odd\n[\n",
    "src/.gitignore": b"*\n!*/\n!*.py\n!b.pt\n",
    **dict.fromkeys(FILES, b""),
    **dict.fromkeys(["src/deep/d.py", "src/deep/d.txt", "src/logs/e.py", "tests/build"], b""),
    **dict.fromkeys(["build/best.pt", "data/keep", "data/raw", "#odd"], b""),
    "sets/.gitignore": b"data/**\n!data/**/\n!data/**/*.dvc\n",
    **dict.fromkeys(["sets/data/raw/set.dvc", "sets/data/raw/set.bin"], b""),
}


@pytest.mark.parametrize(
    ("flags", "copied"),
    [
        ("--exclude *.pt --exclude ./logs/", "a.py src/b.py tests/c.py"),
        ("--include *.pt", "a.pt best.pt src/b.pt"),
        ("--include *.py --exclude tests", "a.py src/b.py"),
        ("--exclude *.p? --include best.pt", "best.pt logs/x/y.txt"),
        ("--exclude * --include src", "src/b.py src/b.pt"),
        ("--include /*.py --exclude *", "a.py"),
    ],
)
def test_flags_work_in_the_order_typed(bed, flags, copied):
    source, destination = bed.new(files=dict.fromkeys(FILES, b"")), bed.new()
    bed.command("sync", source, destination, *flags.split())
    assert contents(destination).keys() == set(copied.split())


def test_flags_apply_to_a_bucket_and_leave_no_empty_folders(bed):
    source, destination = bed.new("gs", dict.fromkeys(FILES, b"")), bed.new()
    bed.sync(source, destination, patterns=[("*.py", True), ("tests/", False)])
    found = {str(path.relative_to(destination)) for path in bed.path(destination).rglob("*")}
    assert found == {"a.py", "src", "src/b.py"}


@pytest.mark.parametrize("kind", ["folder", "machine"])
def test_a_project_copies_what_git_would_add(bed, kind):
    source, destination = bed.new(kind, PROJECT), bed.new()
    git = [program("git"), "-C", bed.path(source), "-c", "core.excludesFile="]
    subprocess.run([*git, "init", "-q"], check=True)
    listed = subprocess.check_output([*git, "ls-files", "-oz", "--exclude-standard"], text=True)
    report = bed.sync(source, destination, ignore_files=True)  # That machine has no git.
    assert contents(destination).keys() == set(listed.split("\0")[:-1])
    assert {".git", "logs", "a.pt"} <= set(report.ignored)


def test_gpudignore_has_the_last_word_however_it_was_saved(bed):
    ignores = {".gitignore": b"*.pt\n", ".gpudignore": b"\xef\xbb\xbf!a.pt\r\ntests/ \r\nlogs\r\n"}
    source, destination = bed.new(files={**ignores, **dict.fromkeys(FILES, b"")}), bed.new("gs")
    bed.put(destination, {"logs/theirs": b""})
    bed.sync(source, destination, delete=True)
    assert bed.read(destination).keys() == {*ignores, "a.py", "a.pt", "src/b.py", "logs/theirs"}


def test_plain_data_skips_nothing_unasked(bed):
    files = {".gitignore": b"*", "result": b"", "sub/.git/HEAD": b"", "sub/.gpudignore": b"*"}
    source, destination = bed.new(files=files), bed.new()
    assert not bed.sync(source, destination, ignore_files=True).copied
    bed.sync(source, destination)
    assert contents(destination) == files
    assert "--ignore-files" in bed.listener.notes[0]

    write(source, {".git/HEAD": b""})
    assert list(bed.sync(source, destination, ignore_files=False).copied) == [".git/HEAD"]


@pytest.mark.parametrize("pattern", ["", "a\\", "[z-a]"])
def test_a_pattern_that_means_nothing_is_refused(bed, pattern):
    with pytest.raises(UsageError, match="is not a pattern"):
        bed.sync(bed.new(files={"a": b""}), bed.new(), patterns=[(pattern, False)])
