"""Makes virtual environments of the login's `python3`."""

from __future__ import annotations

from pathlib import Path

from gpud.vm.setup import apt
from gpud.vm.setup.steps import Steps

# The venv is made from the real interpreter, so that it does not depend on a link to it.
_MAKE_VENV = """\
import os, sys
python = os.path.realpath(sys.executable)
os.execv(python, [python, "-I", "-m", "venv", "--clear", "--system-site-packages", *sys.argv[1:]])
"""


def make_venv(steps: Steps, folder: Path, with_pip: bool = True) -> None:
    probe = ("python3", "-c", "import ensurepip")
    if with_pip and steps.as_user("python3", *probe, logged=False).status:
        apt.install(steps, "python3-venv")
    options = () if with_pip else ("--without-pip",)
    steps.as_user("venv", "python3", "-c", _MAKE_VENV, *options, folder).checked()


def python_with_pip(steps: Steps, folder: Path) -> str:
    """Gives the login's Python, or if that has no pip, a venv of it in that folder."""
    if not steps.as_user("python3", "python3", "-c", "import pip", logged=False).status:
        return "python3"
    if not (folder / "bin/pip").exists():
        make_venv(steps, folder)
    return str(folder / "bin/python")
