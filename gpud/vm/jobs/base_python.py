"""The login's `python3`, whose packages and commands a job's environment builds on."""

from __future__ import annotations

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpud.vm.jobs.steps import JobSteps

_PROBE = """\
import sys
sys.path = [each for each in sys.path if each]
import importlib.util, json, os
sites = [each for each in sys.path if each.endswith("-packages") and os.path.isdir(each)]
has_pip = bool(importlib.util.find_spec("pip"))
for each in (sys.executable, sys.version.split()[0], has_pip, *sites):
    print("gpud-python", json.dumps(each))
"""
_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")


class BasePython(NamedTuple):
    executable: str
    version: str
    has_pip: bool
    sites: list[str]

    @classmethod
    def of(cls, steps: JobSteps) -> BasePython:
        lines = steps.ask("python3", "-c", _PROBE).splitlines()
        told = [json.loads(line[12:]) for line in lines if line.startswith("gpud-python ")]
        return cls(told[0], told[1], told[2], told[3:])

    def packages(self) -> list[str]:
        names = (name for site in self.sites for name in os.listdir(site))
        return sorted(name for name in names if name.endswith(".dist-info"))

    def expose_packages(self, site: Path) -> None:
        """Adds this Python's packages to a venv, since an image may keep them in another venv."""
        lines = (f"import site; site.addsitedir({each!a})\n" for each in self.sites)
        (site / "gpud-machine.pth").write_text("".join(lines))

    def expose_commands(self, folder: Path, path: str) -> None:
        """Wraps commands like `torchrun`, which would start a Python without the job's packages."""
        commands = {"pip": "-m pip", "pip3": "-m pip"}
        interpreter = os.fsencode(f"{os.path.dirname(self.executable)}/python")
        for place in dict.fromkeys(path.split(":")):
            if os.path.isabs(place) and place not in _SYSTEM_FOLDERS:
                for script in filter(os.path.isfile, Path(place).glob("*")):
                    with suppress(OSError), open(script, "rb") as file:
                        start = file.read(len(interpreter) + 32)
                        if start.startswith(b"#!") and interpreter in start:
                            commands.setdefault(script.name, shlex.quote(str(script)))
        python = shlex.quote(str(folder / "python"))
        for name, words in commands.items():
            if not os.path.lexists(folder / name):
                (folder / name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {python} {words} "$@"\n'))
                (folder / name).chmod(0o755)
