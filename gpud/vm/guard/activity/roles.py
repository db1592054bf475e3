"""Tells work from the programs that only show or edit it, by their command lines.

Whatever is not known here is work, and so is all that a viewer or an editor starts.
"""

from __future__ import annotations

import os
import re
from functools import lru_cache

from gpud.vm.processes.process import (
    EDITOR,
    JUPYTER,
    KERNEL,
    SHELL,
    VIEWER,
    WORK,
    Process,
    script_of,
)

MULTIPLEXER = re.compile(r"tmux|screen|SCREEN|zellij")
_VIEWER = re.compile(
    r"(a|b|h|if|io|nv)?top|nvidia-smi|nload|iostat|vmstat|less|more|most|pager|man"
)
_PYTHON_VIEWER = re.compile(r"nvitop|gpustat|glances|iotop|bpytop|tensorboard(\.main)?")
_FOLLOW = re.compile(r"-[a-zA-Z0-9]*[fF][a-zA-Z0-9]*|--follow.*")
# `watch` may run these commands and still count as a viewer.
_LOOKS = re.compile(r"ls|df|du|free|ps|cat|tail|head|grep|wc|sort|date|uptime|sensors|gpustat")
_WATCH_OPTIONS = re.compile(r"((-[a-z]*[nq]|--interval) +\S+ +|-\S+ +)*")

_JUPYTER = re.compile(r"jupyter-(lab|notebook|server|nbclassic)|jupyterlab|jupyter_server|notebook")
_KERNEL = re.compile(r"ipykernel(_launcher(\.py)?)?")

# Extensions that the user added are left out: debuggers, test runners and agents are among them.
_EDITOR = re.compile(
    r"(^|/)\.(vscode|vscodium|cursor|windsurf|positron)-server(-insiders)?/(?!extensions/|data/)"
    r"|(^|/)\.zed_server/|/bin/code-server$"
    r"|/(lib|share)/code-server[^/]*(/(out|lib)/|$)"
    r"|/JetBrains/RemoteDev/dist/[^/]+/(bin|jbr/bin|plugins/remote-dev-server)/"
)
_LANGUAGE_SERVER = re.compile(
    r"(^|/)(pylsp|clangd|gopls|rust-analyzer(-proc-macro-srv)?|cpptools(-srv)?|tsserver\.js"
    r"|[\w.-]*(language-server|langserver)(\.[\w.]*js|\.py)?|lsp_server\.py|eslintServer\.js)$"
    r"|/ms-python\.vscode-pylance-[^/]+/|/python-env-tools/bin/pet$"
)


def with_roles(processes: list[Process]) -> list[Process]:
    """Gives each process its role. Parents must come before their children."""
    has_editor = any(role_of(process.words) == EDITOR for process in processes)
    cast: dict[int, Process] = {}
    watching: set[int] = set()  # These run under a `watch` whose command only shows things.
    for process in processes:
        role, parent = role_of(process.words), cast.get(process.parent)
        if process.parent in watching or (role == VIEWER and process.name == "watch"):
            role = VIEWER
            watching.add(process.pid)
        elif has_editor and parent and _keeps_an_editor_connected(process, parent):
            role = VIEWER
        cast[process.pid] = process._replace(role=role)
    return list(cast.values())


def _keeps_an_editor_connected(process: Process, parent: Process) -> bool:
    """VS Code holds its SSH session open with a shell that sleeps in a loop."""
    is_fed_a_script = SHELL.fullmatch(parent.name) and not (parent.terminal or parent.words[1:])
    return process.words == ("sleep", "180") and bool(is_fed_a_script)


@lru_cache(maxsize=512)
def role_of(words: tuple[str, ...]) -> str:
    name, script = _installed_name(words[0]), script_of(words)
    if name.lower().startswith("python") and script:
        tool = _installed_name(script) if "/" in script or "-m" in words[:5] else ""
        if _KERNEL.fullmatch(os.path.basename(script)):
            return KERNEL
        if _JUPYTER.fullmatch(tool):
            return JUPYTER
        if _PYTHON_VIEWER.fullmatch(tool):
            return VIEWER
    program = script or words[0]
    if _EDITOR.search(program):
        is_users_java = name == "java" and not any("com.intellij.idea" in word for word in words)
        return WORK if is_users_java else EDITOR
    if _LANGUAGE_SERVER.search(program) or (name in ("ruff", "ty") and words[1:2] == ("server",)):
        return VIEWER
    return VIEWER if _is_viewer(name, words) else WORK


def _installed_name(path: str) -> str:
    """The program's name, or "" outside a `bin` folder, as `./top` could be anything."""
    folder, name = os.path.split(path.partition(": ")[0])
    return name if not folder or folder.endswith("bin") else ""


def _is_viewer(name: str, words: tuple[str, ...]) -> bool:
    arguments = words[1:]
    if name == "watch":
        if any(word in ("-g", "--chgexit") for word in arguments):
            return False  # `watch -g` waits for a change, and work may follow it.
        return _only_looks(_WATCH_OPTIONS.sub("", " ".join(arguments), count=1))
    if SHELL.fullmatch(name):
        return arguments[:1] == ("-c",) and _only_looks(" ".join(arguments[1:]), repeated=False)
    if name in ("tail", "journalctl"):
        waits_for_a_process = any(word.startswith("--pid") for word in arguments)
        return any(map(_FOLLOW.fullmatch, arguments)) and not waits_for_a_process
    if name == "docker-proxy":
        return True  # Its traffic is judged inside the container.
    if name == "docker":
        return arguments[:1] in (("logs",), ("stats",))
    return bool(
        _VIEWER.fullmatch(name)
        or _PYTHON_VIEWER.fullmatch(name)
        or MULTIPLEXER.fullmatch(name)
        or words[0].endswith("/tensorboard_data_server/bin/server")
    )


def _only_looks(command: str, repeated: bool = True) -> bool:
    """Whether a line of shell runs nothing but viewers. Run once, even `cat` may be a long job."""
    if re.search(r"[`<>]|\$\(", command):
        return False
    steps = [tuple(step.split()) for step in re.split(r"[;&|\n]+", command) if step.strip()]
    return bool(steps) and all(
        _is_viewer(_installed_name(step[0]), step) or (repeated and _LOOKS.fullmatch(step[0]))
        for step in steps
    )
