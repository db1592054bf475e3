"""Reads what `nvidia-smi --query-gpu=... --format=csv` wrote."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpud.errors import UsageError, suggestion
from gpud.policy.replay.cells import parse_mib, parse_percent, parse_time

TIME, USE, MEMORY = "timestamp", "utilization.gpu", "memory.used"
LONGEST_LINE = 64 * 1024
LONGEST_PREAMBLE = 50  # At most this many lines may come before the header.
_EXAMPLE = f"{TIME},{USE},{MEMORY}"
_NAME_THEM = f"Name its columns in order, as in --columns {_EXAMPLE}, with any name for the others."
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d:\d\d|^\W*1\d{9}\b")
_DELIMITERS = "\t;|,"


class Row(NamedTuple):
    """One GPU at one moment. None is a value that could not be read."""

    at: float
    use_percent: float | None
    memory_mib: float | None


class Log:
    """A log can be iterated once, and `notes` is complete after that."""

    def __init__(self, path: Path, columns: str | None = None) -> None:
        self._path = path
        self._names = None if columns is None else _checked(columns.split(","), "--columns")
        self._has_given_names = columns is not None
        self._unknown_header: list[str] = []
        self._delimiter = ""
        self._has_rows = False
        self._skipped = self._first_skipped = 0

    @property
    def notes(self) -> list[str]:
        notes = []
        if self._skipped:
            notes.append(
                f"Lines that are not readings were left out: {self._skipped}, "
                f"from line {self._first_skipped}."
            )
        if self._names and MEMORY not in self._names:
            notes.append(f"With no {MEMORY}, the log cannot show a program that holds the GPU.")
        return notes

    def __iter__(self) -> Iterator[Row]:
        try:
            with self._path.open("rb") as stored:
                data = gzip.GzipFile(fileobj=stored) if self._path.suffix == ".gz" else stored
                # PowerShell's `>` writes UTF-16.
                encoding = json.detect_encoding(data.peek(4)[:4])
                file = io.TextIOWrapper(data, encoding, errors="replace")
                yield from self._rows(iter(lambda: file.readline(LONGEST_LINE), ""))
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise UsageError(f"{self._path} cannot be read: {cause}.") from None
        except UsageError as error:
            raise UsageError(f"{self._path}: {error}") from None

    def _rows(self, lines: Iterable[str]) -> Iterator[Row]:
        for number, line in enumerate(lines, 1):
            if "\0" in line.strip("\0") or len(line) >= LONGEST_LINE:
                if not self._has_rows:
                    raise UsageError("it is not CSV text. Save it as CSV, in UTF-8 or UTF-16.")
                line = "(damaged)"  # A crash can leave NUL bytes in a file being written.
            try:
                row = self._read_line(line, number)
            except UsageError as error:
                raise UsageError(f"line {number}: {error}") from None
            if row:
                self._has_rows = True
                yield row
            elif not self._names and (number > LONGEST_PREAMBLE or _looks_like_a_reading(line)):
                raise UsageError(self._why_no_names())
        if self._unknown_header and not self._names:
            raise UsageError(self._why_no_names())
        if not self._has_rows:
            raise UsageError(
                f"it holds no readings. Record some with: nvidia-smi --query-gpu={_EXAMPLE} "
                "--format=csv --loop=5"
            )

    def _why_no_names(self) -> str:
        if not self._unknown_header:
            return f"it has no header. {_NAME_THEM}"
        shown = ", ".join(self._unknown_header)[:120]
        return f'its header "{shown}" is unknown: a replay needs {TIME} and {USE}. {_NAME_THEM}'

    def _read_line(self, line: str, number: int) -> Row | None:
        # A log that was added to has several headers, and they may differ.
        if not _DATE.search(line) and (TIME in line.lower() or USE in line.lower()):
            delimiter = _delimiter_of(line)
            cells = _cells(line.lstrip("# "), delimiter)
            is_renamed = self._has_given_names and not {TIME, USE} <= {*_names_of(cells)}
            if sum(map(bool, cells)) > 1 and not is_renamed:
                self._names, self._delimiter = _checked(cells, "the header"), delimiter
                return None
        if not self._names and not _looks_like_a_reading(line):
            cells = _cells(line.lstrip("# "), _delimiter_of(line))
            if sum(bool(re.match(r"\W*[^\W\d]", cell)) for cell in cells) > 1:
                self._unknown_header = cells
        if not self._names or not line.strip(f'{_DELIMITERS}" \r\n'):
            return None
        if not self._delimiter and _looks_like_a_reading(line):
            self._delimiter = _delimiter_of(line)
        cells = _cells(line, self._delimiter or ",")
        while len(cells) > len(self._names) and not cells[-1]:
            cells.pop()
        named = dict(zip(self._names, cells, strict=False))
        is_cut_short = self._has_rows and len(cells) < len(self._names)
        is_message = not named.get(TIME, "")[:1].isdigit() and not _looks_like_a_reading(line)
        if is_cut_short or is_message or line.startswith("#"):
            self._skipped += 1
            self._first_skipped = self._first_skipped or number
            return None
        if len(cells) != len(self._names):
            raise UsageError(
                f"it has {len(cells)} cells, but {len(self._names)} columns are named. "
                "Name every column, with any name for those that do not matter."
            )
        memory_mib = parse_mib(named[MEMORY]) if MEMORY in named else None
        return Row(parse_time(named[TIME]), parse_percent(named[USE]), memory_mib)


def _looks_like_a_reading(line: str) -> bool:
    cells = _cells(line, _delimiter_of(line))
    return bool(_DATE.search(line)) and sum(cell[:1].isdigit() for cell in cells) > 1


def _delimiter_of(line: str) -> str:
    return next((mark for mark in _DELIMITERS if mark in line.strip()), ",")


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _names_of(headings: list[str]) -> list[str]:
    """Returns nvidia-smi's names for the fields, without their units."""
    return [re.sub(r"[ _]", ".", re.split(r"[\[(]", each)[0].strip().lower()) for each in headings]


def _checked(headings: list[str], where: str) -> list[str]:
    names = _names_of(headings)
    while names and not names[-1]:
        names.pop()
    for needed in (TIME, USE):
        if needed not in names:
            hint = suggestion(needed, names).replace("Did you mean", "Is it")
            advice = hint if where == "--columns" else f"{hint} {_NAME_THEM}"
            raise UsageError(f"{where} has no {needed} column, which a replay needs.{advice}")
    for name in (TIME, USE, MEMORY):
        if names.count(name) > 1:
            raise UsageError(f"{where} names {name} twice. Give each GPU a row of its own.")
    return names
