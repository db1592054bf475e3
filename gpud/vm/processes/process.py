"""A process, whichever way it was read."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Container, Iterable, Iterator, NamedTuple, Protocol

from gpud.vm.common.pids import birth

SHELL = re.compile(r"(a|ba|c|da|fi|k|tc|z)?sh")
_INTERPRETER = re.compile(rf"{SHELL.pattern}|[Pp]ython[0-9.]*|node|perl|ruby|julia")
_TAKES_A_VALUE = ("-X", "-W", "--init-file", "--rcfile")

# What a process is for. Only the first two are work, and only they hold state.
WORK, KERNEL, JUPYTER, EDITOR, VIEWER = "work", "kernel", "jupyter", "editor", "viewer"
# What gpud runs on the user's behalf.
JOB, SYNC = "job", "sync"
JOB_MARK = "GPUD_JOB_MARK"  # a variable that a job's processes inherit


class Process(NamedTuple):
    pid: int
    parent: int
    born: str  # tells it from an earlier process with the same number
    words: tuple[str, ...]  # its command line; never empty
    state: str = "S"  # "D" while it waits for a disk; "Z" if ended or between two programs
    terminal: str | None = None  # the device, if it leads a session on one
    cpu_s: float = 0  # this and the next include the children that it has waited for
    disk_bytes: int = 0
    marked: bool = False  # whether something other than its descent shows it to be the user's
    session: int = 0
    in_container: bool = False
    is_helper: bool = False  # It belongs to the container engine, or to systemd's care of a user.
    read_chars: int = 0  # from files, pipes and terminals
    written_chars: int = 0  # to the same
    fetched_bytes: int = 0  # from a disk, and not from its cache
    stored_bytes: int = 0  # to a disk, counted when a page of a file is first changed
    reaped: int = 0  # grows whenever one of its children ends
    handles_interrupt: bool = False  # never of a fork, which has whatever its parent had
    role: str = WORK
    part_of: str = ""  # a job or a sync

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

    @property
    def label(self) -> str:
        """Such as `python train.py`. Other arguments are left out, as they may hold secrets."""
        if self.role == KERNEL:
            return "a Jupyter kernel"
        return f"{self.name} {os.path.basename(script_of(self.words))}".strip()[:60]


def script_of(words: tuple[str, ...]) -> str:
    """The file or module that an interpreter runs. Empty for any other program."""
    if _INTERPRETER.fullmatch(os.path.basename(words[0]).lstrip("-")):
        for previous, word in zip(words, words[1:]):
            if re.fullmatch(r"-[a-z]*[ceEp]|--eval|--print", word):
                break  # what follows is a program's text
            if not word.startswith("-") and previous not in _TAKES_A_VALUE:
                return word
    return ""


def ancestors(process: Process, table: dict[int, Process]) -> Iterator[int]:
    """The pids of those that are in the table, from its parent up."""
    for _ in table:  # bounded, since a table that is not read at one instant can hold a loop
        if process.parent not in table:
            return
        process = table[process.parent]
        yield process.pid


class ProcessReader(Protocol):
    def read(self, users: Container[tuple[int, str]]) -> list[Process]:
        """Every process. Those that are old, unmarked and not among `users` may be out of date."""


def open_files(pid: int) -> dict[int, str]:
    files = {}
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
        for entry in entries:
            with suppress(OSError):
                files[int(entry.name)] = os.readlink(entry)
    return files


def still_alive(pids: Iterable[int]) -> list[int]:
    return [pid for pid in pids if birth(pid) is not None]
