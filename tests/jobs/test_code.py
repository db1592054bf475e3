import os

import pytest

from gpud.errors import UsageError
from gpud.jobs.code import Code
from gpud.jobs.folder import JobFolder, Secrets
from gpud.jobs.options import job_from
from tests.support.checkouts import git, private_key
from tests.sync.trees import contents, write


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home" / "state").mkdir(parents=True)
    return tmp_path / "home"


async def submit(home, folder, login=None, **options):
    """Returns the plan's words, and the copy."""
    job = job_from({"command": ["x"], "folder": str(folder), **options}, 0)
    code = Code(job, str(folder), login or {}, home / "state")
    plan, kept = code.describe(), JobFolder(home / "state" / "jobs", job.key)
    kept.create(Secrets({}, ""))
    code.copy_to(kept.code)
    return "\n".join(plan), kept.code


def empty(names):
    return dict.fromkeys(names.split(), b"")


async def test_logins_environments_data_and_earlier_results_stay_here(home, tmp_path):
    sent = empty("train.py pkg/out/model.py pkg/.keep run1/x")
    write(home, sent | empty("state/keys/id .netrc pkg/.aws/credentials pkg/.config/gcloud/token"))
    write(home, empty("env/pyvenv.cfg env/bin/python out/old run[1]/set pkg/__pycache__/m.pyc"))
    (home / "logs").mkdir()
    (home / "latest").symlink_to("pkg")
    (home / "runs").symlink_to(tmp_path)
    (home / "venv").symlink_to(write(tmp_path / "venv", empty("pyvenv.cfg")))
    data = ["run[1]", "s3://bucket/set -> runs/set"]
    plan, copy = await submit(home, home, output="out", data=data)
    assert contents(copy) == {**sent, "latest": "pkg"}
    assert (copy / "logs").is_dir()
    for words in ("env, venv, pkg/__pycache__", "gpud's own", "hidden files", "pkg/.aws"):
        assert words in plan


async def test_git_decides_for_a_folder_inside_a_checkout(home):
    top = write(home / "project", empty("exp/a.py exp/.env exp/forced.pt exp/b.pt"))
    write(top, empty("exp/data/raw/set.dvc exp/data/raw/set scratch/try.py scratch/.env"))
    write(top, {".gitignore": b".env\n*.pt\nscratch/\nlogs/\n"})
    write(top, {"exp/.gitignore": b"data/**\n!data/**/\n!data/**/*.dvc\n.gitignore\n"})
    (top / "exp/logs").mkdir()
    (top / "exp/best").symlink_to("b.pt")
    git(top, "init", "-q")
    git(top, "add", "-f", "exp/forced.pt")
    plan, copy = await submit(home, top / "exp")
    assert contents(copy).keys() == {"a.py", "forced.pt", "data/raw/set.dvc", "best"}
    assert (copy / "logs").is_dir()
    assert "Left out: .env, .gitignore, b.pt, logs, data/raw/set" in plan
    assert "what these links lead to: best -> b.pt" in plan

    _, copy = await submit(home, top / "scratch")
    assert contents(copy).keys() == {"try.py"}


async def test_the_logins_of_the_clients_shell_stay_here_and_are_named(home):
    folder = write(home / "exp", {**empty("a.py gcp.json az/token"), "deploy": private_key()})
    data = write(home / "set", empty("x .aws/credentials"))
    login = {"GOOGLE_APPLICATION_CREDENTIALS": "gcp.json", "AZURE_CONFIG_DIR": f"{folder}/az"}
    plan, copy = await submit(home, folder, login, data=[str(data)])
    assert contents(copy).keys() == {"a.py"}
    assert "names them: az, deploy, gcp.json" in plan and f"names them: {data}/.aws" in plan
    with pytest.raises(UsageError, match="holds a login"):
        await submit(home, data / ".aws")


async def test_a_job_sees_through_its_links_what_it_sees_here(home):
    write(home, {"common/util.py": b"u", "config.yaml": b"c", ".ssh/config": b""})
    folder = write(home / "exp", {"a.py": b"a"})
    targets = {"lib": "../common", "config": home / "config.yaml", "same": folder / "a.py"}
    for name, target in {**targets, "ssh": "../.ssh", "mount": "/nonexistent/data"}.items():
        (folder / name).symlink_to(target)
    plan, copy = await submit(home, folder)
    files = {"a.py": b"a", "lib/util.py": b"u", "config": b"c"}
    assert contents(copy) == {**files, "same": "a.py", "mount": "/nonexistent/data"}
    assert f"lib -> {home}/common" in plan and "names them: ssh" in plan


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("..", "far is a link to .*, which holds the job's folder"),
        ("../set", "far is a link to .*set, which is too large.* --data"),
        ("../set/large", "MB, counting the links far"),
    ],
)
async def test_a_link_that_cannot_be_sent_is_refused_with_the_cause(home, target, cause):
    write(home, empty("exp/a.py set/large"))
    os.truncate(home / "set/large", 2**30 + 1)
    (home / "exp/far").symlink_to(target)
    with pytest.raises(UsageError, match=cause):
        await submit(home, home / "exp")
    _, copy = await submit(home, write(home / "exp", {".gpudignore": b"far"}))
    assert contents(copy).keys() == {"a.py", ".gpudignore"}
