"""Runs the programs that prepare a job's environment, in its folder and with its variables."""

from __future__ import annotations

import fcntl
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterable, Iterator

from gpud.vm.setup.request import Limits, Login
from gpud.vm.setup.steps import Outcome, Steps

_SHORTEST_SECRET = 6  # A shorter value would also match the installer's ordinary words.
_UNATTENDED = {
    "PIP_NO_INPUT": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "CONDA_ALWAYS_YES": "true",
    "MAMBA_ALWAYS_YES": "true",
}


class JobSteps(Steps):
    def __init__(
        self,
        variables: dict[str, str],
        secrets: Iterable[str],
        announce: Callable[[str], None],
        private: str,
    ) -> None:
        login = Login(os.getuid(), variables["HOME"], variables["PATH"])
        super().__init__(login, Limits(), Path(private))
        self.variables = {**_UNATTENDED, **variables}
        self._secrets = [value for value in secrets if len(value) >= _SHORTEST_SECRET]
        self._announce = announce

    def announce(self, phase: str) -> None:
        if phase != self.phase:
            self.phase = phase
            self._announce(phase)

    def as_user(self, name: str, *command: str | Path, logged: bool = True) -> Outcome:
        words, silence_s = list(map(str, command)), self.limits.user_silence_s
        outcome = self._run(name, words, self.variables, silence_s, logged)
        return outcome._replace(lines=list(map(self.hide_secrets, outcome.lines)))

    @contextmanager
    def locked(self, folder: Path, waiting: str = "") -> Iterator[None]:
        """Keeps other jobs from preparing the same folder. `waiting` is announced if one is."""
        with open(f"{folder}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.announce(waiting or self.phase)
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def hide_secrets(self, text: str) -> str:
        """Masks the job's variables, as pip prints URLs into which it has put one."""
        for secret in self._secrets:
            text = text.replace(secret, "****")
        return text

    def _keep(self, lines: list[str]) -> None:
        text = "".join(f"{self.hide_secrets(line)}\n" for line in lines)
        sys.stderr.buffer.write(text.encode())
        sys.stderr.buffer.flush()
