"""Runs the sync agent on a machine, once for each SSH channel, for ordinary threads to call.

OpenSSH lets only 2 MiB be in flight on a channel, so a distant machine needs several for speed.
"""

import asyncio
import json
import queue
import shlex
import threading
import time
import zlib
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import asyncssh

from gpud.api import Access
from gpud.remote.connection import connect_with
from gpud.remote.shell import own_command
from gpud.remote.stream import BrokenStream, LoginFilter
from gpud.vm.packing import sources_of
from gpud.vm.sync import wire
from gpud.vm.sync.entries import MIB, Broken, Problem

CHANNELS = 6  # OpenSSH allows ten sessions on a connection by default.
LARGEST_TEXT = 512 * MIB  # One reply may list a folder of millions of files.
LARGEST_CONTENTS = 8 * MIB
START_TIMEOUT_S = 60
AGENT_IDLE_S = 10.0
_LONGEST_STRAY_TEXT = MIB

# This program loads the agent from standard input, so nothing is installed on the machine.
_LOADER = """
import json, sys, zlib
sources = json.loads(zlib.decompress(sys.stdin.buffer.read(int(sys.argv[1]))))
class Loader:
    def find_spec(name, *_):
        if name in sources:
            return type(sys.__spec__)(name, Loader, is_package=not sources[name])
    def create_module(spec): pass
    def exec_module(module):
        exec(compile(sources[module.__name__], module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Loader)
from gpud.vm.sync.agent import main
main()
"""

T = TypeVar("T")


@cache
def _packed_agent() -> bytes:
    sources = sources_of("gpud.vm.sync.agent").items()
    modules = {
        path[:-3].removesuffix("/__init__").replace("/", "."): text for path, text in sources
    }
    return zlib.compress(json.dumps(modules).encode(), 1)


class Channel(asyncssh.SSHClientSession[bytes]):
    """The machine is not trusted: it may send one reply to each request, of a bounded size."""

    def __init__(self, machine: str, loop: asyncio.AbstractEventLoop) -> None:
        self._machine = machine
        self._loop = loop
        self._replies: queue.SimpleQueue[tuple[bytes, memoryview] | Broken] = queue.SimpleQueue()
        self._head = b""  # This collects the start of a reply, until its lengths have arrived.
        self._reply = bytearray()
        self._text_end = self._filled = self._size = 0
        self._login = LoginFilter()
        self._stderr = b""
        self._is_greeted = self._is_asked = False
        self._failure: Broken | None = None

    def call(self, path: str, method: str, *arguments: Any) -> Any:
        request = b"".join(wire.encode([path, method, arguments]))
        self._loop.call_soon_threadsafe(self._send, request)
        reply = self._replies.get()
        if isinstance(reply, Broken):
            raise reply
        try:
            value = wire.decode(*reply)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise Broken(f"{self._machine} sent a reply that makes no sense") from None
        if isinstance(value, Problem | Broken):
            raise value
        return value

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._channel.abort)

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._channel = chan

    def session_started(self) -> None:
        # If the agent has already ended, `connection_lost` says why.
        with suppress(BrokenPipeError):
            self._channel.write(_packed_agent())
        self._loop.call_later(START_TIMEOUT_S, self._check_greeted)

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        try:
            data = self._login.passed(data, datatype)
        except BrokenStream as error:
            self._fail(f"cannot be used: {error}")
            return
        if datatype is not None:
            self._stderr = (self._stderr + data)[-1000:]
            return
        if not self._size and not (data := self._begin_reply(data)):
            return
        start, self._filled = self._filled, self._filled + len(data)
        if self._filled > self._size:
            self._fail("sent more than it was asked for")
            return
        self._reply[start : self._filled] = data
        if self._filled == self._size:
            whole, middle = memoryview(self._reply), self._text_end
            self._reply, self._filled, self._size, self._is_asked = bytearray(), 0, 0, False
            self._replies.put((bytes(whole[wire.LENGTHS.size : middle]), whole[middle:]))

    def connection_lost(self, exc: Exception | None) -> None:
        said = self._stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if self._is_greeted or exc:
            self._fail(f"was lost: {exc or said or 'it closed the connection'}")
        elif self._login.failure:
            self._fail(f"cannot be used: {self._login.failure}")
        else:
            self._fail(f"needs python3, 3.8 or later, on its PATH: {said or 'it did not start'}")

    def _begin_reply(self, data: bytes) -> bytes:
        """Returns the reply's first bytes once its lengths have arrived, and nothing until then.

        A buffer is made only for a reply that was asked for and is within the limits.
        """
        self._head += data
        if not self._is_greeted:
            _, greeting, rest = self._head.partition(wire.GREETING)
            if not greeting:
                if len(self._head) > _LONGEST_STRAY_TEXT:
                    self._fail("has a python3 that prints without end")
                return b""
            self._head, self._is_greeted = rest, True
        if len(self._head) < wire.LENGTHS.size:
            return b""
        head, self._head = self._head, b""
        text, contents = wire.LENGTHS.unpack_from(head)
        if self._is_asked and text <= LARGEST_TEXT and contents <= LARGEST_CONTENTS:
            self._text_end = wire.LENGTHS.size + text
            self._size = self._text_end + contents
            # The buffer is made at once, as growing it would copy it.
            self._reply = bytearray(min(self._size, LARGEST_CONTENTS))
        return head

    def _send(self, request: bytes) -> None:
        if self._failure:
            self._replies.put(self._failure)
            return
        self._is_asked = True
        try:
            self._channel.write(request)
        except OSError as error:
            if self._is_greeted:  # If the agent never started, `connection_lost` says why.
                self._fail(f"was lost: {error}")

    def _check_greeted(self) -> None:
        if not self._is_greeted:
            self._fail(f"did not start python3 within {START_TIMEOUT_S} s")

    def _fail(self, what: str) -> None:
        if self._failure is None:
            self._failure = Broken(f"{self._machine} {what}")
            self._replies.put(self._failure)
            self._reply.clear()
            self._channel.abort()


