import subprocess
from types import SimpleNamespace

import pytest
from uv import find_uv_bin

from gpud.settings.recipe import Recipe
from gpud.vm.setup.profiles import add_to_path
from tests.clouds.sandbox.rig import REGION, new_tags
from tests.support.needs import program
from tests.support.packages import write_source_tree, write_wheel
from tests.vm.setup.machine import Machine

CONDA = """\
printf '%s\\n' "$@" >"$HOME/conda-call"
mkdir -p "$4/bin" "$4/conda-meta" && touch "$4/conda-meta/history" "$4/bin/pip"
printf '#!/bin/sh\\nprintf "%%s\\\\n" "$@" >"$HOME/python-call"\\n' >"$4/bin/python"
chmod +x "$4/bin/python"
"""


@pytest.mark.slow
async def test_pip_packages_reach_every_kind_of_login_and_survive_in_an_image(rig, machine):
    write_wheel(machine.home, "tiny", "def main(): print('tiny works')", script="tiny = tiny:main")
    with (machine.home / ".profile").open("a") as profile:
        profile.write("export PIP_NO_INDEX=1 PIP_FIND_LINKS=.\n")
    machine.write("home/ubuntu/.bashrc", "case $- in *i*) ;; *) return ;; esac\n")
    recipe = Recipe(pip=("tiny>=1,<2",), check="tiny && python3 -c 'import tiny'")
    state = await machine.set_up(recipe)
    assert state.state == "done", state.phase
    assert await machine.run("tiny; sh -lc tiny") == "tiny works\n" * 2

    image = rig.cloud.save_disk(REGION, machine.vm.disk_id, "x86_64", new_tags())
    restored = Machine(rig, image_id=image.id)
    (machine.root / "opt").rename(machine.root / "gone")
    assert await restored.run("tiny") == "tiny works\n"
    assert (await restored.set_up(recipe, run_id="second")).state == "done"
    assert restored.log == []


async def test_conda_is_fetched_only_if_the_image_has_none_and_pip_joins_it(machine):
    machine.stand_in("home/ubuntu/fake-conda", CONDA)
    machine.write("home/ubuntu/installer", 'mkdir -p "$4/bin" && cp fake-conda "$4/bin/conda"\n')
    machine.stand_in("usr/local/bin/curl", 'echo "$6" >>fetched; cp installer "$5"')
    prefix = str(machine.root / "opt/gpud/conda")
    options = ["--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"]
    state = await machine.set_up(Recipe(conda=("python>=3.12",), pip=("a; os_name == 'posix'",)))
    assert state.state == "done", state.phase
    assert machine.lines("home/ubuntu/conda-call") == ["create", *options, "python>=3.12", "pip"]
    assert machine.lines("home/ubuntu/python-call")[-1] == "a; os_name == 'posix'"
    assert await machine.run("command -v python") == f"{prefix}/bin/python\n"
    [url] = machine.lines("home/ubuntu/fetched")
    assert url.startswith("https://github.com/conda-forge/miniforge/")

    machine.write("opt/gpud/conda/etc/conda/activate.d/a.sh", "export CUDA_HOME=$CONDA_PREFIX")
    assert await machine.run("printenv CUDA_HOME") == f"{prefix}\n"

    hooked = machine.lines("home/ubuntu/.bashrc")
    machine.stand_in("opt/conda/bin/mamba", 'printf "%s\\n" "$@" >mamba-call')
    assert (await machine.set_up(Recipe(conda=("numpy",)))).state == "done"
    assert machine.lines("home/ubuntu/mamba-call") == ["install", *options, "numpy"]
    assert machine.lines("home/ubuntu/fetched") == [url]
    assert machine.lines("home/ubuntu/.bashrc") == hooked


@pytest.mark.slow
async def test_a_project_in_the_pip_list_gets_its_own_sources_and_no_namesake(machine, tmp_path):
    write_wheel(tmp_path / "index", "utils", "print('the namesake')")
    write_source_tree(tmp_path / "own/lib", "utils", "print('mine')")
    sources = '[tool.uv.sources]\nutils = { path = "lib" }'
    write_source_tree(tmp_path / "own", "own", "import utils", "utils", more=sources)
    with (machine.home / ".profile").open("a") as profile:
        profile.write(f"export PIP_NO_INDEX=1 PIP_FIND_LINKS={tmp_path}/index UV_OFFLINE=1\n")
        profile.write("cd /; cd() { false; }\n")
    (machine.root / "usr/local/bin/uv").symlink_to(find_uv_bin())
    recipe = Recipe(pip=(f"own @ file://{tmp_path}/own",), check="python -c 'import own'")
    state = await machine.set_up(recipe)
    assert (state.state, machine.log[-1]) == ("done", "mine"), state.phase


@pytest.mark.parametrize("shell", ["zsh", "tcsh", "fish"])
def test_the_environments_are_on_the_path_of_other_shells(shell, tmp_path):
    def as_user(_, *command):
        done = subprocess.run(command, env=variables, cwd=home, capture_output=True, check=True)
        return SimpleNamespace(checked=lambda: done.stdout + done.stderr)

    home = tmp_path / "a disk"
    (home / "opt/gpud").mkdir(parents=True)
    variables = {"GPUD_ROOT": str(home), "HOME": str(home), "PATH": "/usr/bin:/bin"}
    for _ in range(2):
        add_to_path(SimpleNamespace(shell=program(shell), as_user=as_user), home / "opt/gpud")
    ours = f"{home}/opt/gpud"
    expected = f"{ours}/conda/bin:{ours}/venv/bin:/usr/bin:/bin:{ours}/uv/bin\n"
    assert as_user("", program(shell), "-c", "printenv PATH").checked().decode() == expected


async def test_a_profile_that_starts_another_shell_does_not_pass_for_a_finished_stage(machine):
    machine.write("home/ubuntu/.bash_profile", "exec sh")
    state = await machine.set_up(Recipe(script="echo ran", check="exit 4"))
    assert "ran" in machine.log and state.phase.startswith("check failed: it exited with status 4")
