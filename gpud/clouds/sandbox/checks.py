"""What `gpud doctor` asks of the sandbox: whether this computer can hold its VMs."""

import os
import socket

from gpud.clouds.findings import Verdict
from gpud.clouds.interface import Finding, Topic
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
    kept = Verdict(True, f"VMs are kept in {state.folder}.")
    image = f"The default image is built in, with a simulated driver {DRIVER_VERSION}."
    verdicts: dict[Topic, Verdict] = {
        "permissions": Verdict(False, objection, FOLDER_FIX) if objection else kept,
        "network": _network(),
        "image": Verdict(True, image),
        "self-stop": Verdict(True, "A VM stops by ending its own process."),
    }
    return [Finding(topic=topic, **verdict._asdict()) for topic, verdict in verdicts.items()]


def _network() -> Verdict:
    try:
        socket.create_server(("127.0.0.1", 0)).close()
    except OSError as error:
        fix = "Let programs listen on the loopback interface."
        return Verdict(False, f"A VM could not listen on 127.0.0.1: {error.strerror}.", fix)
    return Verdict(True, "VMs can listen on 127.0.0.1.")
