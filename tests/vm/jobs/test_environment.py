import importlib.util
import os
import sys
import zipfile

import pytest

OFFLINE = {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1"}
PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
# Builds a wheel that points at the folder's `src`, as an editable install does.
BACKEND = """
import os, zipfile
def build_editable(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/own-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("own.pth", os.path.abspath("src"))
        wheel.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: own\\nVersion: 1")
        wheel.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("own-1.dist-info/RECORD", "")
    return "own-1-py3-none-any.whl"
build_wheel = build_editable
"""
CONDA = """
[ $1 != run ] || { prefix=$3; shift 3; PATH=$prefix/bin:$PATH exec "$@"; }
echo "$*" >>"$root/conda.log"
[ -e broken ] && { echo "no such channel as $TOKEN"; exit 1; }
/bin/mkdir -p "$4/bin" && printf '#!/bin/sh\\necho "$CONDA_PREFIX"' >"$4/bin/tool"
/bin/chmod +x "$4/bin/tool"
"""


def write_package(write, name, needs=""):
    write(f"{name}.py", "")
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
    write(f"{name}-1.dist-info/METADATA", metadata + (needs and f"Requires-Dist: {needs}\n"))
    write(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    write(f"{name}-1.dist-info/RECORD", "")


@pytest.fixture
def image(machine):
    """The login's Python is a venv with `heavy` and its command, as an image's has PyTorch."""
    pip = importlib.util.find_spec("pip") or pytest.skip("pip is not installed")
    vm = machine.vm
    vm.run(["python3", "-m", "venv", "--without-pip", "image"], check=True)
    site = f"image/lib/python3.{sys.version_info.minor}/site-packages"
    write_package(lambda name, text: vm.write(f"{site}/{name}", text), "heavy")
    (vm.root / site / "pip").symlink_to(pip.submodule_search_locations[0])
    script = f"#!{vm.root}/image/bin/python\nimport heavy, light, own\nprint(own.VERSION)"
    vm.write("image/bin/heavyrun", script, 0o755)
    with (vm.root / ".profile").open("a") as profile:
        profile.write('PATH="$HOME/image/bin:$PATH"\n')


def test_jobs_share_their_dependencies_and_the_images_but_not_their_code(machine, image):
    for key in "ab":
        machine.write("requirements.txt", "--find-links wheels\nlight\n-e .\n", key)
        machine.write("pyproject.toml", PYPROJECT, key)
        machine.write("backend.py", BACKEND, key)
        machine.write("src/own.py", f"VERSION = {key!r}", key)
        with zipfile.ZipFile(machine.write("wheels/light-1-py3-none-any.whl", "", key), "w") as zip:
            write_package(lambda name, x: zip.writestr(zipfile.ZipInfo(name), x), "light", "heavy")
    first = machine.run("heavyrun", key="a", env=OFFLINE)
    assert first.log.startswith(b"gpud: installing requirements.txt\n")
    assert first.log.endswith(b"\na\n"), first.log.decode()
    second = machine.run("heavyrun", key="b", env=OFFLINE)
    assert second.log == b"gpud: installing the job's own code\nb\n"


def test_a_pyproject_that_is_no_package_has_its_source_on_the_path(machine, image):
    machine.write("pyproject.toml", '[project]\nname = "own"\ndependencies = ["heavy>=1"]')
    machine.write("src/own.py", "import heavy; print('mine')")
    job = machine.run("python", "-m", "own", env=OFFLINE)
    assert b"Requirement already satisfied: heavy>=1" in job.log
    assert job.log.endswith(b"\nmine\n")


def test_a_failed_environment_gives_its_cause_and_is_never_taken_for_whole(machine):
    machine.vm.stand_in("bin/conda", CONDA)
    machine.write("environment.yml", "dependencies: [tool]")
    broken = machine.write("broken", "")
    job = machine.run("tool", env={"TOKEN": "hunter2"})
    cause = "conda exited with status 1: no such channel as ****"
    assert (job.state, job.phase) == ("failed", f"environment.yml could not be installed: {cause}")
    assert b"hunter2" not in job.log

    broken.unlink()
    prefix = machine.run("tool", attempt=2).log.decode().splitlines()[-1]
    machine.write("environment.yml", "dependencies: [tool]", key="b")
    assert machine.run("tool", key="b").log.decode() == f"{prefix}\n"
    calls = (machine.vm.root / "conda.log").read_text()
    assert calls == f"env create --prefix {prefix} --file environment.yml\n" * 2
