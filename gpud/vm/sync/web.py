"""Sends HTTP requests that are already authorized, with reused connections and retries."""

from __future__ import annotations

import base64
import http.client
import os
import random
import re
import ssl
import time
from contextlib import contextmanager, suppress
from typing import Callable, Generator, Iterable, Iterator, NamedTuple, TypeVar, Union
from urllib.parse import SplitResult, unquote, urlsplit
from xml.etree import ElementTree

from gpud.vm.sync.entries import Broken, Expired, Problem

TRIES = 6
FIRST_PAUSE_S = 0.4
TIMEOUT_S = 60
_PARTIAL = 206
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, 509)
# botocore retries these codes. They are copied, as a VM lacks it, and a test compares them.
_TRANSIENT_CODES = (
    "BadDigest",
    "BandwidthLimitExceeded",
    "EC2ThrottledException",
    "LimitExceededException",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "RequestTimeout",
    "RequestTimeoutException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "TransactionInProgressException",
)
_EXPIRY = re.compile("expired|specified time frame", re.IGNORECASE)

T = TypeVar("T")
# A body that comes in pieces needs a Content-Length.
Body = Union[bytes, Callable[[], Iterable[bytes]]]


class Request(NamedTuple):
    method: str
    url: str  # This may hold a signature, so it is never shown.
    headers: dict[str, str]


def with_headers(request: Request, headers: dict[str, str]) -> Request:
    return request._replace(headers={**request.headers, **headers})


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]  # The names are in lower case.
    body: bytes


class Refused(Problem):
    def __init__(self, reply: Reply) -> None:
        text = reply.body[:4000].decode(errors="replace")
        said = re.findall("<(?:Code|Message)>([^<\n]*)", text)
        # Google's errors may be JSON.
        said = said or re.findall(r'"message": *"((?:[^"\\]|\\.)*)"', text)[:1]
        code = re.search("<Code>([^<]*)", text)
        self.code = code[1] if code else ""
        cause = ": ".join(said) or http.client.responses.get(reply.status, "refused")
        super().__init__(f"{cause} (HTTP {reply.status})")
        self.reply = reply


def _xml_of(reply: Reply) -> ElementTree.Element:
    """Parses a reply, which may be an error or cut short even though S3 sent a status of 200."""
    try:
        root = ElementTree.fromstring(reply.body.lstrip().replace(b" xmlns=", b" was=", 1))
    except ElementTree.ParseError as error:
        raise Problem(f"the reply is not whole XML ({error})") from None
    if root.tag == "Error":
        raise Refused(reply)
    return root


def _confirmed(reply: Reply) -> Reply:
    if reply.body:
        _xml_of(reply)
    return reply


class HttpClient:
    def __init__(self, proxy: str = "", ca_bundle: str = "") -> None:
        self.proxy = proxy
        self.ca_bundle = ca_bundle
        self._idle: dict[str, list[http.client.HTTPConnection]] = {}
        self._tls: ssl.SSLContext | None = None

    def send(self, request: Request, body: Body = b"") -> Reply:
        """Sends a request whose reply may hold anything, such as an object."""
        return self._retried(request, body, lambda reply: reply)

    def ask(self, request: Request, body: Body = b"") -> ElementTree.Element:
        """Sends a request, and returns the reply's XML without its namespace."""
        return self._retried(request, body, _xml_of)

    def change(self, request: Request, body: Body = b"") -> Reply:
        """Sends a write or a deletion, and checks any XML in the reply for an error."""
        return self._retried(request, body, _confirmed)

    def _retried(self, request: Request, body: Body, read: Callable[[Reply], T]) -> T:
        url = urlsplit(request.url)
        for tried in range(TRIES):
            # The first retry is at once, as the usual cause is a reused connection that was closed.
            if tried > 1:
                time.sleep(random.uniform(0.5, 1) * FIRST_PAUSE_S * 2 ** (tried - 2))
            try:
                sent = body() if callable(body) else body or None
                with self._response(url, request, sent) as (response, headers):
                    reply = Reply(response.status, headers, response.read())
            except (OSError, http.client.HTTPException) as error:
                self._idle.pop(url.netloc, None)
                failure: Exception = Broken(f"{url.netloc} cannot be reached: {error}")
                continue
            if reply.status < 300:
                try:
                    return read(reply)
                except Problem as problem:
                    failure = problem
                    continue
            failure = refusal = Refused(reply)
            if reply.status in _TRANSIENT_STATUSES or refusal.code in _TRANSIENT_CODES:
                continue
            if reply.status in (400, 401, 403) and _EXPIRY.search(str(reply.body[:4000])):
                raise Expired(str(refusal))
            break
        raise failure

    def stream(self, request: Request, piece_size: int) -> Generator[Reply, None, None]:
        """Yields a range in pieces. On any failure it ends early, and a later `send` says why."""
        with suppress(OSError, http.client.HTTPException):
            with self._response(urlsplit(request.url), request, None) as (response, headers):
                while response.status == _PARTIAL:
                    last = Reply(response.status, headers, response.read(piece_size))
                    if response.isclosed():
                        break
                    yield last
                    del last  # Two pieces would otherwise be in memory during the next read.
                else:
                    return
            # The last piece is yielded once the connection is free for the next request.
            yield last

    @contextmanager
    def _response(
        self, url: SplitResult, request: Request, body: bytes | Iterable[bytes] | None
    ) -> Iterator[tuple[http.client.HTTPResponse, dict[str, str]]]:
        idle = self._idle.setdefault(url.netloc, [])
        try:
            connection = idle.pop()
        except IndexError:
            connection = self._connect(url)
        try:
            target = f"{url.path or '/'}?{url.query}" if url.query else url.path or "/"
            if connection.sock is None:
                connection.connect()
            try:
                # A server that refuses an upload hangs up on it, and its reply says why.
                with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                    connection.request(request.method, target, body, request.headers)
            # The messages of these errors would quote the secret.
            except (http.client.InvalidURL, ValueError):
                raise Broken("the SAS or token has a space or another stray character") from None
            with connection.getresponse() as response:
                yield response, {name.lower(): value for name, value in response.getheaders()}
                if response.status >= 300 or not response.isclosed():
                    connection.close()  # Part of the request or the reply may still be in flight.
        except BaseException:
            connection.close()
            raise
        idle.append(connection)

    def _connect(self, url: SplitResult) -> http.client.HTTPConnection:
        if url.scheme == "http":
            return http.client.HTTPConnection(url.netloc, timeout=TIMEOUT_S)
        self._tls = self._tls or ssl.create_default_context(cafile=self.ca_bundle or None)
        address = self.proxy or _usual_proxy(url.netloc)
        if not address:
            return http.client.HTTPSConnection(url.netloc, timeout=TIMEOUT_S, context=self._tls)
        proxy = urlsplit(address if "//" in address else f"//{address}")
        connection = http.client.HTTPSConnection(
            proxy.hostname or "", proxy.port or 80, timeout=TIMEOUT_S, context=self._tls
        )
        login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password}").encode()).decode()
        headers = {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {}
        connection.set_tunnel(url.hostname or "", url.port or 443, headers)
        return connection


def _usual_proxy(host: str) -> str:
    address = os.environ.get("https_proxy") or os.environ.get("HTTPS_PROXY")
    if not address:
        return ""
    from urllib.request import proxy_bypass

    return "" if proxy_bypass(host) else address
