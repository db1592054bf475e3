"""`gpud ssh` in tmux, `forward`, `jupyter` and `code`."""

import json
import re
import shutil
import signal
import socket
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import psutil
import pytest

from gpud.local.tunnel import require_free
from tests.support.needs import program
from tests.support.waiting import eventually


def stand_in(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@contextmanager
def running(gpud, *arguments, **options):
    with gpud.spawn(*arguments, **options) as process:
        try:
            yield process
            process.send_signal(signal.SIGINT)
            assert process.wait() == 130
        finally:
            process.kill()


def test_a_login_survives_its_connection_and_does_not_earn_the_long_wait(laptop):
    program("tmux")
    laptop.gpud.environment["TERM"] = "unknown-to-the-machine"
    with laptop.gpud_in_terminal("ssh", "lab") as first:
        first.expect(r"(?s)\x1b\[\?1049h.*gpud hold 2h.*sandbox\)\$")  # inside tmux's screen
        first.type("kept=$((6 * 7)); echo set$kept\n")
        first.expect("set42")
        eventually(lambda: 600 < (laptop.gpud.machine()["stops_in_s"] or 0) <= 1800)
    with laptop.gpud_in_terminal("ssh", "lab") as second:
        second.expect("set42")
        second.type("echo still$kept\n")
        second.expect("still42")
    with laptop.gpud_in_terminal("ssh", "lab", "--plain") as plain:
        plain.type('echo "in${TMUX:-no}tmux"; exit 3\n')
        assert (plain.status(), "innotmux" in plain.shown) == (3, True)


def test_a_machine_without_tmux_gives_a_plain_shell_and_the_banner(laptop):
    only = "mkdir few; ln -s /bin/sh /bin/cat few; echo 'PATH=$HOME/few' >.bashrc"
    laptop.on_machine(only)
    with laptop.gpud_in_terminal("ssh", "lab") as terminal:
        terminal.type('rm .bashrc; echo "in${TMUX:-no}tmux"; exit\n')
        terminal.expect("(?s)gpud hold 2h.*innotmux")


def test_a_forward_comes_back_with_the_machine_and_does_not_wake_it(laptop):
    here = require_free(0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        ports = f"{here}:{server.getsockname()[1]}"

        def passes():
            with socket.create_connection(("127.0.0.1", here)) as ours, server.accept()[0] as its:
                ours.sendall(b"x")
                return its.recv(1) == b"x"

        with running(laptop.gpud, "forward", "lab", ports) as forward:
            assert str(here) in forward.stdout.readline() and passes()
            assert "in use" in laptop.gpud("forward", "lab", ports, status=2).stderr
            laptop.stop()
            assert any("lab is stopped" in line for line in forward.stderr)
            assert laptop.gpud.machine()["state"] == "stopped"
            laptop.start()
            assert str(here) in forward.stdout.readline() and passes()


def test_jupyter_wakes_the_machine_keeps_its_token_private_and_outlives_the_tunnel(laptop):
    gpud, opened = laptop.gpud, laptop.folder / "opened"
    root = Path(laptop.on_machine("echo $GPUD_ROOT").strip())
    server = Path(sys.executable).with_name("jupyter-server")
    stand_in(root / "usr/local/bin/jupyter-lab", f'exec "{server}" "$@"')
    stand_in(laptop.folder / "bin/browser", f'echo "$@" >{opened}.new; mv {opened}.new {opened}')
    laptop.stop()

    def started(link):
        with urllib.request.urlopen(link.replace("?", "api/status?")) as reply:
            return json.load(reply)["started"]

    port = str(require_free(0))
    environment = {**gpud.environment, "BROWSER": "browser"}
    with running(gpud, "jupyter", "lab", "--port", port, env=environment) as first:
        address = first.stdout.readline().strip()
        eventually(opened.exists)
        page = Path(unquote(opened.read_text().strip().removeprefix("file://")))
        link, token = re.search(r'url=(.*token=(\w+))"', page.read_text()).groups()
        assert (link, page.stat().st_mode & 0o777) == (f"{address}?token={token}", 0o600)
        began = started(link)
        with pytest.raises(urllib.error.HTTPError, match="403"):
            started(f"{address}?")
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                assert token not in " ".join(process.cmdline())
    with running(gpud, "jupyter", "lab", "--port", port, "--no-browser") as second:
        assert started(second.stdout.readline().strip()) == began
    logs = [gpud.home.log, root / "home/ubuntu/.local/share/gpud/jupyter/log"]
    assert "is running at" in logs[1].read_text()
    lasting = [x for x in root.rglob("*") if x.is_file() and not x.is_relative_to(root / "run")]
    assert [x for x in [*logs, *lasting] if token.encode() in x.read_bytes()] == []


def test_jupyter_says_what_it_installs_before_trying_and_why_that_failed(laptop):
    if shutil.which("jupyter-lab", path="/usr/local/bin:/usr/bin:/bin"):
        pytest.skip("the sandbox would find this computer's JupyterLab")
    laptop.stop()
    laptop.start()
    # A file where the environment belongs, so that nothing is ever downloaded.
    ours = ".local/share/gpud/jupyter"
    laptop.on_machine(
        f'rm -f "$GPUD_ROOT/usr/local/bin/jupyter-lab"; mkdir -p {ours}; >{ours}/venv'
    )
    said = laptop.gpud("jupyter", "lab", status=1).stderr
    assert re.search("(?s)no JupyterLab. Installing.*failed:.*could not be started", said)


def test_code_wakes_the_machine_and_opens_the_folder_by_its_lasting_name(laptop):
    gpud = laptop.gpud
    stand_in(laptop.folder / "bin/code", 'echo "$@"')
    folder = laptop.on_machine("mkdir 'my work' && cd 'my work' && pwd").strip()
    laptop.stop()
    laptop.ssh_config.unlink()
    assert "Add --yes" in gpud("code", "lab", status=2).stderr
    assert gpud.machine()["state"] == "stopped"
    shown = gpud("code", "lab", "my work", "--yes").stdout.split()
    assert [*map(unquote, shown)] == [
        "--folder-uri",
        f"vscode-remote://ssh-remote+lab.gpud{folder}",
    ]
    laptop.in_background(laptop.ssh("-T", "lab.gpud", "true"))
