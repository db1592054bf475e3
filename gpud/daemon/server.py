"""The socket: one JSON request to a connection, and its reply or stream of replies."""

import asyncio
import contextlib
import inspect
import logging
import re
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from typing import Any, TypeVar, get_type_hints

import msgspec
from msgspec import Struct

from gpud import __version__
from gpud.errors import GpudError, UsageError
from gpud.runtime.methods import Call
from gpud.store.database import is_corruption
from gpud.util.logins import login_variables

LONGEST_REQUEST_BYTES = 256 * 1024
REQUEST_TIMEOUT_S = 10

log = logging.getLogger(__name__)

T = TypeVar("T")


class Request(Struct, frozen=True):
    version: str
    method: str
    params: dict[str, Any] = {}
    login: dict[str, str] = {}


class Server:
    """Serves every method of `parts` that is marked with `SocketMethod`."""

    def __init__(
        self, parts: Iterable[object], before_each: Callable[[Call], Coroutine[Any, Any, None]]
    ) -> None:
        self._methods = {
            name: getattr(part, name)
            for part in parts
            for name, function in vars(type(part)).items()
            if hasattr(function, "rules")
        }
        self._shapes = {name: get_type_hints(method) for name, method in self._methods.items()}
        self._before_each = before_each

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Python 3.11's streams log a traceback for a handler that a shutdown cancels.
        endings = ConnectionError, TimeoutError, asyncio.CancelledError
        with contextlib.closing(writer), contextlib.suppress(*endings):
            try:
                await self._answer(await _read_request(reader), reader, writer)
            except GpudError as error:
                await _send(writer, {"error": str(error), "usage": isinstance(error, UsageError)})
            except (ConnectionError, TimeoutError):
                raise
            except Exception as error:
                log.exception("a request failed")
                failure = f"The daemon failed ({error!r}). See its log."
                if is_corruption(error):
                    failure = "The database is damaged, and is being rebuilt. Try again."
                await _send(writer, {"error": failure})

    async def _answer(
        self, request: Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        method = self._methods.get(request.method)
        if not (method and method.rules.any_version):
            ours, theirs = _release(__version__), _release(request.version)
            if theirs > ours:
                older = f"The daemon is gpud {__version__}, and could not be replaced."
                return await _send(writer, {"error": older, "daemon_is_older": True})
            if theirs < ours:
                raise GpudError(
                    f"The daemon is gpud {__version__}, and this is {request.version}. "
                    "Upgrade this gpud, or restart the program that uses it."
                )
        if method is None:
            raise UsageError(f'The daemon has no method "{request.method[:40]}".')
        if method.rules.ends_on_hang_up:
            outcome = await _unless_hung_up(self.call(request), reader)
        else:
            outcome = await self.call(request)
        if isinstance(outcome, AsyncGenerator):
            return await _unless_hung_up(_send_each(outcome, writer), reader)
        return await _send(writer, {"result": outcome})

    async def call(self, request: Request) -> Any:
        """Applies the method's rules and runs it. A streaming method gives its generator."""
        method, arguments = self._methods[request.method], self._arguments(request)
        await self._before_each(Call(method.rules, arguments, login_variables(request.login)))
        outcome = method(**arguments)
        return outcome if isinstance(outcome, AsyncGenerator) else await outcome

    def _arguments(self, request: Request) -> dict[str, Any]:
        """Converts the request's parameters to the types in the method's annotations."""
        shapes = self._shapes[request.method]
        login = {"login": login_variables(request.login)} if "login" in shapes else {}
        try:
            inspect.signature(self._methods[request.method]).bind(**request.params, **login)
            arguments = {k: msgspec.convert(v, shapes[k]) for k, v in request.params.items()}
        except (TypeError, msgspec.ValidationError) as error:
            raise UsageError(f"Wrong parameters for {request.method}: {error}.") from None
        _refuse_unknown_keys(request.params, arguments)
        return arguments | login


async def _read_request(reader: asyncio.StreamReader) -> Request:
    try:
        line = await asyncio.wait_for(reader.readline(), REQUEST_TIMEOUT_S)
    except ValueError:
        most = f"{LONGEST_REQUEST_BYTES // 1024} KiB"
        raise UsageError(f"The request is over {most}. Shorten its longest option.") from None
    try:
        return msgspec.json.decode(line, type=Request)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"The request could not be read: {error}.") from None


async def _send(writer: asyncio.StreamWriter, reply: dict[str, Any]) -> None:
    writer.write(msgspec.json.encode(reply) + b"\n")
    await writer.drain()


async def _send_each(results: AsyncGenerator[Any, None], writer: asyncio.StreamWriter) -> None:
    async with contextlib.aclosing(results):
        async for result in results:
            await _send(writer, {"result": result})
    await _send(writer, {"end": True})


async def _unless_hung_up(work: Coroutine[Any, Any, T], reader: asyncio.StreamReader) -> T:
    working, hanging_up = asyncio.create_task(work), asyncio.create_task(reader.read(1))
    try:
        await asyncio.wait([working, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ConnectionError("the client hung up")
        return working.result()
    finally:
        working.cancel()
        hanging_up.cancel()
        await asyncio.wait([hanging_up])  # The read must end first, as a stream allows one reader.


def _refuse_unknown_keys(sent: Any, understood: Any) -> None:
    """Refuses keys that msgspec would drop, as a misspelt `max_price` would launch with no cap."""
    if isinstance(sent, dict):
        for key, value in sent.items():
            if key not in understood:
                raise UsageError(f'Unknown option "{key[:40]}".')
            _refuse_unknown_keys(value, understood[key])


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", version)[:3]]
