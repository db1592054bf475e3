"""In a checkout git decides what is sent, and a pull takes what git ignores."""

import os
from pathlib import Path

import pytest

from gpud.errors import GpudError
from tests.support.checkouts import git
from tests.sync.trees import contents, write


def checkout(bed, ignored, names, kind="folder"):
    end = bed.new(kind, {".gitignore": ignored.encode(), **dict.fromkeys(names.split(), b"")})
    git(bed.path(end), "init", "-q")
    return end


def copied(bed, source, **options):
    return bed.sync(source, bed.new(), dry_run=True, **options).copied.keys() - {".gitignore"}


def test_each_of_gits_sources_of_patterns_counts(bed, tmp_path):
    names = "a.py .env forced.pt other.pt mine global :odd* data/raw/set.dvc data/raw/x logs/kept"
    top = checkout(bed, ".env\n*.pt\nlogs/\n:*\ndata/**\n!data/**/\n!data/**/*.dvc\n", names)
    write(top, {"logs/other": b"", ".git/info/exclude": b"mine\n"})
    write(tmp_path, {"config/git/ignore": b"global\n"})
    git(top, "add", "-f", "forced.pt", "logs/kept")
    bed.set_variables(XDG_CONFIG_HOME=str(tmp_path / "config"), GIT_INDEX_FILE="/nonexistent")
    assert copied(bed, top) == {"a.py", "forced.pt", "data/raw/set.dvc", "logs/kept"}


def test_a_folder_inside_a_checkout_follows_it_unless_all_its_files_are_ignored(bed):
    names = "exp/a.py exp/.env data/set data/.env runs/.gitkeep runs/1/model.pt"
    top = checkout(bed, ".env\n/data\n*.pt\n", names)
    report = bed.sync(f"{top}/exp", bed.new())
    assert (list(report.copied), report.ignored) == (["a.py"], [".env"])
    assert copied(bed, f"{top}/data") == {"set"}
    assert copied(bed, f"{top}/runs") == {".gitkeep", "1/model.pt"}


def test_submodules_nested_repositories_and_worktrees_answer_for_themselves(bed):
    library = checkout(bed, "*.so\n", "lib.pt")
    git(library, "add", ".")
    git(library, "commit", "-qm", "first")
    top = checkout(bed, "*.pt\nhidden/\n", "a.py")
    git(top, "submodule", "add", "-q", library, "module")
    for name in ("nested", "hidden"):
        git(top, "clone", "-q", library, name)
    write(top, {"module/built.so": b"", "nested/built.so": b""})
    inner = {f"{x}/{name}" for x in ("module", "nested") for name in ("lib.pt", ".gitignore")}
    assert copied(bed, top) == {"a.py", ".gitmodules", *inner}

    git(library, "worktree", "add", "-q", worktree := bed.new())
    write(library, {".git/info/exclude": b"mine\n"})
    assert copied(bed, write(worktree, {"mine": b"", "new.py": b""})) == {"lib.pt", "new.py"}


def test_gpudignore_overrules_git_both_ways(bed):
    top = checkout(bed, "*.pt\ndata/\n", "a.py a.pt b.pt data/x data/y src/c.py src/c.pt")
    git(top, "add", "a.py")
    write(top, {".gpudignore": b".gpudignore\na.py\n!a.pt\n!data\ndata/y\n!src\n"})
    assert copied(bed, top) == {"a.pt", "data/x", "src/c.py"}


def test_a_checkouts_settings_run_no_program(bed, tmp_path):
    top = checkout(bed, "", "a.py")
    git(top, "add", "a.py")
    git(top, "config", "core.fsmonitor", f"touch {tmp_path}/ran; false")
    assert copied(bed, top) == {"a.py"}
    assert not (tmp_path / "ran").exists()
    git(top, "ls-files")
    assert (tmp_path / "ran").exists()


def test_where_git_cannot_answer_nothing_is_sent(bed, monkeypatch):
    top = checkout(bed, ".env\n", "exp/a.py exp/.env")
    write(top, {".git/index": b"damaged" * 10})
    with pytest.raises(GpudError, match=r"git cannot read the checkout .*index"):
        copied(bed, top)
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(GpudError, match="Install git"):
        copied(bed, f"{top}/exp")


@pytest.mark.parametrize("kind", ["folder", pytest.param("gs", marks=pytest.mark.slow)])
def test_delete_spares_what_the_sources_git_would_ignore(bed, kind):
    top = checkout(bed, "*.pt\n/exp/runs/\n", "exp/a.py")
    os.symlink("a.py", f"{top}/exp/link")
    spared = dict.fromkeys(["runs/1/log", "old/deep/model.pt", "b.pt"], b"")
    destination = bed.new(kind, {**spared, "old/deep/b.py": b"", "c.py": b"", "link/x": b""})
    report = bed.sync(f"{top}/exp", destination, delete=True)
    assert {*report.deleted} - {"link/x"} == {"old/deep/b.py", "c.py"}
    assert bed.read(destination).keys() >= {"a.py", *spared}


def test_a_pull_takes_ignored_results_and_names_what_it_leaves(bed):
    left = ".venv/pyvenv.cfg conda/conda-meta/history __pycache__/a.pyc"
    source = checkout(bed, "runs/\n*.pt\n", f"a.py runs/model.pt {left}", "machine")
    bed.put(source, {".gpudignore": b"runs\n"})
    top = checkout(bed, ".env\n", "exp/.env exp/a.py exp/gone.py")
    report = bed.sync(source, f"{top}/exp", delete=True)
    assert sorted(report.ignored) == [".git", ".venv", "__pycache__", "conda"]
    taken = {"a.py", "runs/model.pt", ".gitignore", ".gpudignore"}
    assert contents(Path(top, "exp")).keys() == {".env", *taken}
