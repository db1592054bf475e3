"""Runs one attempt as the login user: it prepares the environment, then runs the command."""

from __future__ import annotations

import grp
import json
import os
import pwd
import resource
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, NoReturn

from gpud.vm.common.host import USERS_FOLDER, Host, Launch, write_file
from gpud.vm.common.text import clip
from gpud.vm.jobs.docker import Docker
from gpud.vm.jobs.environment import prepare_environment
from gpud.vm.jobs.files import JobFiles, Order, Refusal
from gpud.vm.jobs.log import log
from gpud.vm.jobs.login import Login, log_in
from gpud.vm.jobs.nodes.node import run_node
from gpud.vm.jobs.steps import JobSteps
from gpud.vm.processes.process import JOB_MARK
from gpud.vm.processes.user import become, reset_oom_score

_CAUGHT_OR_IGNORED = ("TERM", "HUP", "INT", "QUIT", "CHLD", "PIPE", "XFSZ")


class Worker:
    def __init__(self, host: Host, launch: Launch, order: Order, job: JobFiles, mark: str) -> None:
        self._host = host
        self._launch = launch
        self._order = order
        self._key = job.key
        self._private = job.private
        self._mark = mark
        self._events = -1

    def run_in_fork(self, work: Callable[[], int], output: int, events: int) -> NoReturn:
        """Runs `work` and exits with its status. Call this in a fork of the runner."""
        status, self._events = 1, events
        try:
            _detach(output, events)
            status = work()
        except Refusal as refusal:
            self._tell(refusal=clip(str(refusal)))
        except Exception as error:
            self._tell(refusal=clip(f"it could not be started: {error}"))
        finally:
            os._exit(status)

    def run(self, attempt: int) -> int:
        order, login = self._order, self._log_in()
        os.umask(login.umask)
        folder = f"{_jobs_folder(login.home)}/{self._key}"
        own = self._enter_folder(login.home, folder, attempt)
        command, wrap = list(order.command), None
        variables = {**login.variables, **own}
        if order.docker:
            command = ["/bin/sh", "-c", *command] if len(command) == 1 else command
            wrap = self._prepare_container(login, own).wrap
        else:
            steps = JobSteps(variables, order.env.values(), self._announce, self._private)
            chosen = prepare_environment(steps, Path(folder), command)
            for name, value in chosen.items():
                # The environment may extend a path list from --env, but never replaces it.
                if name not in order.env or f":{order.env[name]}:" in f":{value}:":
                    variables[name] = value
            variables["PATH"] = _with_python(variables["PATH"], folder)
            call = login.call(command, variables["PATH"], self._private)
            command, variables = call.words, {**variables, **call.variables}
        os.environ.clear()
        os.environ.update(variables, PWD=os.getcwd())
        self._tell(running=True)
        if not order.group:
            return _execute(wrap(command, {}) if wrap else command)
        # Writing to a lost peer must not kill this node.
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        status = run_node(order.group, command, wrap)
        if status is None:
            self._tell(interrupted=True)
        return status or 0

    def clean_up(self) -> int:
        self._docker(self._log_in()).remove_containers()
        return 0

    def _docker(self, login: Login) -> Docker:
        saved_in = f"{_jobs_folder(login.home)}/{self._key}/container"
        return Docker(self._order.docker or "", self._key, login.variables, saved_in)

    def _log_in(self) -> Login:
        given = {"SHELL": "/bin/sh", "HOME": os.path.expanduser("~"), **os.environ}
        os.makedirs(os.path.dirname(self._private), exist_ok=True)
        os.makedirs(self._private, 0o700, exist_ok=True)
        if not self._host.contained:
            with suppress(KeyError):  # `become` reports a missing user below.
                os.chown(self._private, pwd.getpwnam(self._order.user).pw_uid, -1)
            reset_oom_score(self._host)
            _lift_limits()
            given = become(self._order.user, _docker_group() if self._order.docker else [])
        return log_in(self._host, {**given, JOB_MARK: self._mark})

    def _enter_folder(self, home: str, folder: str, attempt: int) -> dict[str, str]:
        """Enters the working folder, and gives the job's own variables."""
        order = self._order
        facts = {
            "GPUD_JOB_ID": str(order.number),
            "GPUD_ATTEMPT": str(attempt),
            "GPUD_CHECKPOINT_DIR": f"{folder}/checkpoints",
            JOB_MARK: self._mark,
        }
        for name in ("work", "checkpoints"):
            os.makedirs(f"{folder}/{name}", exist_ok=True)
        os.chdir(f"{folder}/work")
        for path, target in order.links.items():
            _link(os.path.abspath(path), _target(home, target))
        if order.output:
            facts["GPUD_OUTPUT_DIR"] = os.path.abspath(order.output)
            for output in (order.output, *order.more_outputs):
                os.makedirs(output, exist_ok=True)
        return {"PYTHONUNBUFFERED": "1", **order.env, **facts}

    def _prepare_container(self, login: Login, own: dict[str, str]) -> Docker:
        docker = self._docker(login)
        docker.remove_containers()  # An attempt that lost its power may have left some.
        docker.pull(self._announce)
        jobs = _jobs_folder(login.home)
        home = f"{jobs}/.container-home"  # The image has no home for this user.
        os.makedirs(home, exist_ok=True)
        targets = (_target(login.home, each) for each in self._order.links.values())
        outside = [each for each in targets if not each.startswith(f"{jobs}/")]
        hidden = docker.hide({name: own[name] for name in self._order.env}, self._private)
        docker.configure(
            dict.fromkeys([jobs, *filter(os.path.exists, outside)]),
            [*(name for name in own if name not in hidden), "USER", "LOGNAME", f"HOME={home}"],
            has_gpus=self._launch.gpu_count > 0,
            is_group=bool(self._order.group),
        )
        return docker

    def _announce(self, phase: str) -> None:
        log(phase)
        self._tell(phase=clip(phase))

    def _tell(self, **events: Any) -> None:
        os.write(self._events, json.dumps(events, ensure_ascii=False).encode() + b"\n")


