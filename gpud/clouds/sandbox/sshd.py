"""A VM's SSH server: commands, terminals, SFTP and local forwarding, for its keys."""

import asyncio
import os
import shutil
import signal
import socket
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import asyncssh

from gpud.clouds.sandbox.init import Child, Init

_CHUNK_BYTES = 256 * 1024
# asyncssh reopens its flow-control window at each read, however much it has buffered, so smaller
# reads would let that buffer grow.
_ALL_THAT_HAS_ARRIVED = 1 << 30
# OpenSSH's sftp-server runs as a process of the login, so the guard sees its work as on a real VM.
# Where this computer has none, the VM's process serves SFTP, which the guard does not see.
_SFTP_SERVER = shutil.which(
    "sftp-server", path="/usr/lib/openssh:/usr/libexec/openssh:/usr/libexec:/usr/lib/ssh"
)


async def serve_ssh(
    listener: socket.socket,
    init: Init,
    host_key: asyncssh.SSHKey,
    public_keys: Callable[[], list[str]],
) -> asyncssh.SSHAcceptor:
    return await asyncssh.listen(
        sock=listener,
        server_factory=lambda: _Server(init, public_keys),
        server_host_keys=[host_key],
        gss_host=None,
        agent_forwarding=False,
        line_editor=False,
        encoding=None,
    )


class _Server(asyncssh.SSHServer):
    def __init__(self, init: Init, public_keys: Callable[[], list[str]]) -> None:
        self._init = init
        self._public_keys = public_keys

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        offered = key.export_public_key().decode().split()[:2]
        return any(line.split()[:2] == offered for line in self._public_keys())

    def session_requested(self) -> "_Session":
        return _Session(self._init)

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> bool:
        return True


class _Session(asyncssh.SSHServerProcess[bytes]):
    """A command or shell, joined to its channel through pipes or a terminal."""

    def __init__(self, init: Init) -> None:
        super().__init__(lambda _: self._run(), _Sftp, sftp_version=3, allow_scp=False)
        self._init = init
        self._child: Child | None = None
        self._terminal: int | None = None
        self._task: asyncio.Task[Any] | None = None

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def session_started(self) -> None:
        if not (self.subsystem and _SFTP_SERVER):
            super().session_started()
            return
        # asyncssh keeps this subsystem to itself unless the session is started for it.
        channel = self.channel
        errors = asyncssh.SSHWriter(self, channel, asyncssh.EXTENDED_DATA_STDERR)
        streams = asyncssh.SSHReader(self, channel), asyncssh.SSHWriter(self, channel), errors
        if running := self._start_process(*streams):
            channel.get_connection().create_task(running)

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._terminal is not None:
            termios.tcsetwinsize(self._terminal, (height, width))

    def signal_received(self, name: str) -> None:
        if self._child and (number := getattr(signal, f"SIG{name}", None)):
            self._child.signal_group(number)

    def break_received(self, msec: int) -> bool:
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._task:
            self._task.cancel()  # closes our ends, which hangs up on the program as sshd does

    async def _run(self) -> None:
        self._task = asyncio.current_task()
        try:
            status = await (self._on_pipes() if self.term_type is None else self._on_terminal())
        except OSError as error:
            status = 126
            if not self.is_closing():
                self.stderr.write(f"The sandbox could not run that: {error}\n".encode())
        if status < 0 and -status in list(signal.Signals):
            self.exit_with_signal(signal.Signals(-status).name.removeprefix("SIG"))
        else:
            self.exit(status if status >= 0 else 128 - status)

    async def _on_pipes(self) -> int:
        stdin, our_stdin = os.pipe()
        our_stdout, stdout = os.pipe()
        our_stderr, stderr = os.pipe()
        pumps = [
            _pump(our_stdin, self._feed),
            _pump(our_stdout, lambda source: _relay(source, self.stdout)),
            _pump(our_stderr, lambda source: _relay(source, self.stderr)),
        ]
        try:
            child = self._spawn((stdin, stdout, stderr), {})
            await asyncio.wait(pumps[1:])
            return await child.wait()
        finally:
            for pump in pumps:
                pump.cancel()

    async def _on_terminal(self) -> int:
        master, slave = os.openpty()
        self._terminal = master
        self.terminal_size_changed(*self.term_size)
        variables = {"TERM": self.term_type or "dumb", "SSH_TTY": os.ttyname(slave)}
        pumps = [
            _pump(os.dup(master), self._feed),
            _pump(os.dup(master), lambda source: _relay(source, self.stdout)),
        ]
        try:
            status = await self._spawn((slave, slave, slave), variables).wait()
            # A background job may keep the terminal open, so take what is there and hang up.
            pumps[1].cancel()
            with suppress(OSError):
                # This reads more than a terminal holds, yet ends if a job keeps writing.
                for _ in range(64):
                    self.stdout.write(os.read(master, _CHUNK_BYTES))
            return status
        finally:
            self._terminal = None
            os.close(master)
            for pump in pumps:
                pump.cancel()

    def _spawn(self, streams: tuple[int, int, int], variables: dict[str, str]) -> Child:
        shell = self._init.environment["SHELL"]
        command = [shell, "-l"] if self.command is None else [shell, "-c", self.command]
        if self.subsystem and _SFTP_SERVER:
            command = [_SFTP_SERVER]
        ends = (*self.get_extra_info("peername"), *self.get_extra_info("sockname"))
        try:
            variables["SSH_CONNECTION"] = " ".join(map(str, ends))
            # This variable makes bash read .bashrc before a command, as under a real sshd.
            variables["SSH_CLIENT"] = f"{ends[0]} {ends[1]} {ends[3]}"
            self._child = self._init.spawn(command, streams, variables)
        finally:
            for stream in set(streams):
                os.close(stream)
        return self._child

    async def _feed(self, target: int) -> None:
        loop = asyncio.get_running_loop()
        with suppress(asyncssh.Error, OSError):
            while data := memoryview(await self.stdin.read(_ALL_THAT_HAS_ARRIVED)):
                while data:
                    await _ready(target, loop.add_writer, loop.remove_writer)
                    with suppress(BlockingIOError):
                        data = data[os.write(target, data) :]


class _Sftp(asyncssh.SFTPServer):
    def __init__(self, channel: Any) -> None:
        super().__init__(channel)

    def exit(self) -> None:
        self.channel.exit(0)  # without a status, OpenSSH's scp reports a finished copy as failed


async def _relay(source: int, target: asyncssh.SSHWriter[bytes]) -> None:
    loop = asyncio.get_running_loop()
    with suppress(asyncssh.Error, OSError):  # on Linux a terminal ends in an error
        while True:
            await _ready(source, loop.add_reader, loop.remove_reader)
            with suppress(BlockingIOError):
                if not (data := os.read(source, _CHUNK_BYTES)):
                    return
                target.write(data)
                await target.drain()


def _pump(descriptor: int, move: Callable[[int], Any]) -> "asyncio.Task[None]":
    """A task that moves data through a descriptor, and closes it however it ends."""
    os.set_blocking(descriptor, False)
    task: asyncio.Task[None] = asyncio.create_task(move(descriptor))
    task.add_done_callback(lambda _: os.close(descriptor))
    return task


async def _ready(
    descriptor: int, watch: Callable[..., None], unwatch: Callable[[int], bool]
) -> None:
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
