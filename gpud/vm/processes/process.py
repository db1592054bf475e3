"""The facts about one process, whether they came from /proc or from `ps`."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Container, Iterable, Iterator, NamedTuple, Protocol

from gpud.vm.common.pids import birth

SHELL = re.compile(r"(a|ba|c|da|fi|k|tc|z)?sh")
_INTERPRETER = re.compile(rf"{SHELL.pattern}|[Pp]ython[0-9.]*|node|perl|ruby|julia")
_TAKES_A_VALUE = ("-X", "-W", "--init-file", "--rcfile")

# These are a process's roles. Only the first two count as work or have state to lose.
WORK, KERNEL, JUPYTER, EDITOR, VIEWER = "work", "kernel", "jupyter", "editor", "viewer"
# A process may be part of one of these, which gpud runs for the user.
JOB, SYNC = "job", "sync"
JOB_MARK = "GPUD_JOB_MARK"  # A job's processes inherit this variable.


class Process(NamedTuple):
    pid: int
    parent: int
    born: str  # The start time tells it from an earlier process with the same pid.
    words: tuple[str, ...]  # This is its command line, which is never empty.
    state: str = "S"  # This is "D" during a disk wait, and "Z" if ended or in mid-exec.
    # This is the terminal's device, if the process leads a session on one.
    terminal: str | None = None
    cpu_s: float = 0  # This and `disk_bytes` include the children that it has waited for.
    disk_bytes: int = 0
    marked: bool = False  # Its uid, cgroup or environment shows it to be the user's.
    session: int = 0
    in_container: bool = False
    # It belongs to the container engine, or to systemd's services for a user.
    is_helper: bool = False
    read_chars: int = 0  # This counts reads from files, pipes and terminals.
    written_chars: int = 0  # This counts writes to files, pipes and terminals.
    fetched_bytes: int = 0  # This counts reads from a disk, and not from the page cache.
    stored_bytes: int = 0  # This counts writes to a disk, when a file's page is first changed.
    reaped: int = 0  # This grows whenever one of its children ends.
    # It does not ignore SIGINT. A fork only inherits that, so it is False there.
    handles_interrupt: bool = False
    role: str = WORK
    part_of: str = ""  # This is JOB, SYNC or empty.

    @property
    def is_work(self) -> bool:
        return self.role in (WORK, KERNEL)

    @property
    def key(self) -> tuple[int, str]:
        return self.pid, self.born

    @property
    def name(self) -> str:
        # A login shell has a dash in front, and a daemon may call itself "sshd: ubuntu@pts/0".
        return os.path.basename(self.words[0].partition(": ")[0]).lstrip("-").rstrip(":")

    def is_named(self, pattern: re.Pattern[str]) -> bool:
        """Whether the pattern matches the program, or the script that it runs."""
        return any(map(pattern.fullmatch, (self.name, os.path.basename(script_of(self.words)))))

    @property
    def label(self) -> str:
        """A name such as `python train.py`, without other arguments, which may hold secrets."""
        if self.role == KERNEL:
            return "a Jupyter kernel"
        return f"{self.name} {os.path.basename(script_of(self.words))}".strip()[:60]


def script_of(words: tuple[str, ...]) -> str:
    """The file or module that an interpreter runs. Empty for any other program."""
    if _INTERPRETER.fullmatch(os.path.basename(words[0]).lstrip("-")):
        for previous, word in zip(words, words[1:]):
            if re.fullmatch(r"-[a-z]*[ceEp]|--eval|--print", word):
                break  # What follows this option is a program's text.
            if not word.startswith("-") and previous not in _TAKES_A_VALUE:
                return word
    return ""


def ancestors(process: Process, table: dict[int, Process]) -> Iterator[int]:
    """Yields the pids of the process's ancestors in the table, from its parent up."""
    for _ in table:  # The loop is bounded, as a table that is read over time can hold a cycle.
        if process.parent not in table:
            return
        process = table[process.parent]
        yield process.pid


class ProcessReader(Protocol):
    def read(self, users: Container[tuple[int, str]]) -> list[Process]:
        """Lists every process. An old one that is not marked or in `users` may be out of date."""


def open_files(pid: int) -> dict[int, str]:
    files = {}
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
        for entry in entries:
            with suppress(OSError):
                files[int(entry.name)] = os.readlink(entry)
    return files


def still_alive(pids: Iterable[int]) -> list[int]:
    return [pid for pid in pids if birth(pid) is not None]