def _detach(output: int, events: int) -> None:
    os.setsid()
    signal.set_wakeup_fd(-1)
    for name in _CAUGHT_OR_IGNORED:
        signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.closerange(3, events)
    with suppress(OSError):
        os.fchmod(1, 0o666)  # Otherwise the user could not open /dev/stderr.


def _lift_limits() -> None:
    """Raises the limits on files and locked memory, which are too low for data loaders and NCCL."""
    with suppress(OSError, ValueError):
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)


def _docker_group() -> list[int]:
    with suppress(KeyError):
        return [grp.getgrnam("docker").gr_gid]
    return []


def _jobs_folder(home: str) -> str:
    return os.path.realpath(f"{home}/{USERS_FOLDER}")


def _target(home: str, path: str) -> str:
    """Resolves a path from the home, as a container might not see the links on the way."""
    return os.path.realpath(os.path.join(home, path))


def _link(path: str, target: str) -> None:
    """Makes a relative link, so that it holds wherever the disk is mounted."""
    if os.path.islink(path):
        os.unlink(path)
    with suppress(OSError):
        os.rmdir(path)
    if os.path.exists(path):
        name = os.path.relpath(path)
        log(f"{name} is already in the job's folder, so it is not linked to {target}")
        return
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    os.symlink(os.path.relpath(target, os.path.realpath(folder)), path)


def _with_python(path: str, folder: str) -> str:
    """Adds a `python` command to PATH if there is none, as Ubuntu has only `python3`."""
    if shutil.which("python", path=path) or not shutil.which("python3", path=path):
        return path
    os.makedirs(f"{folder}/bin", exist_ok=True)
    write_file(f"{folder}/bin/python", b'#!/bin/sh\nexec python3 "$@"\n', durable=False, mode=0o755)
    return f"{path}:{folder}/bin"


def _execute(command: list[str]) -> int:
    try:
        os.execvp(command[0], command)
    except FileNotFoundError:
        is_there = shutil.which(command[0])
        cause = "the interpreter on its #! line was not found" if is_there else "command not found"
        log(f"{command[0]}: {cause}")
        return 127
    except OSError as error:
        log(f"{command[0]} cannot be run: {error.strerror}")
        return 126
