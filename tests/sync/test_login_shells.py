"""gpud's own commands, through the real OpenSSH and each real shell."""

import json
import shlex
import subprocess

import pytest

from gpud.errors import GpudError
from gpud.local import jupyter
from gpud.remote.command import run_command
from gpud.remote.shell import exact_words, exec_login_shell
from tests.support.logins import SHELLS, make_awkward, sshd_setting
from tests.support.needs import program
from tests.sync.servers import openssh

WORDS = ["it's", 'a "b"', "wow!x", "two\nlines", "\\", "\\\\n\\'", "$HOME `id`", "é;&|", "%s", ""]
TELL = """
import json, os, sys
print(json.dumps([os.getcwd(), os.umask(0), sys.argv[1:]]))
"""


@pytest.mark.parametrize("shell", SHELLS)
def test_commands_and_sync_start_in_the_home_whatever_the_login_does(bed, tmp_path, shell):
    home = tmp_path / "server/home"
    home.parent.mkdir()
    with openssh(home.parent, settings=sshd_setting(shell)) as bed.machines["odd"]:
        make_awkward(home, shell)
        command = shlex.join(["python3", "-c", TELL + "# it's long!\n" * 2000, *WORDS])
        assert json.loads(run_command(bed.machines["odd"], command)) == [str(home), 0o22, WORDS]
        with pytest.raises(GpudError, match=r"status 3: the cause$"):
            run_command(bed.machines["odd"], "false; echo the cause >&2; exit 3")
        theirs = f"({exec_login_shell('echo; echo theirs')}) | tail -n 1"
        assert run_command(bed.machines["odd"], theirs) == "theirs"

        bed.sync(bed.new(files={"a": b"1"}), "odd:copy")
    assert (home / "copy/a").read_bytes() == b"1"
    assert not list((home / "project").iterdir())


def test_a_command_that_is_cut_off_is_not_taken_for_done(bed, tmp_path):
    (tmp_path / "server").mkdir()
    with openssh(tmp_path / "server") as access, pytest.raises(GpudError, match="was cut off"):
        run_command(access, "echo half; kill -KILL $$")


def test_a_login_that_ends_by_itself_is_named_as_the_cause(bed, tmp_path):
    (tmp_path / "server").mkdir()
    refusal = "ForceCommand echo Please log in as ubuntu"
    cause = "the login did not run gpud's command.*It printed: Please log in as ubuntu"
    with openssh(tmp_path / "server", settings=refusal) as bed.machines["odd"]:
        with pytest.raises(GpudError, match=cause):
            run_command(bed.machines["odd"], "true")
        with pytest.raises(GpudError, match=cause):
            bed.sync("odd:data", bed.new())


@pytest.mark.parametrize("shell", SHELLS)
def test_the_words_of_gpud_ssh_arrive_unchanged(shell, tmp_path):
    line = exact_words(["printf", "<%s>", *WORDS])
    variables = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
    said = subprocess.check_output([program(shell), "-c", line], env=variables, text=True)
    assert said == "".join(f"<{word}>" for word in WORDS)


@pytest.mark.parametrize("shell", SHELLS)
def test_jupyter_starts_in_the_home_with_the_logins_python(shell, tmp_path):
    make_awkward(tmp_path, shell)
    (tmp_path / ".bash_profile").write_text(". ~/.bashrc")
    (tmp_path / "own/python3").write_text('#!/bin/sh\nread line; echo; echo "$line in $PWD"')
    variables = {"GPUD_ROOT": str(tmp_path), "HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    words = [program(shell), "-c", jupyter._COMMAND]
    done = subprocess.run(
        words, env={**variables, "SHELL": words[0]}, input=b"script\n", capture_output=True
    )
    assert done.stdout.decode().splitlines()[-1] == f"script in {tmp_path}"
