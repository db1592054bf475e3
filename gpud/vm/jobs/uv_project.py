"""Has uv read and install the project in the working folder."""

from __future__ import annotations

import os
from pathlib import Path

from gpud.vm.jobs.declaration import (
    READ_PROJECT,
    Declaration,
    has_requirements,
    is_a_package,
    is_a_project,
    requires_python,
)
from gpud.vm.jobs.steps import JobSteps
from gpud.vm.setup.uv import uv_program, uv_variables
from gpud.vm.setup.venvs import python_with_pip

_SUITS = f"""{READ_PROJECT}
from pip._vendor.packaging.specifiers import SpecifierSet
wanted = project.get("requires-python", "")
print("gpud-suits", ".".join(map(str, sys.version_info[:3])) in SpecifierSet(wanted))
"""


class Uv:
    """Brings uv to the machine, if the login has none."""

    def __init__(self, steps: JobSteps, folder: Path) -> None:
        self._steps = steps
        with steps.locked(folder):
            self.program = uv_program(steps, folder)
            from_pip = uv_variables(steps, folder)
        self._from_pip = {k: v for k, v in from_pip.items() if k not in steps.variables}
        if "XDG_CONFIG_DIRS" in from_pip and (own := steps.variables.get("XDG_CONFIG_DIRS")):
            self._from_pip["XDG_CONFIG_DIRS"] = f"{own}:{steps.private}"

    def variables(self, path: str) -> dict[str, str]:
        """The variables for a job that calls uv itself, without pip's certificate file."""
        settings = {k: v for k, v in self._from_pip.items() if k != "SSL_CERT_FILE"}
        folder = os.path.dirname(self.program)
        return {**settings, "PATH": path if folder in path.split(":") else f"{path}:{folder}"}

    def run(self, *words: str | Path) -> None:
        given = (f"{name}={value}" for name, value in self._from_pip.items())
        self._steps.as_user("uv", "/usr/bin/env", *given, self.program, *words).checked()

    def install(self, declared: Declaration, environment: Path) -> None:
        if declared.file == "uv.lock":
            self._check_lock()
            self.run("sync", "--frozen")
            return
        if is_a_project():
            try:
                self.run("sync")
            finally:
                # The lock that uv made would otherwise be listed as the job's result.
                Path("uv.lock").unlink(missing_ok=True)
        else:
            self.run("venv", environment)
        wanted = ["--editable", "."] * (declared.file == "pyproject.toml" and is_a_package())
        if wanted := ["--requirement", "requirements.txt"] if has_requirements() else wanted:
            self.run("pip", "install", "--python", environment, *wanted)

    def _check_lock(self) -> None:
        """Refuses a stale lock, which would install a namesake of a package with a new source.

        pip's indexes are left out at first, as uv also faults a lock that was made with others.
        """
        check = ("lock", "--check", "--quiet")
        is_wanted = "UV_FROZEN" not in self._steps.variables
        if is_wanted and self._steps.as_user("uv", self.program, *check, logged=False).status:
            self.run("lock", "--check")


def python_suits(steps: JobSteps, folder: Path) -> bool:
    """Whether the login's `python3` meets the project's `requires-python`. The folder is uv's."""
    if not requires_python():
        return True
    with steps.locked(folder):
        python = python_with_pip(steps, folder / "pip")
    return "gpud-suits True" in steps.ask(python, "-c", _SUITS)
