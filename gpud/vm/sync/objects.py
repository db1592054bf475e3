"""Reads and writes a bucket's objects, given the authorized request for each step."""

from __future__ import annotations

import hashlib
import html
import re
from abc import abstractmethod
from contextlib import contextmanager
from typing import Generator, Iterator, Mapping, Sequence
from urllib.parse import parse_qs, urlsplit

from gpud.vm.sync import checksums
from gpud.vm.sync.entries import (
    CHUNK,
    SOURCE_CHANGED,
    Chunks,
    Conflict,
    End,
    Entry,
    Holes,
    Outcome,
    Problem,
    Read,
    attempt,
    part_size_for,
)
from gpud.vm.sync.web import Body, HttpClient, Refused, Reply, Request, with_headers

GET, PUT, FINISH = "get", "put", "finish"  # Any other step is the index of a part.
_METADATA = re.compile(r"x-\w+-meta-")


def metadata_of(entry: Entry) -> dict[str, str]:
    """Returns a file's time and permissions as metadata, with the time in rclone's format."""
    if entry.mode is None:
        return {}
    seconds, fraction = divmod(abs(entry.mtime_ns), 10**9)
    sign = "-" if entry.mtime_ns < 0 else ""
    return {"mtime": f"{sign}{seconds}.{fraction:09}", "mode": f"{entry.mode:o}"}


def with_metadata(entry: Entry, metadata: Mapping[str, str]) -> Entry:
    time = re.fullmatch(r"(-?[0-9]{1,10})(?:\.([0-9]{1,9}))?", metadata.get("mtime", ""))
    if time:
        entry = entry._replace(mtime_ns=int(time[1] + (time[2] or "").ljust(9, "0")))
    if re.fullmatch("[0-7]{1,3}", metadata.get("mode", "")):
        entry = entry._replace(mode=int(metadata["mode"], 8))
    return entry


