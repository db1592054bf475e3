"""The least that a client can do against MinIO, which shows how much of a time is the server's.

Its requests are signed beforehand. It has no start-up, lists nothing, checks only each status,
and sends from memory. What it fetches it throws away, except that it writes a large file.
"""

import os
import selectors
import socket
import time
import uuid
from contextlib import ExitStack
from urllib.parse import urlsplit

import boto3

from bench.measuring import MIB
from gpud.vm.sync.signing import AwsKeys, aws_signer
from gpud.vm.sync.threads import in_parallel
from gpud.vm.sync.web import Request
from tests.sync.servers import AWS_KEYS

SMALL_AT_ONCE = 256
RANGES_AT_ONCE = 4


class BareLoop:
    """`data` must be in the bucket `bench` under its own name."""

    def __init__(self, endpoint, data):
        self._endpoint = endpoint
        self._data = data
        self._files = sorted(path for path in data.rglob("*") if path.is_file())
        self._keys = AwsKeys(AWS_KEYS["AWS_ACCESS_KEY_ID"], AWS_KEYS["AWS_SECRET_ACCESS_KEY"])

    def steps(self):
        """Each returns its wall seconds."""
        if len(self._files) == 1:
            return {"down": self._get_large}
        return {"up": self._put_small, "down": self._get_small}

    def listed(self, folder):
        """The sizes of the objects in a folder, by name."""
        session = boto3.Session(*self._keys, "us-east-1")
        pager = session.client("s3", endpoint_url=self._endpoint).get_paginator("list_objects_v2")
        objects = pager.paginate(Bucket="bench", Prefix=f"{folder}/").search("Contents || `[]`")
        return {each["Key"].removeprefix(f"{folder}/"): each["Size"] for each in objects}

    def _put_small(self):
        top, size = uuid.uuid4().hex, self._files[0].stat().st_size
        length = {"Content-Length": str(size)}
        requests = [self._head("PUT", top, f, length) + f.read_bytes() for f in self._files]
        return self._exchange(requests, 0)

    def _get_small(self):
        requests = [self._head("GET", self._data.name, file, {}) for file in self._files]
        return self._exchange(requests, self._files[0].stat().st_size)

    def _get_large(self):
        (file,), copy = self._files, self._data.with_name("bare")
        length = file.stat().st_size // RANGES_AT_ONCE

        def fetch(start):
            wanted, piece = {"Range": f"bytes={start}-{start + length - 1}"}, bytearray(MIB)
            with self._connect() as connection, connection.makefile("rb") as reply:
                connection.sendall(self._head("GET", self._data.name, file, wanted))
                head = list(iter(reply.readline, b"\r\n"))
                assert b" 206 " in head[0], head
                for offset in range(start, start + length, MIB):
                    assert reply.readinto(piece) == os.pwrite(output.fileno(), piece, offset)

        began = time.perf_counter()
        with copy.open("wb") as output:
            in_parallel(fetch, range(0, length * RANGES_AT_ONCE, length), RANGES_AT_ONCE)
        wall_s = time.perf_counter() - began
        copy.unlink()
        return wall_s

    def _exchange(self, requests, body_size):
        began, left = time.perf_counter(), len(requests)
        with selectors.DefaultSelector() as selector, ExitStack() as connections:
            for _ in range(SMALL_AT_ONCE):
                connection = connections.enter_context(self._connect())
                selector.register(connection, selectors.EVENT_READ, bytearray())
                connection.sendall(requests.pop())
            while left:
                for (connection, _, _, reply), _ in selector.select():
                    received = connection.recv(1 << 16)
                    assert received, "MinIO hung up"
                    reply += received
                    if 0 <= reply.find(b"\r\n\r\n") <= len(reply) - 4 - body_size:
                        assert reply.startswith(b"HTTP/1.1 200"), reply
                        reply.clear()
                        left -= 1
                        if requests:
                            connection.sendall(requests.pop())
        return time.perf_counter() - began

    def _connect(self):
        connection = socket.create_connection(("127.0.0.1", urlsplit(self._endpoint).port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _head(self, method, top, file, headers):
        plain = Request(method, f"{self._endpoint}/bench/{top}/{file.relative_to(self._data)}", {})
        url = urlsplit(aws_signer(self._keys, "us-east-1").signed(plain, 3600).url)
        fields = "".join(f"{k}: {v}\r\n" for k, v in {"Host": url.netloc, **headers}.items())
        return f"{method} {url.path}?{url.query} HTTP/1.1\r\n{fields}\r\n".encode()
