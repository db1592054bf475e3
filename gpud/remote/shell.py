"""The one way in which gpud's own commands run on a machine, whatever the user's login does.

sshd hands every command to the user's shell, which may be tcsh or fish, and which first reads
start-up files that may print, change folder, or set PATH, HOME and the umask.
"""

import re
import shlex
from collections.abc import Sequence

# What comes before this line, on either stream, was printed by the login.
START_MARK = b"gpud: the command starts\n"

# The last folders on PATH serve a sandbox VM, which borrows this computer's programs.
_PROLOGUE = f"""\
set +eCfux --
umask 022
login_path=$PATH login_libraries=$LD_LIBRARY_PATH
unset CDPATH LD_LIBRARY_PATH LD_PRELOAD
export PATH=
for each in /usr/bin /bin /usr/local/bin /usr/sbin /sbin; do PATH=$PATH$GPUD_ROOT$each:; done
PATH=$PATH/usr/bin:/bin${{login_path:+:$login_path}}
home=$GPUD_SANDBOX_HOME
[ -n "$GPUD_ROOT" ] || home=$(getent passwd "$(id -u)" | cut -d : -f 6)
export HOME="${{home:-$HOME}}"
echo {START_MARK.decode().strip()} >&2
echo {START_MARK.decode().strip()}
cd "$HOME" || exit
"""
# Inside single quotes, tcsh gives a meaning to "!" and a line's end, and fish to a backslash.
_READ_DIFFERENTLY = re.compile(r"[!\\\n]")
# The guard takes a command line with ";", "&" or "|" for the user's work, so those are escaped too.
_ESCAPED = re.compile(rb"[^ -~]|['!\\;&|]")


def own_command(script: str) -> str:
    """Runs POSIX sh in the account's home, with the system's programs first on PATH.

    The login's own PATH is left in `$login_path`.
    """
    return in_posix_shell(_PROLOGUE + script)


def exec_login_shell(line: str) -> str:
    """Ends an `own_command` by giving a line to the user's shell, which first reads its profile.

    The profile is left out if it starts another shell in its place, and tcsh has no -lc.
    """
    return (
        'PATH=$login_path; [ -z "$login_libraries" ] || export LD_LIBRARY_PATH="$login_libraries"; '
        'flags=-lc; "${SHELL:-sh}" -lc "echo gpud-ran" </dev/null 2>&1 | grep -q "gpud-ran$" || '
        "flags=-c; "
        f'exec "${{SHELL:-sh}}" $flags {shlex.quote(line)}'
    )


def in_posix_shell(script: str) -> str:
    """A line that every login shell reads alike. It keeps the login's folder and variables."""
    escaped = _ESCAPED.sub(
        lambda found: b"\\0%03o" % found[0][0], script.encode(errors="surrogateescape")
    )
    return f"""exec /bin/sh -c 'eval "$(printf %b "$1")"' sh '{escaped.decode()}'"""


def exact_words(words: Sequence[str]) -> str:
    """A user's program and its arguments, which any login shell passes on unchanged."""
    line = shlex.join(words)
    return in_posix_shell(f"exec {line}") if _READ_DIFFERENTLY.search(line) else line
