"""The guard's connections to daemons and to users' commands. Nothing here blocks."""

from __future__ import annotations

import json
import os
import socket
import struct
from contextlib import suppress
from typing import Any

LONGEST_LINE_BYTES = 64 * 1024
MOST_UNSENT_BYTES = 16 * LONGEST_LINE_BYTES  # The logs of several jobs may be asked for at once.


class Link:
    """A connection from `gpud-guard attach`, which hands over its stdin and stdout.

    Or else a user's `gpud` command, which speaks on the socket itself.
    """

    def __init__(self, command: socket.socket, is_daemon: bool) -> None:
        command.setblocking(False)
        self._command = command
        self.is_daemon = is_daemon
        self._streams: tuple[int, ...] = () if is_daemon else (command.fileno(),) * 2
        self._received = self._unsent = b""
        self.is_over = False

    @property
    def is_attached(self) -> bool:
        return bool(self._streams) and not self.is_over

    @property
    def readers(self) -> list[int]:
        return [self._command.fileno(), *self._streams[:1]]

    @property
    def writers(self) -> list[int]:
        return list(self._streams[1:]) if self._unsent else []

    def receive(self, readable: list[Any]) -> list[dict[str, Any]]:
        """Gives the messages that have arrived, and skips any line that is not one."""
        try:
            if self.is_daemon and self._command.fileno() in readable:
                self._read_command()
            elif self._streams and self._streams[0] in readable:
                data = os.read(self._streams[0], LONGEST_LINE_BYTES)
                self._received += data
                self.is_over = not data
        except BlockingIOError:
            pass
        except OSError:
            self.is_over = True
        *lines, self._received = self._received.split(b"\n")
        self.is_over |= len(self._received) > LONGEST_LINE_BYTES
        messages = []
        for line in lines:
            with suppress(ValueError, RecursionError):
                messages.append(json.loads(line))
        return [message for message in messages if isinstance(message, dict)]

    def send(self, message: dict[str, Any], droppable: bool = False) -> None:
        """Queues the message, but skips a droppable one while the reader is behind."""
        if self.is_attached and not (droppable and self._unsent):
            self._unsent += json.dumps(message, ensure_ascii=False).encode() + b"\n"
            self.flush()
            self.is_over |= len(self._unsent) > MOST_UNSENT_BYTES

    def flush(self) -> None:
        try:
            if self._unsent:
                self._unsent = self._unsent[os.write(self._streams[1], self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self.is_over = True

    def close(self) -> None:
        self.is_over, self._unsent = True, b""
        for stream in self._streams if self.is_daemon else ():
            with suppress(OSError):
                # The stream may be a terminal that a shell also uses.
                os.set_blocking(stream, True)
            os.close(stream)
        with suppress(OSError), self._command:
            self._command.send(b"\n")

    def _read_command(self) -> None:
        _, attachments, _, _ = self._command.recvmsg(1, socket.CMSG_SPACE(struct.calcsize("2i")))
        if not attachments:
            self.is_over = True
            return
        self._streams = struct.unpack("2i", attachments[0][2])
        for stream in self._streams:
            os.set_blocking(stream, False)