class Objects(End):
    workers = 128
    read_workers = 256  # The clouds allow more reads a second than writes.
    batch = 4
    is_presigned = False  # No checksum can be added to a presigned request.

    def __init__(self, web: HttpClient) -> None:
        # Checksums slow an upload, so they are sent only once the bucket demands them.
        self.needs_checksums = False
        self._web = web
        self._tags: dict[str, dict[int, str]] = {}

    @abstractmethod
    def request_for(self, entry: Entry, step: str, headers: dict[str, str]) -> Request: ...

    @abstractmethod
    def resume_upload(self, entry: Entry) -> dict[int, str]:
        """Returns the tags of the parts already uploaded."""

    def read_files(self, entries: Sequence[Entry]) -> list[Outcome[tuple[Entry, bytes]]]:
        return [attempt(self.read_file, entry) for entry in entries]

    def write_files(self, files: Sequence[tuple[Entry, bytes]]) -> list[Outcome[str]]:
        return [attempt(self.write_file, entry, data) for entry, data in files]

    def read_file(self, entry: Entry) -> tuple[Entry, bytes]:
        reply = self._get(entry, entry.size, {})
        return _described(entry, reply), reply.body

    def write_file(self, entry: Entry, data: bytes) -> str:
        return _stamp(self._upload(entry, PUT, len(data), data)[1].headers.get("etag", ""))

    def describe(self, entry: Entry) -> Entry:
        return _described(entry, self._get(entry, 1, {"Range": "bytes=0-0"}))

    @contextmanager
    def reading(self, entry: Entry, end: int) -> Iterator[Read]:
        """Streams the range in one request. If that fails, each read makes a request of its own."""
        stream: Generator[Reply, None, None] | None = None
        position = 0

        def read(offset: int, length: int) -> bytes:
            nonlocal stream, position
            if stream is None:
                request = self._get_request(entry, _range(offset, end))
                stream, position = self._web.stream(request, CHUNK), offset
            reply = next(stream, None) if offset == position else None
            if reply and _is_part(reply, entry, length):
                position += length
                return reply.body
            stream.close()
            return self.read_range(entry, offset, length)

        try:
            yield read
        finally:
            if stream:
                stream.close()

    def read_range(self, entry: Entry, offset: int, length: int) -> bytes:
        return self._get(entry, length, _range(offset, offset + length)).body

    def holes(self, entry: Entry) -> Holes:
        return []

    def begin(self, entry: Entry, holes: Holes) -> tuple[int, list[int]]:
        part_size = part_size_for(entry.size)
        self._tags[entry.name] = self.resume_upload(entry) if entry.size > part_size else {}
        return part_size, list(self._tags[entry.name])

    def write_part(self, entry: Entry, index: int, chunks: Chunks) -> None:
        part_size = part_size_for(entry.size)
        length = min(part_size, entry.size - index * part_size)
        step = str(index) if entry.size > part_size else PUT
        request, reply = self._upload(entry, step, length, chunks)
        block = parse_qs(urlsplit(request.url).query).get("blockid")
        self._tags[entry.name][index] = block[0] if block else reply.headers.get("etag", "")

    def finish(self, entry: Entry) -> str:
        tags = [tag for _, tag in sorted(self._tags.pop(entry.name).items())]
        if len(tags) == 1:
            return _stamp(tags[0])
        if "comp=blocklist" in self.request_for(entry, FINISH, {}).url:
            text = f"<BlockList>{''.join(f'<Latest>{tag}</Latest>' for tag in tags)}</BlockList>"
        else:
            parts = "".join(
                f"<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>"
                for number, tag in enumerate(tags, 1)
            )
            text = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"
        body = text.encode()
        request = self.request_for(entry, FINISH, {"Content-Length": str(len(body))})
        reply = self._write(request, body)
        told = re.search("<ETag>(.*?)<", reply.body.decode())
        return _stamp(html.unescape(told[1]) if told else reply.headers.get("etag", ""))

    def digest(self, entry: Entry) -> str:
        md5 = hashlib.md5()
        for offset in range(0, entry.size, CHUNK):
            md5.update(self.read_range(entry, offset, min(CHUNK, entry.size - offset)))
        return md5.hexdigest()

    def _get(self, entry: Entry, length: int, headers: dict[str, str]) -> Reply:
        reply = self._web.send(self._get_request(entry, headers))
        if not _is_part(reply, entry, length):
            raise Problem(SOURCE_CHANGED)
        return reply

    def _get_request(self, entry: Entry, headers: dict[str, str]) -> Request:
        # Unless gzip is accepted, Google unpacks an object that was stored packed.
        return with_headers(self.request_for(entry, GET, headers), {"Accept-Encoding": "gzip"})

    def _upload(
        self, entry: Entry, step: str, length: int, body: bytes | Chunks
    ) -> tuple[Request, Reply]:
        headers = {"Content-Length": str(length)}
        if not self.needs_checksums:
            request = self.request_for(entry, step, headers)
            signed = request.headers.get(checksums.HEADER)
            if signed and not callable(body) and signed != checksums.checksum([body]):
                raise Problem(SOURCE_CHANGED)
            try:
                return request, self._write(request, body)
            except Refused as refusal:
                if signed or not checksums.is_demanded(refusal):
                    raise
                if self.is_presigned:
                    raise checksums.ChecksumsNeeded(str(refusal)) from None
                self.needs_checksums = True
        with checksums.spooled(body if callable(body) else lambda: iter([body])) as chunks:
            headers[checksums.HEADER] = checksums.checksum(chunks())
            request = self.request_for(entry, step, headers)
            return request, self._write(request, chunks)

    def _write(self, request: Request, body: Body) -> Reply:
        try:
            return self._web.change(request, body)
        except Refused as refusal:
            is_conditional = "If-Match" in request.headers or "If-None-Match" in request.headers
            if is_conditional and refusal.reply.status in (409, 412):
                raise Conflict from None
            raise


def _range(start: int, end: int) -> dict[str, str]:
    return {"Range": f"bytes={start}-{end - 1}"}


def _is_part(reply: Reply, entry: Entry, length: int) -> bool:
    return _stamp(reply.headers.get("etag", "")) == entry.stamp and len(reply.body) == length


def _stamp(tag: str) -> str:
    return tag.strip('"')


def _described(entry: Entry, reply: Reply) -> Entry:
    named = ((_METADATA.match(name), name, value) for name, value in reply.headers.items())
    return with_metadata(entry, {name[m.end() :]: value for m, name, value in named if m})
