"""A connection between rank 0 and another node, on which every line proves the secret.

Each end opens with a fresh nonce. Every later line is signed over both nonces, its sender and its
position, so nothing that was overheard can be used again. The lines are not encrypted.
"""

from __future__ import annotations

import hmac
import json
import secrets
import socket
import time
from contextlib import suppress
from typing import Any

BEAT_EVERY_S = 2
SILENT_AFTER_S = 60
LONGEST_LINE = 1 << 16


class Link:
    """Never blocks. Each end repeats its whole state, so only the latest message matters."""

    def __init__(self, connection: socket.socket, secret: str, is_leader: bool) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._secret = secret.encode()
        self._is_leader = is_leader
        self._nonce = secrets.token_hex(16).encode()
        self._key = b""
        self._unread = b""
        self._said: dict[str, Any] = {}
        self._lines_said = self._lines_heard = 0
        self._said_at = self._heard_at = time.monotonic()
        self.heard: dict[str, Any] = {}  # This is empty until the other end has proved the secret.
        self.fault = ""  # This says why the link closed, and reads on from the other node's name.
        self._send(self._nonce)

    def fileno(self) -> int:
        return self._connection.fileno()

    def close(self, fault: str = "was dropped") -> None:
        self.fault = self.fault or fault
        self._connection.close()

    def say(self, state: dict[str, Any]) -> None:
        now = time.monotonic()
        if self._key and (state != self._said or now - self._said_at >= BEAT_EVERY_S):
            text = json.dumps(state).encode()
            self._send(self._signature(self._is_leader, self._lines_said, text) + b" " + text)
            self._said, self._said_at = state, now
            self._lines_said += 1

    def listen(self) -> None:
        try:
            data = self._connection.recv(LONGEST_LINE)
        except BlockingIOError:
            pass
        except OSError:
            self.close("has gone")
        else:
            *lines, self._unread = (self._unread + data).split(b"\n")
            if not data:
                self.close("has gone")
            elif not all(map(self._take, lines)) or len(self._unread) > LONGEST_LINE:
                self.close("does not know this job's secret")
        if time.monotonic() - self._heard_at > SILENT_AFTER_S:
            self.close(f"has been silent for {SILENT_AFTER_S} seconds")

    def _take(self, line: bytes) -> bool:
        if not self._key:
            nonces = (self._nonce, line) if self._is_leader else (line, self._nonce)
            self._key = hmac.digest(self._secret, b"\n".join(nonces), "sha256")
            return True
        signature, _, text = line.partition(b" ")
        expected = self._signature(not self._is_leader, self._lines_heard, text)
        if not hmac.compare_digest(signature, expected):
            return False
        self.heard, self._heard_at = json.loads(text), time.monotonic()
        self._lines_heard += 1
        return True

    def _signature(self, by_leader: bool, position: int, text: bytes) -> bytes:
        signed = b"%d %d %s" % (by_leader, position, text)
        return hmac.digest(self._key, signed, "sha256").hex().encode()

    def _send(self, line: bytes) -> None:
        # `listen` reports any fault, once it has read what the other end last sent.
        with suppress(OSError):
            self._connection.sendall(line + b"\n")
