"""How each login shell tells what it has defined, and then runs a line with that and no profile.

`conda activate` and `module load` are functions, which no variable carries to a job. The profile is
not read a second time, as it would change the job's folder and PATH and print into its log. An
alias that hides a program is left out: with no terminal, `cp -i` would copy nothing.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from typing import Iterator, NamedTuple


class Call(NamedTuple):
    words: list[str]
    variables: dict[str, str]
    typed: str = ""  # This is the shell's input.


class Shell:
    """A POSIX shell with no subclass of its own, whose functions cannot be listed."""

    file_name = "definitions"
    lister = ":"

    def __init__(self, program: str) -> None:
        self.program = program

    def logins(self, line: str) -> list[Call]:
        """The ways to run a line after the start-up files, from the one that reads the most."""
        return [Call([self.program, flags, line], {}) for flags in ("-ilc", "-lc", "-ic")]

    def definitions(self, listing: str, variables: dict[str, str]) -> str:
        """A file that defines again what `lister` printed."""
        return listing

    def run(self, line: str, file: str) -> Call:
        return Call([self.program, "-c", line], {})

    def quote(self, word: str) -> str:
        return shlex.quote(word)


class Bash(Shell):
    lister = """{ set +eu; unset -f command_not_found_handle
    echo shopt -s extglob expand_aliases; builtin declare -f; builtin shopt -p extglob
    for name in $(builtin compgen -a); do
        builtin type -P -- "$name" >/dev/null || builtin alias -- "$name"
    done
    for name in $(builtin compgen -v); do case $name in
        _ | name | BASH* | COMP_* | FUNCNAME | PIPESTATUS | TMOUT) ;;
        *) printf '[[ ${%s+set} ]] || ' "$name"; builtin declare -p "$name" || echo : ;;
    esac; done; }"""

    def definitions(self, listing: str, variables: dict[str, str]) -> str:
        own = '[ ! -r "${BASH_ENV-}" ] || . "$BASH_ENV"\n'
        return _put_back("BASH_ENV", variables) + own + listing

    def run(self, line: str, file: str) -> Call:
        return Call([self.program, "-c", line], {"BASH_ENV": file})


class Zsh(Shell):
    file_name = ".zshenv"
    lister = """( set +eu; unfunction -m chpwd 'TRAP*' zshexit command_not_found_handler
    echo 'unalias -m \\*'; builtin typeset -p fpath; builtin typeset -f
    for name in ${(k)aliases}; do
        builtin whence -p -- $name >/dev/null || builtin alias -L -- $name
    done
    for name in ${(k)parameters[(R)(scalar|integer|array|association)]}; do
        [[ $name = (name|*_functions) ]] ||
            { printf '(( ${+%s} )) || ' $name; builtin typeset -p $name; }
    done )"""

    def definitions(self, listing: str, variables: dict[str, str]) -> str:
        return _put_back("ZDOTDIR", variables) + listing

    def run(self, line: str, file: str) -> Call:
        return Call([self.program, "-c", line], {"ZDOTDIR": os.path.dirname(file)})


class Fish(Shell):
    lister = """begin
    echo set -g fish_function_path (string escape -- $fish_function_path)
    set -l filed (string replace -r '.*/(.*)[.]fish$' '$1' $fish_function_path/*.fish)
    for name in (functions -an | string match -v 'fish_*')
        contains -- $name $filed; and continue
        functions --details $name | string match -qr "^(\\Q$__fish_data_dir\\E|embedded:)"
        and continue
        command -q $name; and functions $name | string match -q "*--description 'alias *"
        or functions $name
    end
    for name in (begin; set -gn; set -Un; end | string match -rv '^(_*fish_|_$|history$)')
        set -qx $name; or echo "set -q $name; or set -g $name" (string escape -- $$name)
    end; end"""

    def run(self, line: str, file: str) -> Call:
        first = f"--init-command=source {self.quote(file)}"
        return Call([self.program, "--no-config", first, "-c", line], {})

    def quote(self, word: str) -> str:
        return "'" + re.sub(r"['\\]", r"\\\g<0>", word) + "'"


class Tcsh(Shell):
    lister = "alias"
    # tcsh has no functions, so these tools define an alias of their own name.
    _ACTIVATORS = ("conda", "mamba", "micromamba")

    def logins(self, line: str) -> list[Call]:
        """tcsh takes -l only by itself, and with -c it is never interactive."""
        name = f"-{os.path.basename(self.program)}"
        return [Call([name, "-i"], {}, f"{line}\n"), Call([name, "-c", line], {})]

    def definitions(self, listing: str, variables: dict[str, str]) -> str:
        return "".join(['set prompt = ""\n', *self._aliases(listing, variables.get("PATH"))])

    def run(self, line: str, file: str) -> Call:
        return Call([self.program, "-f", "-c", f"source {self.quote(file)}\n{line}"], {})

    def quote(self, word: str) -> str:
        return "'" + re.sub(r"[!\n]", r"\\\g<0>", word).replace("'", "'\\''") + "'"

    def _aliases(self, listing: str, path: str | None) -> Iterator[str]:
        for name, text in re.findall(r"(?ms)^(\S+)\t(.*?)\n(?=\S+\t|\Z)", listing):
            is_for_terminals = name in ("precmd", "postcmd", "cwdcmd", "periodic", "jobcmd")
            hides_a_program = name not in self._ACTIVATORS and shutil.which(name, path=path)
            if not (is_for_terminals or hides_a_program):
                several_words = re.fullmatch(r"\(([^()]*)\)", text)
                yield f"alias {name} {self.quote(several_words[1] if several_words else text)}\n"


def shell_for(program: str) -> Shell:
    kinds = {"bash": Bash, "zsh": Zsh, "fish": Fish, "tcsh": Tcsh, "csh": Tcsh}
    return kinds.get(os.path.basename(program), Shell)(program)


def _put_back(name: str, variables: dict[str, str]) -> str:
    """Gives a line that restores the variable which pointed the shell at gpud's file."""
    if name in variables:
        return f"export {name}={shlex.quote(variables[name])}\n"
    return f"unset {name}\n"
