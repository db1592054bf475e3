"""Puts a recipe's environments on the PATH of the user's logins, whichever shell they have."""

from __future__ import annotations

import os
from pathlib import Path

from gpud.vm.common.host import write_file
from gpud.vm.setup.setup_steps import SetupSteps

_ACTIVATE = """\
gpud_path="${GPUD_ROOT-}/opt/gpud/conda/bin:${GPUD_ROOT-}/opt/gpud/venv/bin"
case $PATH in "$gpud_path":*) ;; *) export PATH="$gpud_path:$PATH" ;; esac
gpud_path="${GPUD_ROOT-}/opt/gpud/uv/bin"
case :$PATH: in *:"$gpud_path":*) ;; *) export PATH="$PATH:$gpud_path" ;; esac
gpud_path="${GPUD_ROOT-}/opt/gpud/conda"
# conda's packages write these scripts for bash and zsh, and find their files by CONDA_PREFIX.
if [ -n "${BASH_VERSION-}${ZSH_VERSION-}" ] && [ -d "$gpud_path/etc/conda/activate.d" ] &&
    [ "${GPUD_CONDA_ACTIVE-}" != 1 ] &&
    [ -n "$(command ls "$gpud_path/etc/conda/activate.d")" ]; then
    export GPUD_CONDA_ACTIVE=1
    for gpud_script in "$gpud_path"/etc/conda/activate.d/*; do
        case $gpud_script in *.sh) CONDA_PREFIX=$gpud_path . "$gpud_script" >/dev/null ;; esac
    done
fi
unset gpud_path gpud_script
"""
_HOOK = '[ ! -r "${GPUD_ROOT-}/opt/gpud/activate" ] || . "${GPUD_ROOT-}/opt/gpud/activate"'
# fish and csh cannot read the activate file, so sh reads it for them and prints the PATH.
_PRINT_PATH = (
    """/bin/sh -c 'file=$GPUD_ROOT/opt/gpud/activate; [ -r "$file" ] && . "$file"; echo "$PATH"'"""
)
_ADD = """add() { grep -qsxF "$hook" "$1" || printf '\\n%s\\n' "$hook" >>"$1"; }; hook=$1\n"""
# The line goes both first and last in .bashrc: Ubuntu's returns early for a command, and an image's
# may end by activating its own Python.
_FOR_BASH = """\
add .bashrc
if [ "$(head -n 1 .bashrc)" != "$hook" ]; then
    { printf '%s\\n' "$hook"; cat .bashrc; } >.bashrc.gpud
    cat .bashrc.gpud >.bashrc
    rm .bashrc.gpud
fi
for profile in .bash_profile .bash_login .profile; do [ ! -e $profile ] || break; done
add $profile
"""
_FOR_CSH = "if [ -e .tcshrc ]; then add .tcshrc; else add .cshrc; fi"
_FOR_OTHERS = {
    "zsh": ("add .zshenv; add .zshrc", _HOOK),
    "fish": (
        "mkdir -p .config/fish; add .config/fish/config.fish",
        f"set -gx PATH ({_PRINT_PATH} | string split :)",
    ),
    **dict.fromkeys(
        ("tcsh", "csh"), (_FOR_CSH, f'set gpud_path = (`{_PRINT_PATH}`); setenv PATH "$gpud_path"')
    ),
}


def add_to_path(steps: SetupSteps, folder: Path) -> None:
    """Hooks the login shell's files, and always bash's, as the recipe's steps run under bash."""
    write_file(str(folder / "activate"), _ACTIVATE.encode())
    hooks = [(_FOR_BASH, _HOOK), _FOR_OTHERS.get(os.path.basename(steps.shell))]
    for script, hook in filter(None, hooks):
        steps.as_user("setting PATH", "/bin/sh", "-ec", _ADD + script, "sh", hook).checked()
