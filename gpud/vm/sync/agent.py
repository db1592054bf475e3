"""The sync agent on a machine, which answers one request at a time on its standard streams."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
from contextlib import suppress
from typing import Any

from gpud.vm.sync import wire
from gpud.vm.sync.entries import MIB, Broken, Entry, attempt
from gpud.vm.sync.memory import keep_freed_memory
from gpud.vm.sync.tree import Tree

HOLD_AFTER_S = 30  # Only a sync that lasts longer needs to hold the machine up.
_PIPE_SIZE = MIB // 4  # All of a user's pipes share 64 MiB.
_SET_PIPE_SIZE = 1031  # This is F_SETPIPE_SZ, which fcntl names only from Python 3.10.
_TAKE_ENTRIES = ("make_folders", "read_files", "set_attributes", "set_aside", "delete", "logins_in")


def main() -> None:
    signal.signal(signal.SIGALRM, _hold)
    signal.alarm(HOLD_AFTER_S)
    keep_freed_memory()
    _widen_pipes()
    requests, replies = sys.stdin.buffer, os.fdopen(sys.stdout.fileno(), "wb", _PIPE_SIZE)
    replies.write(wire.GREETING)
    replies.flush()
    while len(head := requests.read(wire.LENGTHS.size)) == wire.LENGTHS.size:
        text_length, contents_length = wire.LENGTHS.unpack(head)
        text, contents = requests.read(text_length), requests.read(contents_length)
        if len(text) + len(contents) < text_length + contents_length:
            return  # The request was cut off, and half a file must not be written.
        try:
            reply = attempt(_answer, *wire.decode(text, memoryview(contents)))
        except Broken as error:
            reply = error
        replies.writelines(wire.encode(reply))
        replies.flush()


def _widen_pipes() -> None:
    """With the default 64 KiB, sshd and the agent wake each other for every other packet."""
    if sys.platform == "linux":
        # The streams may be sockets, or the user's pipe memory may be used up.
        with suppress(OSError):
            for stream in (sys.stdin, sys.stdout):
                fcntl.fcntl(stream, _SET_PIPE_SIZE, _PIPE_SIZE)


def _hold(*_: object) -> None:
    from gpud.vm.sync.hold import hold_machine

    hold_machine()


def _answer(path: str, method: str, arguments: list[Any]) -> Any:
    path = os.path.join(os.path.expanduser("~"), os.path.expanduser(path))
    if method.startswith("job_"):
        from gpud.vm.sync import jobs

        return getattr(jobs, method[4:])(path, *arguments)
    if method in _TAKE_ENTRIES:
        arguments[0] = [Entry(*fields) for fields in arguments[0]]
    elif method in ("write_files", "digests"):
        arguments[0] = [(Entry(*fields), other) for fields, other in arguments[0]]
    elif method in ("read_range", "holes", "begin", "write_chunk", "finish"):
        arguments[0] = Entry(*arguments[0])
    return getattr(Tree(path), method)(*arguments)