class Channels:
    def __init__(self, machine: str, access: Access) -> None:
        self.machine = machine
        self._idle: list[Channel] = []
        self._workers = threading.Semaphore(CHANNELS)
        self._most_channels = CHANNELS
        self._used_at = time.monotonic()
        self._loop = asyncio.new_event_loop()
        self._loop.call_soon(self._end_idle_agents)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        connecting = connect_with(
            access,
            encryption_algs="^aes128-gcm@openssh.com",  # This is several times the default's speed.
            compression_algs=None,
            keepalive_interval=15,
            keepalive_count_max=8,
        )
        self._connection = self._wait(connecting)

    @contextmanager
    def lease(self) -> Iterator[Channel]:
        channel = self._take()
        is_reusable = True
        try:
            yield channel
        except BaseException as error:
            # After any other error a reply may still arrive, so the channel cannot be used again.
            is_reusable = isinstance(error, Problem)
            raise
        finally:
            if is_reusable:
                self._idle.append(channel)
            else:
                channel.close()
            self._used_at = time.monotonic()
            self._workers.release()

    def close(self) -> None:
        async def hang_up() -> None:
            self._connection.abort()
            await self._connection.wait_closed()

        self._wait(hang_up())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _take(self) -> Channel:
        while True:
            self._workers.acquire()
            with suppress(IndexError):
                return self._idle.pop()
            try:
                if channel := self._wait(self._open()):
                    return channel
            except BaseException:
                self._workers.release()
                raise

    def _end_idle_agents(self) -> None:
        """Closes unused channels, as a waiting agent would keep the machine from stopping."""
        with suppress(IndexError):
            while time.monotonic() > self._used_at + AGENT_IDLE_S:
                self._idle.pop().close()
        self._loop.call_later(AGENT_IDLE_S / 2, self._end_idle_agents)

    async def _open(self) -> Channel | None:
        """Returns None if the server allows no more sessions, which lowers the limit for good."""
        words = ["python3", "-ISXutf8", "-c", _LOADER, str(len(_packed_agent()))]
        command = own_command(f"exec {shlex.join(words)}")
        channel = Channel(self.machine, self._loop)
        try:
            async with asyncio.timeout(START_TIMEOUT_S):
                await self._connection.create_session(
                    lambda: channel, command, encoding=None, window=16 * MIB
                )
        except asyncssh.ChannelOpenError:
            if self._most_channels == 1 or self._connection.is_closed():
                raise
            self._most_channels -= 1
            return None
        return channel

    def _wait(self, action: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run_coroutine_threadsafe(action, self._loop).result()
        except (OSError, asyncssh.Error) as error:
            cause = str(error) or "no answer in time"
            raise Broken(f"{self.machine} cannot be reached: {cause}") from None
