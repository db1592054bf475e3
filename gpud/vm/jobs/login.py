"""What an interactive login gets: its variables, its umask and its shell's functions."""

from __future__ import annotations

import json
import os
import re
import select
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple

from gpud.vm.common.host import PRIVATE, Host, read_text, write_file
from gpud.vm.common.programs import kill_group
from gpud.vm.jobs.shells import Call, Shell, shell_for

LOGIN_TIMEOUT_S = 30
_LONGEST_ANSWER_BYTES = 8 << 20
# This Python program prints its environment, its umask and its input as one JSON line.
TELL = (
    "import json, os, sys; "
    "told = [dict(os.environ), os.umask(0), os.fsdecode(sys.stdin.buffer.read())]; "
    'print("", "gpud-login " + json.dumps(told), sep=chr(10))'
)
TOLD = re.compile(rb"^gpud-login (.*)\n", re.MULTILINE)
_SYSTEM_VARIABLE = re.compile(r"""^(?:export )?(\w+)=(["']?)(.*)\2$""", re.MULTILINE)
OF_THE_SHELL = ("_", "OLDPWD", "PS1", "PWD", "SHLVL")


class Login(NamedTuple):
    home: str  # This is the account's own, where gpud's folders are, even if a profile sets HOME.
    variables: dict[str, str]
    umask: int
    shell: Shell
    definitions: str

    def call(self, command: list[str], path: str, folder: str) -> Call:
        """Runs a single word, or a shell function, through the login shell, and the rest directly.

        The folder must be in memory, as a profile may fetch secrets.
        """
        if len(command) == 1:
            line = command[0]
        elif self._defines(command[0]) and not shutil.which(command[0], path=path):
            line = " ".join([command[0], *map(self.shell.quote, command[1:])])
        else:
            return Call(command, {})
        file = f"{folder}/{self.shell.file_name}"
        write_file(file, os.fsencode(self.definitions), durable=False, mode=PRIVATE)
        return self.shell.run(line, file)

    def _defines(self, name: str) -> bool:
        name = re.escape(name)
        pattern = rf"^({name} \(\)|(function|alias)( --)? {name}([= ]|$))"
        return bool(re.search(pattern, self.definitions, re.MULTILINE))


def log_in(host: Host, given: dict[str, str]) -> Login:
    """Reads a login's state. If its profile hangs or execs, tries ways that read fewer files."""
    system = _SYSTEM_VARIABLE.findall(read_text(host.path("/etc/environment")))
    given = {**given, **{name: value for name, _, value in system}}
    shell = shell_for(given["SHELL"])
    teller = " ".join(map(shell.quote, [sys.executable, "-I", "-S", "-c", TELL]))
    answers = (_ask(shell, call, given) for call in shell.logins(f"{shell.lister} | {teller}"))
    told = next(filter(None, answers), (given, 0o022, ""))
    variables = {name: value for name, value in told[0].items() if name not in OF_THE_SHELL}
    return Login(given["HOME"], variables, told[1], shell, shell.definitions(told[2], variables))


def _ask(shell: Shell, call: Call, given: dict[str, str]) -> Any:
    process = subprocess.Popen(
        call.words,
        executable=shell.program,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=given["HOME"],
        env=given,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(os.fsencode(call.typed))
    said, deadline = b"", time.monotonic() + LOGIN_TIMEOUT_S
    with process:
        while not (told := TOLD.search(said)) and (left_s := deadline - time.monotonic()) > 0:
            is_ready = select.select([process.stdout], [], [], left_s)[0]
            if not (more := is_ready and os.read(process.stdout.fileno(), 1 << 20)):
                break
            said = said[-_LONGEST_ANSWER_BYTES:] + more
        if told:
            process.kill()
        else:
            kill_group(process)
    return told and json.loads(told[1])
