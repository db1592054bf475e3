"""Prepares what a job's folder declares.

The dependencies go into an environment that jobs share. The project's own code is taken out of it
again and installed beside each job, so that none runs the code of an earlier one.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Iterator, NamedTuple
from urllib.parse import unquote

from gpud.vm.common.host import read_json, read_text, write_json
from gpud.vm.jobs.base_python import BasePython
from gpud.vm.jobs.declaration import (
    CONDA,
    OTHER_SOURCES,
    PYPROJECT,
    READ_PROJECT,
    REQUIREMENTS,
    UV,
    UV_SOURCES,
    Declaration,
    find_declaration,
    is_a_package,
    is_a_project,
)
from gpud.vm.jobs.files import Refusal
from gpud.vm.jobs.login import OF_THE_SHELL, TELL, TOLD
from gpud.vm.jobs.steps import JobSteps
from gpud.vm.jobs.uv_project import Uv, python_suits
from gpud.vm.setup.environments import conda_program
from gpud.vm.setup.files import flush_disk
from gpud.vm.setup.steps import Failure
from gpud.vm.setup.uv import mentions_uv
from gpud.vm.setup.venvs import make_venv

_READY = "gpud-ready.json"
_CHOOSES_PACKAGES = re.compile(r"(PIP|UV)_(\w*INDEX(_URL)?|FIND_LINKS|NO_SOURCES|PYTHON)")
_LOGIN_IN_URL = re.compile(r"//[^/@\s]*@")
_OWN_SITE = "GPUD_PROJECT_SITE"
# Python reads these files in the order of their names, and the job's code must come first.
_HOOK_NAME = "gpud-job.pth"
_HOOK = f"import os, site; own = os.environ.get({_OWN_SITE!r}); own and site.addsitedir(own)\n"
_DEPENDENCIES = f"""{READ_PROJECT}
for each in project.get("dependencies", []):
    print("gpud-needs", each)
"""


class Project(NamedTuple):
    """A package that is installed from the job's own folder."""

    name: str
    path: str
    is_editable: bool


def prepare_environment(steps: JobSteps, job_folder: Path, command: list[str]) -> dict[str, str]:
    """Installs what the working folder declares, and gives the variables that select it."""
    declared = find_declaration()
    calls_uv = mentions_uv(command[0] if len(command) == 1 else " ".join(command[:3]))
    if declared is None and not calls_uv:
        return {}
    cache = job_folder.with_name(".environments")
    try:
        cache.mkdir(exist_ok=True)
        if declared:
            is_for_pip = declared.kind in (REQUIREMENTS, PYPROJECT)
            is_run_by_uv = calls_uv and is_a_project()
            if is_for_pip and (is_run_by_uv or not python_suits(steps, cache / "uv")):
                declared = declared._replace(kind=UV)
            _refuse_unread_sources(declared)
        uv = Uv(steps, cache / "uv") if calls_uv or (declared and declared.kind == UV) else None
        chosen = _Environment(steps, declared, job_folder, uv).prepare() if declared else {}
    except (Failure, OSError) as error:
        cause = steps.hide_secrets(str(error))
        what = declared.file if declared else "uv"
        raise Refusal(f"{what} could not be installed: {cause}") from None
    return {**chosen, **(uv.variables(chosen.get("PATH", steps.login.path)) if uv else {})}


def _refuse_unread_sources(declared: Declaration) -> None:
    """Refuses indexes that pip cannot read, as it would install namesakes from its own."""
    if declared.kind == CONDA and (file := declared.file_with(UV_SOURCES)):
        raise Failure(
            f"conda's pip cannot read the sources that {file} gives uv. Take that project out of "
            f"{declared.file}, and begin the command with `uv pip install`"
        )
    if declared.file == "pyproject.toml" and (file := declared.file_with(OTHER_SOURCES)):
        raise Failure(
            f"pip cannot read the indexes that {file} gives Poetry or PDM. Export a "
            "requirements.txt with that tool"
        )


