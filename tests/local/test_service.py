"""`gpud daemon install`, as an ordinary user whose PATH holds only recording stand-ins."""

import os
import plistlib
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.needs import program

NOBODY = 65534
# Loaded first, as that user may not be able to read this Python.
AS_A_USER = f"""\
import os, sys, gpud.cli.main, gpud.cli.daemon, gpud.local.service, gpud.util.wording
gpud.cli.main.index()
sys.platform = sys.argv.pop(1)
if os.geteuid() == 0:
    os.setgid({NOBODY})
    os.setuid({NOBODY})
gpud.cli.main.main()
"""


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(prefix="50% ") as folder:
        for name in ("systemctl", "launchctl"):
            Path(folder, name).write_text('#!/bin/sh\necho "$@" >>"$HOME/calls"\n')
            Path(folder, name).chmod(0o755)
        os.chown(folder, os.geteuid() or NOBODY, -1)
        yield Path(folder)


def daemon(home, platform, verb, status=0):
    variables = {"HOME": str(home), "PATH": str(home), "PYTHONPATH": os.environ["PYTHONPATH"]}
    variables |= {"AWS_PROFILE": "lab", "AWS_SECRET_ACCESS_KEY": "hush"}
    command = [sys.executable, "-P", "-c", AS_A_USER, platform, "daemon", verb]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_a_systemd_unit_is_installed_and_removed(home):
    daemon(home, "linux", "install")
    unit = home / ".config/systemd/user/gpud.service"
    lines = [line.partition("=") for line in unit.read_text().replace("%%", "%").splitlines()]
    words = {key: [] for key, _, _ in lines}
    for key, _, value in lines:
        words[key] += shlex.split(value)
    assert words["ExecStart"] == [sys.executable, "-P", "-m", "gpud", "daemon", "run"]
    assert {"AWS_PROFILE=lab", f"XDG_STATE_HOME={home}/.local/state"} < {*words["Environment"]}
    assert "hush" not in unit.read_text()
    assert (home / "calls").read_text().endswith("--user enable --now gpud.service\n")

    verify = [program("systemd-analyze"), "verify", "--man=no", unit]
    checked = subprocess.run(verify, capture_output=True, text=True)
    assert (checked.returncode, "gpud.service" in checked.stderr) == (0, False), checked.stderr

    daemon(home, "linux", "uninstall")
    assert (home / "calls").read_text().endswith("--user disable --now gpud.service\n")
    assert not unit.exists()


def test_a_launchd_agent_is_installed(home):
    daemon(home, "darwin", "install")
    file = home / "Library/LaunchAgents/local.gpud.plist"
    agent = plistlib.loads(file.read_bytes())
    assert (agent["ProgramArguments"][-2:], agent["RunAtLoad"]) == (["daemon", "run"], True)
    user = os.geteuid() or NOBODY
    assert (home / "calls").read_text().endswith(f"bootstrap gui/{user} {file}\n")


def test_nothing_is_written_where_there_is_no_service_manager(home):
    (home / "systemctl").unlink()
    assert "still starts the daemon" in daemon(home, "linux", "install", status=1)
    assert not (home / ".config").exists()
