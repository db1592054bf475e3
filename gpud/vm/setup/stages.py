"""Takes a machine through the stages that it has not finished."""

from __future__ import annotations

import os
from collections.abc import Callable

from gpud.vm.common.host import write_file
from gpud.vm.setup import apt, log
from gpud.vm.setup.driver import ensure_driver
from gpud.vm.setup.environments import install_conda, install_pip, with_uv
from gpud.vm.setup.files import LASTING, Progress
from gpud.vm.setup.request import Login, Request
from gpud.vm.setup.setup_steps import SetupSteps
from gpud.vm.setup.steps import Failure
from gpud.vm.setup.uv import mentions_uv

MOST_STARTS = 3  # Without a limit, a script that reboots each time would never end.
# conda comes before pip, whose packages then join the Python that conda brought.
_PHASES = {
    "apt": "installing apt packages",
    "conda": "installing conda packages",
    "pip": "installing pip packages",
    "script": "running the script",
    "check": "running the check",
}


def set_up(request: Request, login: Login, progress: Progress) -> None:
    stage = "set-up"
    try:
        steps = SetupSteps(progress, login, request.limits)
        steps.give_to_user(log.LOG)
        if request.install_driver:
            stage = "driver"
            ensure_driver(steps)
        for stage, phase in _PHASES.items():
            if getattr(request, stage) and stage not in progress.finished.get(request.digest, []):
                _count_start(progress, stage)
                steps.announce(phase)
                _work(request, steps)[stage]()
                os.sync()  # A stage's files must be on the disk before it is recorded as finished.
                progress.finished.setdefault(request.digest, []).append(stage)
                progress.save()
        progress.save(state="done", phase="done")
    except (Failure, OSError) as error:
        progress.save(state="failed", phase=f"{stage} failed: {error}")


def _count_start(progress: Progress, stage: str) -> None:
    starts = progress.starts.get(stage, 0)
    if starts == MOST_STARTS:
        raise Failure(f"the machine restarted {starts} times before it ended")
    progress.save(starts={**progress.starts, stage: starts + 1})


def _work(request: Request, steps: SetupSteps) -> dict[str, Callable[[], None]]:
    return {
        "apt": lambda: apt.install(steps, *request.apt),
        "conda": lambda: install_conda(steps, request.conda + (["pip"] if request.pip else [])),
        "pip": lambda: install_pip(steps, request.pip),
        "script": lambda: _run_script(steps, "script", request.script),
        "check": lambda: _run_script(steps, "check", request.check),
    }


def _run_script(steps: SetupSteps, name: str, text: str) -> None:
    first = with_uv(steps) if mentions_uv(text) else []
    steps.announce(_PHASES[name])
    path = LASTING / name
    write_file(str(path), f"{text}\n".encode(), mode=0o700)
    steps.give_to_user(path)
    shell = () if text.startswith("#!") else ("bash", "-e", "-o", "pipefail")
    try:
        steps.as_user("it", *first, *shell, path).checked()
    finally:
        path.unlink()
