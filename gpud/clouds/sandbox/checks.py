"""What `gpud doctor` asks of the sandbox: whether this computer can hold its VMs."""

import os
import socket

from gpud.clouds.interface import Finding
from gpud.clouds.sandbox.disk import DRIVER_VERSION
from gpud.clouds.sandbox.state import State

FOLDER_FIX = "Set GPUD_HOME to another folder."


def folder_objection(state: State) -> str | None:
    if os.pathsep in str(state.folder):
        return f'A VM\'s programs go on PATH, which the ":" in {state.folder} would split.'
    nearest = next(path for path in (state.folder, *state.folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return f"VMs cannot be kept in {nearest}, which is not a folder that you may write to."
    return None


def run_checks(state: State) -> list[Finding]:
    objection = folder_objection(state)
    return [
        Finding(
            topic="permissions",
            is_fine=objection is None,
            detail=objection or f"VMs are kept in {state.folder}.",
            fix=objection and FOLDER_FIX,
        ),
        _network(),
        Finding(
            topic="image",
            is_fine=True,
            detail=f"The default image is built in, with a simulated driver {DRIVER_VERSION}.",
        ),
        Finding(topic="self-stop", is_fine=True, detail="A VM stops by ending its own process."),
    ]


def _network() -> Finding:
    try:
        socket.create_server(("127.0.0.1", 0)).close()
    except OSError as error:
        return Finding(
            topic="network",
            is_fine=False,
            detail=f"A VM could not listen on 127.0.0.1: {error.strerror}.",
            fix="Let programs listen on the loopback interface.",
        )
    return Finding(topic="network", is_fine=True, detail="VMs can listen on 127.0.0.1.")
