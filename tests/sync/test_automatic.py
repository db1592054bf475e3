"""A machine's --push and --pull, through the real command."""

import os
from types import SimpleNamespace

import pytest

from gpud.machines.steps import sync
from gpud.runtime.accounts import Accounts
from tests.support.checkouts import git
from tests.sync.trees import contents

pytestmark = pytest.mark.slow


async def events_of(source, destination, *shells):
    accounts = Accounts(None, None, None)
    for shell in shells:
        accounts.add_login(shell)
    spec = SimpleNamespace(own_policy={"push": ""}, sync_login=None)
    machine = SimpleNamespace(name="lab", id="m1", created_at=1_800_000_000, spec=spec)
    handle = SimpleNamespace(services=SimpleNamespace(accounts=accounts), machine=machine)
    return await sync._transfer(handle, [(source, destination)], [])


async def notes_of(source, destination, *shells):
    notes = await events_of(source, destination, *shells)
    return [note.message.partition(" left out ")[2] for note in notes[1:]]


async def test_a_pull_from_a_checkout_takes_ignored_results(bed):
    files = {".gitignore": b"runs/\n", "runs/model.pt": b"weights"}
    source, destination = bed.new("machine", files), bed.new()
    git(bed.path(source), "init", "-q")
    assert await notes_of(source, destination) == ["what is no part of the project: .git"]
    assert contents(destination) == files


@pytest.mark.parametrize("kind", ["folder", "s3"])
async def test_a_pull_brings_a_result_whose_name_is_taken_and_leaves_the_other(bed, kind):
    results = {"a/loss": b"second run", "b/new": b"new", "same": b"same"}
    source = bed.new("machine", results)
    destination = bed.new(kind, {"a/loss": b"first run", "same": b"same"})
    for _ in range(2):
        *_, alert = await events_of(source, destination)
        beside = alert.message.rpartition(f" is in {destination}/")[2].removesuffix(".")
        assert beside.startswith("from-lab.gpud-kept-20270115-")
        expected = results | {"a/loss": b"first run", f"{beside}/a/loss": b"second run"}
        assert bed.read(destination) == expected
    bed.sync(bed.new(files={"same": b"same"}), destination, delete=True)
    assert bed.read(destination).keys() == {"same", f"{beside}/a/loss"}


async def test_a_pull_takes_a_single_file(bed):
    source, folder = (
        bed.new("machine", {"a.pt": b"new", "b.pt": b"new"}),
        bed.new(files={"b.pt": b""}),
    )
    for name in ("a.pt", "b.pt"):
        await events_of(f"{source}/{name}", f"{folder}/{name}")
    found = {name.partition("-")[0]: data for name, data in contents(folder).items()}
    assert found == {"a.pt": b"new", "b.pt": b"", "b.pt.gpud": b"new"}


async def test_a_push_leaves_out_the_login_of_an_earlier_shell_and_says_so(bed):
    source, destination = bed.new(files={"a.py": b"", "login": b""}), bed.new("machine")
    shells = {"GOOGLE_APPLICATION_CREDENTIALS": f"{source}/login"}, {"AWS_PROFILE": "lab"}
    (note,) = await notes_of(source, destination, *shells)
    assert note.startswith("login: it holds a login")
    assert bed.read(destination).keys() == {"a.py"}


async def test_a_projects_push_follows_no_link_out_of_the_project(bed):
    project = bed.new(files={"gpud.toml": b"", "code/a.py": b"", "common/b.py": b""})
    os.symlink("../common", f"{project}/code/common")
    os.symlink(bed.new(files={"diary": b""}), f"{project}/code/private")
    (note,) = await notes_of(f"{project}/code", destination := bed.new("machine"))
    assert note.startswith("private: it is a link that leads out of the project")
    assert bed.read(destination).keys() == {"a.py", "common/b.py"}
