"""Calls a Tree's methods on a machine, and checks each reply, as a machine is not trusted."""

import os
from collections.abc import Sequence
from typing import Any

import msgspec

from gpud.sync.channels import CHANNELS, Channels
from gpud.vm.sync.entries import (
    CHUNK,
    FILE,
    FOLDER,
    LINK,
    SPECIAL,
    Broken,
    Chunks,
    End,
    Entry,
    Holes,
    Outcome,
    Problem,
    count_parts,
    is_safe_name,
)
from gpud.vm.sync.rules import Rules
from gpud.vm.sync.temporary import is_temporary
from gpud.vm.sync.threads import slices
from gpud.vm.sync.tree import Top
from gpud.vm.sync.walk import Page

_PER_CALL = 5000
_LATEST_TIME_NS = 2**65
_LARGEST_FILE = 2**46
_FILE = tuple[Entry, memoryview]


class RemoteTree(End):
    workers = read_workers = CHANNELS
    batch = 256

    def __init__(self, channels: Channels, path: str) -> None:
        self.channels = channels
        self.path = path

    def top(self) -> Top:
        return self._checked_top(self.ask(list, "top"))

    def walk(self, folders: list[str], arguments: list[Any]) -> Page:
        page: Page = self.ask(Page, "walk", folders, arguments)
        rules = Rules(*arguments)
        known = {*folders, *(entry.name for entry in page.entries if entry.kind == FOLDER)}
        for entry in page.entries:
            self._require(
                is_safe_name(entry.name)
                and entry.name.rpartition("/")[0] in known
                and _is_valid(entry)
                and not (rules and rules.leaves_out(entry.name, entry.kind == FOLDER))
            )
        self._require(known.issuperset(page.later))
        self._require(all(is_temporary(name.rpartition("/")[2]) for name in page.leftovers))
        self._require(rules.scope.reads_ignore_files or not page.ignore_texts)
        return page

    def ignored_by_git(self, names: list[str], looks_above: bool) -> list[str]:
        ignored: list[str] = self.ask(list[str], "ignored_by_git", names, looks_above)
        return ignored

    def targets(self, links: Sequence[str]) -> list[Outcome[Top]]:
        found = self.each(list, "targets", links)
        return [each if isinstance(each, Problem) else self._checked_top(each) for each in found]

    def logins_in(self, entries: Sequence[Entry]) -> list[Outcome[str]]:
        return self.each(str, "logins_in", entries)

    def folding(self) -> tuple[bool, bool]:
        folding: tuple[bool, bool] = self.ask(tuple[bool, bool], "folding")
        return folding

    def digests(self, files: Sequence[tuple[Entry, int]]) -> list[Outcome[str]]:
        return self.each(str, "digests", files)

    def make_folders(self, entries: Sequence[Entry]) -> list[Outcome[None]]:
        # Even with no entries the machine is asked, so that it makes the top folder.
        return self.each(type(None), "make_folders", entries) or self.ask(list, "make_folders", [])

    def read_files(self, entries: Sequence[Entry]) -> list[Outcome[tuple[Entry, bytes]]]:
        files = self.each(list, "read_files", entries)
        pairs = zip(entries, files, strict=True)
        return [f if isinstance(f, Problem) else self._checked(entry, f) for entry, f in pairs]

    def write_files(self, files: Sequence[tuple[Entry, bytes]]) -> list[Outcome[str]]:
        return self.each(str, "write_files", files)

    def set_attributes(self, entries: Sequence[Entry]) -> list[Outcome[str]]:
        return self.each(str, "set_attributes", entries)

    def set_aside(self, entries: Sequence[Entry], suffix: str) -> list[Outcome[str]]:
        return self.each(str, "set_aside", entries, suffix)

    def delete(self, entries: Sequence[Entry]) -> list[Outcome[bool]]:
        return self.each(bool, "delete", entries)

    def read_range(self, entry: Entry, offset: int, length: int) -> bytes:
        content: bytes = self.ask(memoryview, "read_range", entry, offset, length)
        self._require(len(content) == length)
        return content

    def holes(self, entry: Entry) -> Holes:
        holes: Holes = self.ask(list[tuple[int, int]], "holes", entry)
        edges = [0, *(edge for hole in holes for edge in hole), count_parts(entry.size, CHUNK)]
        self._require(edges == sorted(edges))
        return holes

    def begin(self, entry: Entry, holes: Holes) -> tuple[int, list[int]]:
        return CHUNK, self.ask(tuple[int, list[int]], "begin", entry, holes)[1]

    def write_part(self, entry: Entry, index: int, chunks: Chunks) -> None:
        self.ask(None, "write_chunk", entry, index, list(chunks()))

    def finish(self, entry: Entry) -> str:
        return str(self.ask(str, "finish", entry))

    def ask(self, shape: Any, method: str, *arguments: Any) -> Any:
        with self.channels.lease() as channel:
            reply = channel.call(self.path, method, *arguments)
        return self._convert(reply, shape)

    def each(self, kind: type, method: str, items: Sequence[Any], *more: Any) -> list[Any]:
        outcomes: list[Any] = []
        for batch in slices(items, _PER_CALL):
            answers = self.ask(list, method, batch, *more)
            self._require(len(answers) == len(batch))
            outcomes += answers
        self._require(all(isinstance(outcome, (kind, Problem)) for outcome in outcomes))
        return outcomes

    def _checked_top(self, reply: list[Any]) -> Top:
        top: Top = self._convert(reply, Top)
        self._require(top.entry is None or (_is_valid(top.entry) and not top.entry.name))
        self._require(_is_text(top.path))
        return top

    def _checked(self, asked: Entry, file: list[Any]) -> tuple[Entry, bytes]:
        entry, content = self._convert(file, _FILE)
        if entry != asked:
            # A link must arrive as listed, as ReceivedLinks has recorded it that way.
            self._require(asked.kind == FILE)
            self._require(entry[:2] == asked[:2] and _is_valid(entry._replace(replaces=None)))
            entry = entry._replace(replaces=asked.replaces, detail=asked.detail)
        self._require(len(content) == entry.size)
        return entry, content

    def _convert(self, reply: Any, shape: Any) -> Any:
        try:
            return msgspec.convert(reply, shape, builtin_types=[memoryview])
        except msgspec.ValidationError:
            raise self._invalid_reply() from None

    def _require(self, condition: bool) -> None:
        if not condition:
            raise self._invalid_reply()

    def _invalid_reply(self) -> Broken:
        return Broken(f"{self.channels.machine} sent a reply that makes no sense")


def _is_valid(entry: Entry) -> bool:
    return (
        entry.kind in (FILE, LINK, FOLDER, SPECIAL)
        and 0 <= entry.size <= (_LARGEST_FILE if entry.kind == FILE else 0)
        and abs(entry.mtime_ns) < _LATEST_TIME_NS
        and entry.mode is not None
        and 0 <= entry.mode <= 0o777
        and entry.replaces is None
        and not entry.origin
        and (entry.kind == LINK or not entry.detail)
        and _is_text(entry.name + entry.detail)
    )


def _is_text(text: str) -> bool:
    """Whether the text can be a file's name or a link's target."""
    try:
        return b"\0" not in os.fsencode(text)
    except UnicodeError:
        return False
