"""How a client reaches the daemon: its socket, starting it, and one request's replies."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, Generic, TypeVar, cast

from gpud import __version__, api
from gpud.errors import DaemonUnavailable, GpudError, UsageError
from gpud.home import Home
from gpud.util.logins import login_variables

REPLY_TIMEOUT_S = 120

T = TypeVar("T")


class Watch(Generic[T]):
    """A stream of updates. `close` may be called from another thread, and ends the iteration."""

    def __init__(self, connection: socket.socket, updates: Iterator[T]) -> None:
        self._connection = connection
        self._updates = updates
        self._closed = False

    def __iter__(self) -> Iterator[T]:
        try:
            yield from self._updates
        except DaemonUnavailable:
            if not self._closed:
                raise

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with suppress(OSError):  # The daemon may have hung up first.
                self._connection.shutdown(socket.SHUT_RDWR)
            self._connection.close()

    def __enter__(self) -> "Watch[T]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Transport:
    """Starts the daemon when it is needed, and replaces one that is older."""

    def __init__(self, home: Home | None = None) -> None:
        self.home = home or Home()

    def start_daemon(self) -> api.DaemonStatus:
        return cast(api.DaemonStatus, self._call("daemon"))

    def daemon_status(self) -> api.DaemonStatus | None:
        """Returns the daemon's status, or None if none runs. It starts and replaces nothing."""
        return cast(api.DaemonStatus | None, self._call_if_running("daemon_status"))

    def stop_daemon(self) -> bool:
        """Stops the daemon, and returns whether one was running. Machines keep running."""
        from gpud.daemon_process import wait_until_gone

        if pid := self._call_if_running("shutdown"):
            wait_until_gone(self.home, pid)
        return bool(pid)

    def _call_if_running(self, method: str) -> Any:
        try:
            connection = self._connect()
        except OSError:
            return None
        with connection:
            return _result(next(_ask(connection, method, {})))

    def _call(self, method: str, **params: Any) -> Any:
        connection, result, _ = self._open(method, params)
        connection.close()
        return result

    def _stream(self, method: str, **params: Any) -> Watch[Any]:
        connection, first, later = self._open(method, params)
        connection.settimeout(None)

        def updates() -> Iterator[Any]:
            yield first
            yield from map(_result, takewhile(lambda reply: "end" not in reply, later))

        return Watch(connection, updates())

    def _open(
        self, method: str, params: dict[str, Any], may_replace: bool = True
    ) -> tuple[socket.socket, Any, Iterator[dict[str, Any]]]:
        try:
            connection = self._connect()
        except OSError:
            from gpud.daemon_process import start_daemon

            connection = start_daemon(self.home, self._connect)
        try:
            replies = _ask(connection, method, params)
            first = next(replies)
            if not (may_replace and first.get("daemon_is_older")):
                return connection, _result(first), replies
        except BaseException:
            connection.close()
            raise
        connection.close()
        self.stop_daemon()
        return self._open(method, params, may_replace=False)

    def _connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(REPLY_TIMEOUT_S)
            connection.connect(str(self.home.socket))
        except OSError:
            connection.close()
            raise
        return connection


def _ask(
    connection: socket.socket, method: str, params: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    request = {
        "version": __version__,
        "method": method,
        "params": params,
        "login": login_variables(os.environ),
    }
    try:
        # If the daemon hangs up on a request, as on one that is too long, its reply says why.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.sendall(json.dumps(request).encode() + b"\n")
        with connection.makefile("rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    yield json.loads(line)
    except OSError as error:
        raise DaemonUnavailable(
            f"The daemon did not answer ({error}). `gpud status` shows where things stand."
        ) from None
    raise DaemonUnavailable("The daemon went away. `gpud status` shows where things stand.")


def _result(reply: dict[str, Any]) -> Any:
    if "error" in reply:
        raise (UsageError if reply.get("usage") else GpudError)(reply["error"])
    return reply["result"]
