"""Help, completion, Ctrl-C and a first `init`."""

import pkgutil
import signal
import socket
import subprocess
import sys
import tomllib
from importlib import import_module

import click
import pytest

from gpud import cli
from gpud.cli.main import HEADINGS, index
from gpud.cli.main import gpud as root
from gpud.daemon_process import lock_holder
from tests.local.terminal import Terminal


@pytest.mark.parametrize(
    ("arguments", "modules"),
    [
        (["--help"], {"main"}),
        (["status", "--help"], {"main", "status", "output"}),
        (["jobs", "--help"], {"main", "jobs", "output"}),
        (["pool", "--help"], {"main", "pool", "options", "output"}),
        (["run", "--help"], {"main", "run", "options", "following", "progress", "output"}),
    ],
)
def test_only_the_command_that_runs_is_loaded(arguments, modules):
    code = (
        "import atexit, sys, gpud.cli.main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); gpud.cli.main.main()"
    )
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    loaded = set(done.stderr.split())
    assert {name[9:] for name in loaded if name.startswith("gpud.cli.")} == modules
    assert loaded.isdisjoint({"asyncio", "asyncssh", "msgspec", "psutil", "sqlite3"})


@pytest.mark.slow
def test_names_are_completed_without_a_daemon(gpud):
    def completed(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        lines = gpud(env={**gpud.environment, **words, "_GPUD_COMPLETE": "bash_complete"}).stdout
        return [each.removeprefix("plain,") for each in lines.split()]

    assert completed("gpud ssh ") == []
    assert not gpud.home.database.exists()
    gpud("up", "lab", "--yes")
    gpud.client.stop_daemon()
    assert completed("gpud ssh l") == completed("gpud image save ") == ["lab"]
    assert completed("gpud up x --gpu a100") == ["A100", "A100-40GB", "A100-80GB"]
    assert completed("gpud offers --region sim-e") == ["sim-east"]
    assert completed("gpud jup") == ["jupyter"]
    assert lock_holder(gpud.home) is None
    assert "_GPUD_COMPLETE=zsh_complete" in gpud("completion", "zsh").stdout


def test_ctrl_c_before_the_daemon_answers_exits_with_130(gpud):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(gpud.home.socket))
        silent.listen()
        with gpud.spawn("status") as status, silent.accept()[0] as asked:
            asked.recv(1)
            status.send_signal(signal.SIGINT)
            assert (status.stderr.read().strip(), status.wait()) == ("", 130)


def test_a_first_init_asks_for_a_budget_a_webhook_and_the_ssh_config(gpud, tmp_path):
    gpud.home.config.unlink()
    init = [sys.executable, "-P", "-m", "gpud", "init", "--sandbox"]
    environment = {**gpud.environment, "HOME": str(tmp_path)}
    with Terminal(init, environment) as terminal:
        for question, answer in (
            ("Monthly budget", "lots"),
            ("not a number", "$200"),
            ("Webhook", "http://127.0.0.1:9/hook"),
            (r"\.ssh/config\?", "y"),
        ):
            terminal.expect(question)
            terminal.type(f"{answer}\n")
        assert terminal.status() == 0
    settings = tomllib.loads(gpud.home.config.read_text())
    assert settings["budget"]["month"] == 200
    assert settings["notify"]["webhook"] == "http://127.0.0.1:9/hook"
    assert (tmp_path / ".ssh/config").read_text() == f'Include "{gpud.home.ssh_config}"\n'
    with Terminal(init, environment) as again:
        assert again.status() == 0


def every_command(command=root, path="gpud"):
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from every_command(inner, f"{path} {name}")


def test_every_help_has_an_example():
    assert [path for path, command in every_command() if "Example: " not in command.help] == []


def test_every_command_is_declared_for_the_help():
    modules = [import_module(f"gpud.cli.{it.name}") for it in pkgutil.iter_modules(cli.__path__)]
    defined = {
        it for each in modules for it in vars(each).values() if isinstance(it, click.Command)
    }
    assert defined == {command for _, command in every_command()}
    assert {entry.heading for entry in index().values()} == set(HEADINGS)
    assert [name for name, command in root.commands.items() if command.name != name] == ["ls"]
