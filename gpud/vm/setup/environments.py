"""Installs conda and pip packages where every login finds them."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from gpud.vm.setup.files import ROOT, system
from gpud.vm.setup.profiles import add_to_path
from gpud.vm.setup.setup_steps import SetupSteps
from gpud.vm.setup.steps import Steps
from gpud.vm.setup.uv import uv_program, uv_variables
from gpud.vm.setup.venvs import make_venv

_FOLDER = system("/opt/gpud")
_CONDA, _VENV, _MINIFORGE, _UV = (_FOLDER / name for name in ("conda", "venv", "miniforge", "uv"))
_PLANNED = re.compile(r" [-+~] ")  # uv begins a line so for each package that it would change.
_MINIFORGE_URL = "https://github.com/conda-forge/miniforge/releases/latest/download/"


def install_conda(steps: SetupSteps, packages: list[str]) -> None:
    _prepare(steps)
    tool = conda_program(steps, _MINIFORGE)
    verb = "install" if (_CONDA / "conda-meta/history").exists() else "create"
    if verb == "create":
        # An interrupted attempt may have left part of it.
        shutil.rmtree(_CONDA, ignore_errors=True)
    options = ("--yes", "--prefix", _CONDA, "--override-channels", "--channel", "conda-forge")
    steps.as_user(os.path.basename(tool), tool, verb, *options, *packages).checked()


def install_pip(steps: SetupSteps, packages: list[str]) -> None:
    _prepare(steps)
    environment = _CONDA if (_CONDA / "bin/pip").exists() else _VENV
    if not (environment / "bin/pip").exists():
        make_venv(steps, _VENV)
    python = environment / "bin/python"
    # pip does not read [tool.uv.sources], and would take packages of the same names from its index.
    if projects := [each for each in packages if _is_source_tree(each)]:
        uv = [*with_uv(steps), uv_program(steps, _UV), "pip"]
        install = [*uv, "install", "--no-cache", "--python", str(python), *projects]
        plans = [
            steps.as_user("uv", *install, "--dry-run", *option, logged=False)
            for option in ((), ("--no-sources",))
        ]
        if len({(plan.status, *filter(_PLANNED.match, plan.lines)) for plan in plans}) > 1:
            steps.as_user("uv", *install).checked()
            packages = [each for each in packages if each not in projects]
    if packages:
        options = ("--no-input", "--no-cache-dir", "--disable-pip-version-check")
        steps.as_user("pip", python, "-m", "pip", "install", *options, *packages).checked()


def with_uv(steps: SetupSteps) -> list[str]:
    """Puts uv on every login's PATH. Gives the words that hand pip's indexes to a program's uv."""
    _prepare(steps)
    program = Path(uv_program(steps, _UV))
    if _UV in program.parents and program.parent != _UV / "bin":
        (_UV / "bin").unlink(missing_ok=True)
        (_UV / "bin").symlink_to(program.parent.relative_to(_UV))
    return ["/usr/bin/env", *map("=".join, uv_variables(steps, _UV).items())]


def _is_source_tree(requirement: str) -> bool:
    return "://" in requirement and ".whl" not in requirement


def _prepare(steps: SetupSteps) -> None:
    _FOLDER.mkdir(parents=True, exist_ok=True)
    steps.give_to_user(_FOLDER)
    add_to_path(steps, _FOLDER)


def conda_program(steps: Steps, miniforge: Path) -> str:
    """Finds the machine's conda, or else fetches a Miniforge to that folder."""
    home = Path(steps.login.home)
    installations = [
        *map(system, ("/opt/conda", "/opt/miniconda", "/anaconda")),
        *(home / name for name in ("miniforge3", "miniconda3", "anaconda3", ".local")),
        _MINIFORGE,
        miniforge,
    ]
    folders = [*steps.login.path.split(":"), *(str(each / "bin") for each in installations)]
    path = ":".join(folder for folder in folders if folder.startswith(f"{ROOT}/"))
    found = (shutil.which(name, path=path) for name in ("mamba", "micromamba", "conda"))
    return next(filter(None, found), None) or _fetch_miniforge(steps, miniforge)


def _fetch_miniforge(steps: Steps, miniforge: Path) -> str:
    name = f"Miniforge3-{os.uname().sysname}-{os.uname().machine}.sh"
    installer = miniforge.with_name(name)
    curl = ("curl", "-fsSL", "--retry", "3", "-o", installer, _MINIFORGE_URL + name)
    steps.as_user("fetching Miniforge", *curl).checked()
    steps.as_user("Miniforge", "bash", installer, "-b", "-u", "-p", miniforge).checked()
    installer.unlink()
    return str(miniforge / "bin/conda")
