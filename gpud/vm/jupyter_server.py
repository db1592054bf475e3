"""Runs on the VM, as the login user: finds or starts a Jupyter server, and says how to reach it.

Standard library only, Python 3.8 and later. Every line that it prints is shown to the user, except
the last, which begins with RESULT.
"""

from __future__ import annotations

import fcntl
import http.client
import json
import os
import shutil
import site
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

RESULT = "gpud-jupyter: "
START_TIMEOUT_S = 120

_DATA = Path.home() / ".local/share"
_OURS = _DATA / "gpud/jupyter"
_VENV, _LOG = _OURS / "venv", _OURS / "log"
_USUAL_RUNTIME = _DATA / "jupyter/runtime"
# The token and Jupyter's own files, which repeat it, stay in memory so that no image holds them.
_MEMORY = f"{os.environ['GPUD_ROOT']}/run" if "GPUD_ROOT" in os.environ else "/dev/shm"
_RUNTIME = Path(f"{_MEMORY}/gpud-jupyter-{os.getuid()}")
# Images put these folders on PATH only in an interactive shell.
_USUAL_FOLDERS = ("/opt/conda/bin", "/opt/pytorch/bin", "/anaconda/bin")


def main(token: str) -> None:
    _RUNTIME.mkdir(mode=0o700, exist_ok=True)
    if _RUNTIME.lstat().st_uid != os.getuid():
        sys.exit(f"{_RUNTIME} belongs to another user. Remove it, and try again.")
    _OURS.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (_OURS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        server = _running_server() or _start(_installed() or _install(), token)
    print(RESULT + json.dumps({key: server[key] for key in ("port", "base_url", "token")}))


def _running_server() -> dict[str, Any] | None:
    """Finds a server that answers, as Jupyter's files also name those of earlier boots."""
    pattern = "jpserver-*.json"
    for file in sorted(_RUNTIME.glob(pattern)) + sorted(_USUAL_RUNTIME.glob(pattern)):
        with suppress(OSError, ValueError, KeyError, http.client.HTTPException):
            server: dict[str, Any] = json.loads(file.read_text())
            if server["token"] and server["hostname"] in ("localhost", "127.0.0.1"):
                os.kill(server["pid"], 0)
                asking = http.client.HTTPConnection("localhost", server["port"], timeout=10)
                login = {"Authorization": f"token {server['token']}"}
                asking.request("GET", f"{server['base_url']}api/status", headers=login)
                if asking.getresponse().status == 200:
                    return server
    return None


def _installed() -> str | None:
    root = os.environ.get("GPUD_ROOT", "")
    folders = [*os.get_exec_path(), *(root + each for each in _USUAL_FOLDERS), f"{_VENV}/bin"]
    return shutil.which("jupyter-lab", path=os.pathsep.join(folders))


def _install() -> str:
    """Installs JupyterLab in its own venv, so that none of the user's packages changes version."""
    print(f"The machine has no JupyterLab. Installing it in {_VENV}", flush=True)
    if subprocess.run([sys.executable, "-Ic", "import ensurepip"], capture_output=True).returncode:
        print("That needs the system package python3-venv. Installing it too.", flush=True)
        _run("sudo", "-n", "apt-get", "update")
        _run("sudo", "-n", "apt-get", "install", "--yes", "python3-venv")
    _run(sys.executable, "-Im", "venv", "--clear", str(_VENV))
    _run(f"{_VENV}/bin/python", "-Im", "pip", "install", "--no-input", "jupyterlab")
    # Notebooks can import whatever the login's own Python can.
    folders = [site.getusersitepackages(), *site.getsitepackages()]
    lines = "".join(f"import site; site.addsitedir({folder!r})\n" for folder in folders)
    (next(_VENV.glob("lib/*/site-packages")) / "login.pth").write_text(lines)
    return f"{_VENV}/bin/jupyter-lab"


def _run(*command: str) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        _fail(f"`{' '.join(command)}` failed:", done.stdout)


def _start(program: str, token: str) -> dict[str, Any]:
    print("Starting JupyterLab.", flush=True)
    (_RUNTIME / "token").write_text(token)
    # Jupyter logs a token only if it made the token itself.
    variables = {**os.environ, "JUPYTER_TOKEN_FILE": str(_RUNTIME / "token")}
    variables["JUPYTER_RUNTIME_DIR"] = str(_RUNTIME)
    with _LOG.open("wb") as log:
        process = subprocess.Popen(
            [program, "--no-browser", "--ip=127.0.0.1", "--allow-root"],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    deadline = time.monotonic() + START_TIMEOUT_S
    while not (server := _running_server()):
        if process.poll() is not None or time.monotonic() > deadline:
            process.terminate()
            _fail(f"It did not start with a token. From {_LOG}:", _LOG.read_text(errors="replace"))
        time.sleep(0.1)
    return server


def _fail(heading: str, log: str) -> None:
    sys.exit("\n".join([heading, *log.splitlines()[-10:]]))
