"""Reads a command's output as bounded lines, so that no VM can flood the daemon."""

import asyncio
from collections.abc import Callable

import asyncssh

from gpud.remote.messages import LONGEST_LINE_BYTES
from gpud.remote.shell import START_MARK, own_command

MOST_LINES_PER_SECOND = 200
MOST_BYTES_PER_SECOND = 1_000_000
MOST_PACKETS_PER_SECOND = 2000
LONGEST_OUTPUT_BYTES = 1_000_000
NOT_STARTED_STATUS = 126
LONGEST_LOGIN_TEXT_BYTES = 1_000_000
_LEAST_COUNTED_LOGIN_BYTES = 50  # A smaller packet from the login counts as this many bytes.
_ERROR_TAIL_BYTES = 300
_LEAST_COUNTED_BYTES = 4096  # A smaller awaited line or packet counts as this many bytes.


class BrokenStream(Exception):
    """The other end sent something that a guard never would."""


class LoginFilter:
    """Drops what the login prints before an `own_command` starts."""

    def __init__(self) -> None:
        self._tails = {None: b"", asyncssh.EXTENDED_DATA_STDERR: b""}
        self._counted_bytes = 0

    @property
    def failure(self) -> str | None:
        """Why the command has not started, if it has not."""
        if None not in self._tails:
            return None
        said = b" ".join(self._tails.values()).decode(errors="replace").split()
        cause = "the login did not run gpud's command, so check its shell's start-up files"
        return f"{cause}. It printed: {' '.join(said)}" if said else cause

    def passed(self, data: bytes, datatype: asyncssh.DataType) -> bytes:
        if datatype not in self._tails:
            return data
        before, mark, after = (self._tails[datatype] + data).partition(START_MARK)
        if mark:
            del self._tails[datatype]
            return after
        self._tails[datatype] = before[-_ERROR_TAIL_BYTES:]
        self._counted_bytes += max(len(data), _LEAST_COUNTED_LOGIN_BYTES)
        if self._counted_bytes > LONGEST_LOGIN_TEXT_BYTES:
            raise BrokenStream("its login prints without end")
        return b""


class LineSession(asyncssh.SSHClientSession[bytes]):
    """Hands each line to `on_line`. `ended` gives the exit status, or raises `BrokenStream`."""

    def __init__(self, on_line: Callable[[bytes], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_line = on_line
        self._login = LoginFilter()
        self._partial = b""
        self._errors = b""
        self._exit_status: int | None = None
        self._fault: BrokenStream | None = None
        self._ended = asyncio.Event()
        self._second = self._lines = self._bytes = self._packets = 0
        self._awaited_bytes = 0

    @property
    def error_text(self) -> str:
        return self._login.failure or self._errors.decode(errors="replace").strip()

    async def start(
        self, connection: asyncssh.SSHClientConnection, script: str
    ) -> asyncssh.SSHClientChannel[bytes]:
        """The script is POSIX sh, and starts in the home folder."""
        channel, _ = await connection.create_session(
            lambda: self, own_command(script), encoding=None
        )
        return channel

    def await_line(self) -> None:
        """Exempts one long reply from the flood limits, as the daemon has asked for it."""
        self._awaited_bytes = min(self._awaited_bytes + LONGEST_LINE_BYTES, MOST_BYTES_PER_SECOND)

    async def ended(self) -> int | None:
        await self._ended.wait()
        if self._fault:
            raise self._fault
        if self._login.failure and self._exit_status is not None and self._exit_status >= 0:
            return NOT_STARTED_STATUS  # The status that came is the login's, and may be 0.
        return self._exit_status

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        if self._ended.is_set():
            return
        try:
            if not (data := self._login.passed(data, datatype)):
                return
            self._count(data)
            if datatype == asyncssh.EXTENDED_DATA_STDERR:
                self._errors = (self._errors + data)[-_ERROR_TAIL_BYTES:]
                return
            *lines, self._partial = (self._partial + data).split(b"\n")
            if max(map(len, [*lines, self._partial])) > LONGEST_LINE_BYTES:
                raise BrokenStream("it sent an endless line")
            for line in lines:
                self._on_line(line)
        except BrokenStream as fault:
            self._fault = fault
            self._ended.set()

    def exit_status_received(self, status: int) -> None:
        self._exit_status = status

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended.set()

    def _count(self, data: bytes) -> None:
        if self._awaited_bytes > 0:
            self._awaited_bytes -= max(len(data), _LEAST_COUNTED_BYTES * (1 + data.count(b"\n")))
            return
        if (second := int(self._loop.time())) != self._second:
            self._second, self._lines, self._bytes, self._packets = second, 0, 0, 0
        self._lines += data.count(b"\n")
        self._bytes += len(data)
        self._packets += 1
        if (
            self._lines > MOST_LINES_PER_SECOND
            or self._bytes > MOST_BYTES_PER_SECOND
            or self._packets > MOST_PACKETS_PER_SECOND
        ):
            raise BrokenStream("it sent far more than a guard does")


class CommandSession(LineSession):
    """Keeps a command's lines, and raises `BrokenStream` if its output grows long."""

    def __init__(self) -> None:
        super().__init__(self._keep)
        self.lines: list[str] = []
        self._size = 0

    def _keep(self, line: bytes) -> None:
        self._size += len(line) + 1
        if self._size > LONGEST_OUTPUT_BYTES:
            raise BrokenStream("its output has no end")
        self.lines.append(line.decode(errors="replace"))
