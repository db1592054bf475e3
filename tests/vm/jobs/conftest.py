import os
import shutil
import sys
from pathlib import Path

import pytest

import gpud
from gpud.vm.guard import job_manager
from tests.vm.jobs.machine import PROFILE, Machine

if sys.platform != "linux":
    collect_ignore = ["test_docker.py", "test_ending.py"]  # they need /proc


@pytest.fixture
def machine(vm, monkeypatch, capfd):
    vm.write(".profile", PROFILE)
    (vm.root / "tools").mkdir()
    for name in ("cat", "sh", "sleep", "tee", "head", "rm", "gzip"):
        (vm.root / "tools" / name).symlink_to(shutil.which(name))
    # The sources in place start in a third of the time that the archive takes to compile.
    top = str(Path(gpud.__file__).parents[1])
    main = f"import sys; sys.path.insert(0, {top!r}); from gpud.vm.guard.modes import main; main()"
    vm.write("var/lib/gpud/in-place-gpud-guard.pyz/__main__.py", main)
    monkeypatch.setattr(job_manager, "GUARD_ARCHIVE", "in-place-gpud-guard.pyz")
    monkeypatch.setattr(os, "environ", vm.environment)
    yield Machine(vm)
    assert "Traceback" not in capfd.readouterr().err
