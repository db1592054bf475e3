"""Keys, records, logs, jobs' files and the socket are closed to other users."""

import stat

import pytest

from gpud.errors import GpudError
from gpud.home import Home
from tests.support.waiting import eventually


def is_open(path):
    return bool(stat.S_IMODE(path.lstat().st_mode) & 0o077)


def test_under_umask_0_in_a_folder_that_was_open_to_all(gpud, tmp_path):
    home, project = gpud.home, tmp_path / "project"
    home.folder.chmod(0o777)
    project.mkdir()
    (project / "train.sh").write_text("echo started; sleep 600")
    job = ("--env", "TOKEN=hush", "--detach", "--yes", "--", "sh", "train.sh")
    gpud("run", *job, cwd=project, umask=0)
    eventually(lambda: list(home.jobs.glob("*/node-0.log")), 90)

    made = {path.name: path for path in home.folder.iterdir() if path != home.config}
    assert {"state.db", "state.db-wal", "state.db-shm", "daemon.log", "keys", "jobs"} <= set(made)
    (secrets,) = home.jobs.rglob("secrets.json")
    inner = (home.socket, home.login_key, secrets, *home.jobs.glob("*"), *home.jobs.glob("*/*"))
    assert [path for path in (home.folder, *made.values(), *inner) if is_open(path)] == []


def test_a_folder_that_all_users_share_is_refused_and_left_as_it_is(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(GpudError, match="GPUD_HOME"):
        Home(tmp_path).create()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o1777
