"""A user's hook, under each real login shell."""

import pytest

from gpud.vm.guard.hooks import run_at_login
from tests.support.logins import SHELLS
from tests.support.needs import program


@pytest.mark.parametrize(
    ("shell", "profile"), [*((each, "") for each in SHELLS), ("bash", "exec sh")]
)
def test_a_hook_runs_once_and_its_failure_is_told(shell, profile, tmp_path):
    (tmp_path / ".bash_profile").write_text(profile)
    variables = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    with pytest.raises(OSError, match=r"^status 3: the cause$"):
        run_at_login(program(shell), "echo ran >>runs; echo the cause; exit 3", variables, 60)
    assert (tmp_path / "runs").read_text() == "ran\n"