class _Environment:
    def __init__(self, steps: JobSteps, declared: Declaration, job: Path, uv: Uv | None) -> None:
        self._steps = steps
        self._declared = declared
        self._uv = uv if declared.kind == UV else None
        self._own = job / "project"
        self._base = BasePython.of(steps) if declared.kind in (REQUIREMENTS, PYPROJECT) else None
        cache = job.with_name(".environments")
        indexes = sorted(
            (name, _LOGIN_IN_URL.sub("//", value))
            for name, value in steps.variables.items()
            if _CHOOSES_PACKAGES.fullmatch(name)
        )
        # The digest covers the path and the machine's packages, as an environment depends on both.
        digest = declared.digest(cache, self._base, self._base and self._base.packages(), *indexes)
        self._folder = cache / digest
        self._python = self._folder / "bin/python"

    def prepare(self) -> dict[str, str]:
        kind, folder = self._declared.kind, str(self._folder)
        chosen = {"CONDA_PREFIX" if kind == CONDA else "VIRTUAL_ENV": folder}
        if kind == UV:
            chosen["UV_PROJECT_ENVIRONMENT"] = folder
            self._steps.variables.update(chosen)
        waiting = "waiting for another job to prepare the same environment"
        with self._steps.locked(self._folder, waiting):
            if (projects := read_json(f"{self._folder}/{_READY}")) is None:
                projects = self._build()
        path = f"{self._folder}/bin:{self._steps.login.path}"
        if kind == CONDA:
            chosen.update(self._activated())
            path = chosen.get("PATH", path)
        self._steps.variables["PATH"] = path
        if site := self._install_own_code([Project(*each) for each in projects]):
            chosen[_OWN_SITE], path = str(site), f"{self._own}/bin:{path}"
        if kind == UV:
            # Otherwise `uv run` would put this job's code into the shared environment.
            chosen["UV_NO_SYNC"] = "1"
        return {**chosen, "PATH": path}

    def _activated(self) -> dict[str, str]:
        """What conda changes, by the packages' activation scripts and the file's `variables`."""
        conda = conda_program(self._steps, self._folder.with_name("miniforge"))
        teller = (sys.executable, "-I", "-S", "-c", TELL)
        said = self._steps.ask(conda, "run", "--prefix", self._folder, *teller)
        if not (told := TOLD.search(os.fsencode(said))):
            raise Failure(f"`{os.path.basename(conda)} run` did not run its command")
        return {
            name: value
            for name, value in json.loads(told[1])[0].items()
            if self._steps.variables.get(name) != value and name not in OF_THE_SHELL
        }

    def _build(self) -> list[Project]:
        self._steps.announce(f"installing {self._declared.file}")
        # An interrupted attempt may have left part of it.
        shutil.rmtree(self._folder, ignore_errors=True)
        try:
            self._install()
            projects = list(self._local_projects())
            if projects:
                sure = () if self._declared.kind == UV else ("--yes",)
                self._pip("uninstall", "--quiet", *sure, *(each.name for each in projects))
            if self._site:
                (self._site / _HOOK_NAME).write_text(_HOOK)
            flush_disk()
            write_json(f"{self._folder}/{_READY}", projects)
        except (Failure, OSError):
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        return projects

    def _install(self) -> None:
        steps, file = self._steps, self._declared.file
        if self._base:
            make_venv(steps, self._folder, with_pip=not self._base.has_pip)
            assert self._site
            self._base.expose_packages(self._site)
            if wanted := self._wanted_of_pip():
                self._pip("install", *wanted)
            self._base.expose_commands(self._folder / "bin", steps.login.path)
        elif self._uv:
            self._uv.install(self._declared, self._folder)
        else:
            conda = conda_program(steps, self._folder.with_name("miniforge"))
            options = ("--prefix", self._folder, "--file", file)
            steps.as_user(os.path.basename(conda), conda, "env", "create", *options).checked()

    def _wanted_of_pip(self) -> list[str]:
        if self._declared.kind == REQUIREMENTS:
            return ["--requirement", self._declared.file]
        if is_a_package():
            return ["--editable", "."]
        lines = self._steps.ask(self._python, "-c", _DEPENDENCIES).splitlines()
        needs = [line.partition(" ")[2] for line in lines if line.startswith("gpud-needs ")]
        return needs and ["--", *needs]

    def _local_projects(self) -> Iterator[Project]:
        found = []
        for record in self._site.glob("*.dist-info/direct_url.json") if self._site else ():
            origin, name = read_json(str(record)), record.parent.name.partition("-")[0]
            if "dir_info" in origin:
                path = unquote(origin["url"].partition("://")[2])
                found.append(Project(name, path, origin["dir_info"].get("editable", False)))
        for link in self._site.glob("*.egg-link") if self._site else ():
            found.append(Project(link.stem, os.path.join(*read_text(str(link)).splitlines()), True))
        for project in found:
            path = os.path.relpath(os.path.realpath(project.path))
            if path.split("/")[0] != "..":
                yield project._replace(path=f"./{path}")

    def _install_own_code(self, projects: list[Project]) -> Path | None:
        is_loose = self._declared.file == "pyproject.toml" and not is_a_package()
        if not self._site or not (projects or is_loose):
            return None
        site = self._own / self._site.relative_to(self._folder)
        if read_json(f"{self._own}/{_READY}") != self._folder.name:
            shutil.rmtree(self._own, ignore_errors=True)
            site.mkdir(parents=True)
            if is_loose:
                source = os.path.abspath("src" if os.path.isdir("src") else ".")
                (site / "source.pth").write_bytes(os.fsencode(f"{source}\n"))
            if projects:
                self._steps.announce("installing the job's own code")
                anew = "--reinstall" if self._declared.kind == UV else "--ignore-installed"
                paths = (["--editable"] * each.is_editable + [each.path] for each in projects)
                options = ("--quiet", "--no-deps", anew, "--prefix", self._own)
                # Otherwise pip warns that the folder is not on PATH.
                self._steps.variables["PATH"] += f":{self._own}/bin"
                self._pip("install", *options, *(word for path in paths for word in path))
                flush_disk()
            write_json(f"{self._own}/{_READY}", self._folder.name)
        return site

    def _pip(self, verb: str, *words: str | Path) -> None:
        if self._uv:
            self._uv.run("pip", verb, "--python", self._python, *words)
        else:
            self._steps.as_user("pip", self._python, "-m", "pip", verb, *words).checked()

    @property
    def _site(self) -> Path | None:
        """The real site-packages (conda also links python3.1 to it), or None without Python."""
        sites = self._folder.glob("lib/python*/site-packages")
        return next((site for site in sites if not site.parent.is_symlink()), None)
