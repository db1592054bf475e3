"""A job under each real login shell, with the real micromamba."""

import pytest

from tests.support.logins import SHELLS
from tests.support.needs import program

# Like the lines that installers add, these are read only by an interactive shell.
POSIX = """
case $- in *i*) ;; *) return ;; esac
export PATH=$GPUD_ROOT/usr/bin:/usr/bin:/bin MAMBA_ROOT_PREFIX=$HOME/mamba
eval "$({micromamba} shell hook --shell {shell})"
greeting=hello
greet() {{ printf '%s <%s>\\n' $greeting "$@"; }}
alias cp='cp -i' mm=micromamba
cd ~/project; echo welcome; umask 027; set -e
export HOME=$HOME/project
"""
FISH = """
status is-interactive; or exit
set -x PATH $GPUD_ROOT/usr/bin /usr/bin /bin; set -x MAMBA_ROOT_PREFIX $HOME/mamba
{micromamba} shell hook --shell fish | source
set -g greeting hello
function greet; printf "$greeting <%s>\\n" $argv; end
alias cp 'cp -i'; alias mm micromamba
cd ~/project; echo welcome; umask 027
"""
# micromamba cannot set tcsh up, so an alias stands for conda's.
TCSH = """
if ($?prompt) then
setenv PATH "$GPUD_ROOT/usr/bin:/usr/bin:/bin"
alias mm 'set words = (\\!*); setenv PATH "$HOME/mamba/envs/$words[2]/bin:$PATH"'
alias greet printf "'hello <%s>\\n'"
alias cp cp -i
cd project; echo welcome; umask 027
endif
"""
FILES = {
    "bash": (".bash_profile", POSIX),
    "zsh": (".zshrc", POSIX),
    "fish": (".config/fish/config.fish", FISH),
    "tcsh": (".tcshrc", TCSH),
}


@pytest.fixture(scope="module")
def micromamba():
    return program("micromamba")


@pytest.mark.parametrize("shell", SHELLS)
def test_a_job_has_the_logins_functions_and_none_of_its_side_effects(micromamba, machine, shell):
    vm, (name, text) = machine.vm, FILES[shell]
    vm.environment["SHELL"] = program(shell)
    vm.write(name, text.format(micromamba=micromamba, shell=shell))
    vm.write("project/README", "")
    vm.write("mamba/envs/x/conda-meta/history", "")
    vm.stand_in("mamba/envs/x/bin/tool", "echo in x; pwd; umask")
    machine.write("new", "new")
    old = machine.write("old", "old")

    machine.start("mm activate x\ntool && cp new old")
    machine.start("greet", "it's $a\\\\ !b", key="words")
    assert machine.ended().log.decode() == f"in x\n{machine.folder()}/work\n0027\n"
    assert old.read_text() == "new"
    assert machine.ended("words").log.decode() == "hello <it's $a\\\\ !b>\n"


@pytest.mark.slow
def test_a_conda_environment_is_activated_and_env_still_wins(micromamba, machine):
    """The environment is made by hand, as no channel can be reached."""
    script = "export FROM_SCRIPT=1 MODE=script LIST=/added:$LIST"
    create = (
        '/bin/mkdir -p "$4/conda-meta" "$4/etc/conda/activate.d" && : >"$4/conda-meta/history" && '
        f"echo '{script}' >\"$4/etc/conda/activate.d/a.sh\""
    )
    machine.vm.stand_in("bin/micromamba", f'[ $1 = env ] || exec {micromamba} "$@"; {create}')
    machine.vm.write(".profile", 'PATH="$HOME/bin:/usr/bin:/bin"')
    machine.write("environment.yml", "dependencies: []")
    job = machine.run("echo $FROM_SCRIPT $MODE $LIST", env={"MODE": "mine", "LIST": "/mine"})
    assert job.log.endswith(b"\n1 mine /added:/mine\n"), job.log.decode()
