"""Projects that only uv reads rightly, with the real uv. The machine's index holds a namesake."""

import hashlib
import importlib.metadata
import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from gpud.vm.jobs.steps import JobSteps
from gpud.vm.setup import uv
from gpud.vm.setup.steps import Failure
from tests.support.packages import project_text, write_source_tree, write_wheel
from tests.vm.jobs.test_environment import image

__all__ = ["image"]

SOURCES = '[tool.uv.sources]\nutils = { path = "lib" }'


@pytest.fixture
def work(machine, image):
    vm = machine.vm
    write_wheel(vm.root / "index", "utils", "print('the namesake')")
    write_wheel(vm.root / "index", "public", "")
    index = (vm.root / "index").as_uri()
    vm.write(".config/pip/pip.conf", f"[global]\nno-index = true\nfind-links = {index}\n")
    with (vm.root / ".profile").open("a") as profile:
        profile.write("export UV_OFFLINE=1 PIP_FIND_LINKS=\n")
    (vm.root / "usr/local/bin/uv").symlink_to(find_uv_bin())
    write_source_tree(machine.folder() / "work/lib", "utils", "print('mine')")
    return machine.folder() / "work"


@pytest.mark.slow
def test_sources_are_read_and_the_rest_comes_from_the_index_that_pip_uses(machine, work):
    machine.write("pyproject.toml", project_text("own", "utils", "public", more=SOURCES))
    job = machine.run("uv", "run", "python", "-c", "import public, utils")
    assert job.log.endswith(b"\nmine\n"), job.log.decode()
    assert sorted(os.listdir(work)) == ["lib", "pyproject.toml"]


@pytest.mark.slow
def test_a_lock_is_obeyed_and_one_from_before_the_source_was_named_is_refused(machine, work):
    def lock():
        offline = ["--offline", "--no-cache", "--no-config", "--python", sys.executable]
        index = ["--no-index", "--find-links", machine.vm.root / "index"]
        subprocess.run([find_uv_bin(), "lock", "-q", *offline, *index], cwd=work, check=True)

    machine.write("pyproject.toml", project_text("own", "utils"))
    lock()
    machine.write("pyproject.toml", project_text("own", "utils", more=SOURCES))
    job = machine.run("python", "-c", "import utils")
    assert job.state == "failed" and "needs to be updated" in job.phase

    lock()
    job = machine.run("python", "-c", "import utils", attempt=2)
    assert job.log.endswith(b"\nmine\n"), job.log.decode()


@pytest.mark.slow
def test_a_project_that_the_machines_python_does_not_suit_never_runs_on_it(machine, work):
    machine.write("pyproject.toml", project_text("own", more='requires-python = ">=3.99"'))
    job = machine.run("python", "-c", "pass")
    assert job.state == "failed" and "uv exited" in job.phase and ">=3.99" in job.phase


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("environment.yml", "dependencies:\n- pip:\n  - -e .", "conda's pip cannot read"),
        ("pyproject.toml", '[tool.poetry]\n[[tool.poetry.source]]\nname = "a"', "Export a"),
    ],
    ids=["conda", "poetry"],
)
def test_sources_that_the_installer_would_pass_over_are_refused(machine, file, text, cause):
    machine.write("pyproject.toml", project_text("own", "utils", more=SOURCES))
    machine.write(file, text)
    assert cause in machine.run("true").phase


@pytest.mark.slow
def test_only_the_pinned_release_of_uv_is_installed(tmp_path, monkeypatch):
    assert importlib.metadata.version("uv") == uv.VERSION
    code = "def main(): print('brought')"
    wheel = write_wheel(tmp_path / "index", "uv", code, uv.VERSION, script="uv = uv:main")
    (tmp_path / "python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"')
    (tmp_path / "python3").chmod(0o755)
    variables = {"HOME": str(tmp_path), "PATH": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheel.parent)}
    steps = JobSteps(variables, [], print, str(tmp_path))
    monkeypatch.setattr(os, "sync", lambda: None)
    with pytest.raises(Failure, match=hashlib.sha256(wheel.read_bytes()).hexdigest()):
        uv.uv_program(steps, tmp_path / "uv")

    monkeypatch.setattr(uv, "SHA256", [hashlib.sha256(wheel.read_bytes()).hexdigest()])
    assert os.access(program := uv.uv_program(steps, tmp_path / "uv"), os.X_OK)
    wheel.unlink()
    assert uv.uv_program(steps, tmp_path / "uv") == program
