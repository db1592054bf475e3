"""A machine's --push and --pull, through the real command."""

import os
from types import SimpleNamespace

import pytest

from gpud.machines.steps import sync
from gpud.runtime.accounts import Accounts
from tests.support.checkouts import git
from tests.sync.trees import contents

pytestmark = pytest.mark.slow


async def notes_of(source, destination, *shells):
    accounts = Accounts(None, None, None)
    for shell in shells:
        accounts.add_login(shell)
    services, machine = (
        SimpleNamespace(accounts=accounts),
        SimpleNamespace(name="lab", spec=SimpleNamespace(own_policy={"push": ""}, sync_login=None)),
    )
    handle = SimpleNamespace(services=services, machine=machine)
    notes = await sync._transfer(handle, [(source, destination)])
    return [note.message.partition(" left out ")[2] for note in notes[1:]]


async def test_a_pull_from_a_checkout_takes_ignored_results(bed):
    files = {".gitignore": b"runs/\n", "runs/model.pt": b"weights"}
    source, destination = bed.new("machine", files), bed.new()
    git(bed.path(source), "init", "-q")
    assert await notes_of(source, destination) == ["what is no part of the project: .git"]
    assert contents(destination) == files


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
