"""One SSH channel to one machine's guard, kept open and reopened for as long as it is wanted."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable
from typing import Literal, TypeVar

import asyncssh
import msgspec
from msgspec import Struct

from gpud.remote.bundle import guard_bundle
from gpud.remote.connection import Target, connect
from gpud.remote.inventory_messages import AskInventory, Inventory
from gpud.remote.job_messages import AskJob, JobAction, JobOrder, JobReport
from gpud.remote.messages import (
    Answer,
    AskHistory,
    CallOffStop,
    History,
    Hold,
    PrepareStop,
    Progress,
    Report,
    SetAllowance,
    SetPolicy,
)
from gpud.remote.stream import BrokenStream, CommandSession, LineSession

SILENCE_LIMIT_S = 20  # This is four missed reports.
ANSWER_TIMEOUT_S = 20
LONGEST_ANSWER_S = 12 * 3600  # Saving terabytes of scratch files takes hours.
COMMAND_TIMEOUT_S = 60
FIRST_RETRY_S = 0.1
LONGEST_RETRY_S = 15
STEADY_S = 4  # A link that keeps ending sooner than this is reopened less and less often.
BOOT_S = 180
BOOT_RETRY_S = 0.25
BOOT_PROBE_S = 0.5
GUARD_IS_MISSING_STATUS = 3

log = logging.getLogger(__name__)
_Reply = Answer | Progress | History | JobReport | Inventory
_Question = PrepareStop | Hold | AskHistory | AskJob | AskInventory
_decoder: msgspec.json.Decoder[Report | _Reply] = msgspec.json.Decoder(Report | _Reply)

R = TypeVar("R", Answer, History, JobReport, Inventory)


class LinkError(Struct, frozen=True):
    kind: Literal["unreachable", "wrong_key", "no_guard"]
    detail: str
    is_locked_out: bool = False  # The host key is right, but the login key is refused.


LinkEvent = Report | Progress | LinkError


class _NoGuard(Exception):
    pass


class GuardLink:
    """Tells `on_event` of each report, and of each failure to get one."""

    def __init__(
        self,
        target: Target,
        on_event: Callable[[LinkEvent], None],
        *,
        key: asyncssh.SSHKey,
        handshakes: asyncio.Semaphore,
    ) -> None:
        self.target = target
        self._loop = asyncio.get_running_loop()
        self._repeated: dict[type, tuple[SetPolicy | SetAllowance, float]] = {}
        self._on_event = on_event
        self._key = key
        self._handshakes = handshakes
        self._channel: asyncssh.SSHClientChannel[bytes] | None = None
        self._connection: asyncssh.SSHClientConnection | None = None
        self._session: LineSession | None = None
        self._silence: asyncio.Timeout | None = None
        self._questions: dict[int, asyncio.Queue[_Reply | None]] = {}
        self._question_ids = itertools.count(1)
        self._retry_s = FIRST_RETRY_S
        self._has_reported = False  # This is reset for each session.
        self._probes = 0
        self._steady_at = 0.0
        self._booting_until = self._loop.time() + BOOT_S
        self._task = asyncio.create_task(self._keep_attached())

    def close(self) -> None:
        # The channel outlives this call by a turn of the loop, and a report may arrive in it.
        self._on_event = lambda event: None
        self._task.cancel()

    def send_and_repeat(self, order: SetPolicy | SetAllowance) -> None:
        """Sends the message now, and again at each reconnection."""
        self._repeated[type(order)] = order, self._loop.time()
        self._send(order)

    async def prepare_stop(self, idle: bool, reason: str, force: bool) -> Answer | None:
        question = PrepareStop(next(self._question_ids), idle, reason[:500], force)
        return await self._ask(question, Answer)

    def call_off_stop(self) -> None:
        self._send(CallOffStop())

    async def hold(self, seconds: float) -> Answer | None:
        return await self._ask(Hold(next(self._question_ids), seconds), Answer)

    async def history(self, after: float) -> History | None:
        return await self._ask(AskHistory(next(self._question_ids), after), History)

    async def inventory(self, question: AskInventory) -> Inventory | None:
        numbered = msgspec.structs.replace(question, id=next(self._question_ids))
        return await self._ask(numbered, Inventory)

    async def ask_job(
        self, key: str, action: JobAction, offset: int, order: JobOrder | None = None
    ) -> JobReport | None:
        if self._session:
            self._session.await_line()
        question = AskJob(next(self._question_ids), key, action, offset, order)
        return await self._ask(question, JobReport)

    async def run(self, command: str) -> str | None:
        """Runs POSIX sh in the home folder. Gives its short output, or None if it could not run."""
        session = CommandSession()
        if self._connection is None:
            return None
        try:
            async with asyncio.timeout(COMMAND_TIMEOUT_S):
                channel = await session.start(self._connection, command)
                with contextlib.closing(channel):
                    status = await session.ended()
        except (OSError, asyncssh.Error, BrokenStream):
            return None
        text = "".join(f"{line}\n" for line in session.lines)
        return None if status is None or status < 0 else text or session.error_text

    async def _ask(self, question: _Question, shape: type[R]) -> R | None:
        """Gives the reply, or None if the guard neither answers nor reports progress in time."""
        replies = self._questions[question.id] = asyncio.Queue()
        try:
            if not self._send(question):
                return None
            async with asyncio.timeout(LONGEST_ANSWER_S):
                while True:
                    async with asyncio.timeout(ANSWER_TIMEOUT_S):
                        reply = await replies.get()
                    if not isinstance(reply, Progress):
                        return reply if isinstance(reply, shape) else None
                    self._on_event(reply)
        except TimeoutError:
            return None
        finally:
            del self._questions[question.id]

    def _send(self, message: Struct) -> bool:
        if self._channel is None or self._channel.is_closing():
            return False
        self._channel.write(msgspec.json.encode(message) + b"\n")
        return True

    def _send_repeated(self) -> None:
        for order, given_at in self._repeated.values():
            if isinstance(order, SetAllowance) and order.run_s:
                run_s = max(order.run_s - (self._loop.time() - given_at), 0)
                order = msgspec.structs.replace(order, run_s=run_s)
            self._send(order)

    @property
    def _may_be_booting(self) -> bool:
        return self._loop.time() < self._booting_until

    async def _keep_attached(self) -> None:
        while True:
            try:
                failure = await self._attach_once()
            except Exception as error:
                log.exception("the link to %s broke", self.target.address)
                failure = LinkError("unreachable", repr(error))
            if failure.kind != "unreachable":
                self._booting_until = 0
            self._on_event(failure)
            await asyncio.sleep(
                min(self._retry_s, BOOT_RETRY_S) if self._may_be_booting else self._retry_s
            )
            self._retry_s = min(self._retry_s * 1.3, LONGEST_RETRY_S)

    async def _attach_once(self) -> LinkError:
        try:
            connection = self._connection = await self._connect()
            try:
                if await self._relay(connection) == GUARD_IS_MISSING_STATUS:
                    await self._install(connection)
                    await self._relay(connection)
            finally:
                self._connection = None
                connection.abort()
        except asyncssh.HostKeyNotVerifiable:
            return LinkError("wrong_key", "its host key is not the one that the cloud gave for it")
        except asyncssh.PermissionDenied:
            return LinkError("unreachable", "it does not take this computer's key", True)
        except (BrokenStream, _NoGuard) as error:
            return LinkError("no_guard", str(error))
        except TimeoutError:
            return LinkError("unreachable", "no answer in time")
        except (OSError, asyncssh.Error) as error:
            return LinkError("unreachable", str(error))
        return LinkError("unreachable", "the connection closed")

    async def _connect(self) -> asyncssh.SSHClientConnection:
        if self._may_be_booting and self._retry_s > FIRST_RETRY_S and not self.target.proxy_command:
            await self._probe()
        # Handshakes take turns, but a silent host gives up its turn so as not to hold up the rest.
        connecting = None
        try:
            async with self._handshakes:
                connecting = asyncio.create_task(connect(self.target, self._key))
                await asyncio.wait([connecting], timeout=0.5)
            return await connecting
        finally:
            if connecting:
                connecting.cancel()

    async def _probe(self) -> None:
        """Probes the port briefly, as a booting VM drops packets and TCP retries only slowly."""
        self._probes += 1
        # Every eighth probe waits longer, for a very slow network.
        timeout_s = BOOT_PROBE_S * (8 if self._probes % 8 == 0 else 1)
        async with asyncio.timeout(timeout_s):
            _, writer = await asyncio.open_connection(self.target.address, self.target.port)
        writer.close()

    async def _relay(self, connection: asyncssh.SSHClientConnection) -> int | None:
        command = f"exec gpud-guard attach {guard_bundle().version}"
        session = self._session = LineSession(self._receive)
        self._has_reported = False
        self._steady_at = self._loop.time() + STEADY_S
        try:
            async with asyncio.timeout(SILENCE_LIMIT_S) as self._silence:
                self._channel = await session.start(connection, command)
                self._send_repeated()
                status = await session.ended()
        except TimeoutError:
            if self._channel and not self._has_reported:  # SSH has answered, but the guard has not.
                raise _NoGuard("it sends no report") from None
            raise
        finally:
            self._channel = self._silence = None
            for replies in self._questions.values():
                replies.put_nowait(None)
        if status and status > 0 and status != GUARD_IS_MISSING_STATUS:
            raise _NoGuard(session.error_text or f"it ended with status {status}")
        return status

    async def _install(self, connection: asyncssh.SSHClientConnection) -> None:
        session = LineSession(lambda line: None)
        async with asyncio.timeout(COMMAND_TIMEOUT_S):
            channel = await session.start(connection, "exec gpud-guard install")
            channel.write(guard_bundle().data)
            channel.write_eof()
            if await session.ended() != 0:
                raise _NoGuard(f"it could not be installed: {session.error_text}")

    def _receive(self, line: bytes) -> None:
        if not line.startswith(b"{") or self._silence is None or self._silence.expired():
            return  # A program that the login left in the background may print too.
        try:
            message = _decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BrokenStream(f"it sent a malformed line ({str(error)[:200]})") from None
        if not isinstance(message, Report):
            if (replies := self._questions.get(message.id)) is not None:
                replies.put_nowait(message)
            return
        if message.instance != self.target.instance:
            raise BrokenStream("it speaks for another instance")
        now = self._loop.time()
        self._has_reported = True
        self._silence.reschedule(now + SILENCE_LIMIT_S)
        if self._may_be_booting or now > self._steady_at:
            self._retry_s, self._booting_until = FIRST_RETRY_S, 0
        self._on_event(message)
