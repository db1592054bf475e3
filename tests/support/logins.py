"""Shell start-up files that would break a careless remote command, for each common shell."""

from tests.support.needs import program

_POSIX = """\
cd ~/project
i=0; while [ $((i += 1)) -le 300 ]; do echo '{"type": "quote of the day"}'; done
printf 'no line end'; echo 'stty: not a terminal' >&2
umask 077; set -e -C
alias python3=false cat=false; sh() { false; }
export PATH=$HOME/own CDPATH=/usr
"""
_FILES = {
    "bash": (".bashrc", f"shopt -s expand_aliases\n{_POSIX}"),
    "zsh": (".zshenv", _POSIX),
    "tcsh": (
        ".tcshrc",
        "cd ~/project\nrepeat 300 echo '{'\necho -n no line end\numask 077\nset backslash_quote\n"
        "alias python3 false\nsetenv PATH $HOME/own\n",
    ),
    "fish": (
        ".config/fish/config.fish",
        "cd ~/project\nstring repeat -n 300 \\{\\n\nprintf 'no line end'\numask 077\n"
        "alias python3 false\nset -x PATH $HOME/own\n",
    ),
}
SHELLS = list(_FILES)


def make_awkward(home, shell):
    """Writes a start-up file that changes folder, prints, and puts a broken `python3` on PATH."""
    name, text = _FILES[shell]
    for folder in (home / "project", home / "own", (home / name).parent):
        folder.mkdir(parents=True, exist_ok=True)
    (home / "own/python3").write_text("#!/bin/sh\nexit 9\n")
    (home / "own/python3").chmod(0o755)
    (home / name).write_text(text)


def sshd_setting(shell):
    """Returns the sshd setting that runs every command through `shell`, like a login shell."""
    path = program(shell)
    if shell == "bash":  # sshd runs the account's own bash, which reads .bashrc.
        return ""
    return f'ForceCommand SHELL={path} exec {path} -c "$SSH_ORIGINAL_COMMAND"'
