"""On a real machine the set-up runs as root, and a recipe's own commands as the login user."""

import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from gpud.remote.setup_command import read_state, setup_command
from gpud.settings.recipe import Recipe
from tests.support.waiting import eventually


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_the_script_runs_as_the_login_user():
    user = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users
        root = Path(folder)
        root.chmod(0o755)
        for name in ("home", "usr/bin", "var/log"):
            (root / name).mkdir(parents=True)
        (root / "usr/bin/python3").symlink_to(os.path.realpath(sys.executable))
        (root / "usr/bin/id").write_text(f"#!/bin/sh\necho {user.pw_uid}\n")
        (root / "usr/bin/id").chmod(0o755)
        variables = {"GPUD_ROOT": folder, "HOME": f"{root}/home", "PATH": f"{root}/usr/bin:/bin"}
        script = 'echo "$EUID $(/usr/bin/id -G) $USER $PWD" >/dev/stderr'
        command = ["/bin/sh", "-c", setup_command(Recipe(script=script), False, "run", 0)]

        def ended():
            state = read_state(subprocess.check_output(command, env=variables, text=True))
            return state.state != "running" and state

        assert eventually(ended).log[-1] == f"{user.pw_uid} {user.pw_gid} nobody {root}/home"
