"""The cells of a catalog CSV, however it was saved."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import Self, TextIO

from pricing.errors import PricingError
from pricing.offers import Market

LAST_HEADER_LINE = 20

PRICE_COLUMNS: dict[str, Market] = {"Price": "on-demand", "SpotPrice": "spot"}
_REQUIRED = ("InstanceType", "AcceleratorName", "AcceleratorCount", "vCPUs", "MemoryGiB", "Region")
SHAPE_COLUMNS = (*_REQUIRED[:-1], "GpuInfo", "Arch", "LocalDiskSize", "LocalDiskCount")
_COLUMNS = {
    column.lower(): column
    for column in (*SHAPE_COLUMNS, *PRICE_COLUMNS, "Region", "AvailabilityZone")
}
_BLANKS = {"", "-", "–", "—", "n/a", "#n/a", "na", "nan", "none", "null"}
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,62}", re.ASCII)
_NUMBER = re.compile(r"(?=[.,]?\d)\d{0,9}(?:(?P<mark>[.,])\d*)?(?:[eE][+-]?0?\d)?", re.ASCII)
# 1,152.0 or 1.152,0 or 1 152: thousands, where the separator cannot be a decimal mark.
_GROUPED = re.compile(r"\d{1,3}(?:([.,])\d{3}(?!\1)[.,]\d+|(\s)\d{3}(?:[.,]\d+)?)")


class CatalogTable:
    """A cursor over the rows, whose errors name the line, the value and the fix."""

    def __init__(self, file: TextIO) -> None:
        self._header_line, delimiter, self._header = _find_header(file)
        self._places = {column: place for place, column in enumerate(self._header) if column}
        self._reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        self._cells: list[str] = []
        self._line = self._header_line
        self._numbers: dict[str, float] = {}
        self._decimal_mark: tuple[str, int] | None = None  # and the line that first used it

    def rows(self) -> Iterator[Self]:
        last_needed = max(self._places.values())
        while True:
            self._line = self._header_line + self._reader.line_num + 1
            try:
                cells = [cell.strip() for cell in next(self._reader)]
            except StopIteration:
                return
            except csv.Error as error:
                raise PricingError(
                    f"line {self._line} is not valid CSV ({error}). Check its quotes."
                ) from None
            if not any(cells) or cells[0].startswith("#"):
                continue
            if len(cells) <= last_needed or any(cells[len(self._header) :]):
                raise PricingError(
                    f"line {self._line}, which starts {cells[0]!r:.40}, has {len(cells)} values, "
                    f"but the header has {len(self._header)}. Complete the line or remove it, "
                    "and put quotes around any value that holds a comma."
                )
            self._cells = cells
            # A header comes again where lists were joined, and a spreadsheet may add a sum.
            if self.text("InstanceType").lower() not in ("instancetype", "total"):
                yield self

    def text(self, column: str) -> str:
        place = self._places.get(column)
        if place is None or self._cells[place].lower() in _BLANKS:
            return ""
        return self._cells[place]

    def name(self, column: str) -> str:
        if not _NAME.fullmatch(text := self.text(column)):
            raise self.error(column, "Write the cloud's own id, in letters, digits and - . _")
        return text

    def number(self, column: str) -> float | None:
        if not (text := self.text(column)):
            return None
        if text not in self._numbers:
            self._numbers[text] = self._parse_number(column, text.strip("$ \xa0"))
        return self._numbers[text]

    def required_number(self, column: str) -> float:
        if (number := self.number(column)) is None:
            raise self.error(column, "Write a number")
        return number

    def error(self, column: str, fix: str) -> PricingError:
        value = self._cells[self._places[column]]
        shown = f"{value!r:.60}" if value else "empty"
        return PricingError(f"line {self._line}: {column} is {shown}. {fix}.")

    def _parse_number(self, column: str, text: str) -> float:
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1] or grouped[2], "")
        number = _NUMBER.fullmatch(text)
        if not number:
            unit = " of US dollars an hour" if column in PRICE_COLUMNS else ""
            raise self.error(column, f"Write a plain number{unit}, such as 0.526 or 1024")
        if mark := number["mark"]:
            # A file has one decimal mark. The other may separate thousands, or be a slip.
            self._decimal_mark = usual, line = self._decimal_mark or (mark, self._line)
            if mark != usual:
                raise self.error(
                    column,
                    f'Line {line} has "{usual}" as its decimal mark: use one mark throughout, '
                    "and no separator for thousands",
                )
        return float(text.replace(",", "."))


def _column(heading: str) -> str:
    """The catalog's spelling of a heading, or nothing for one that is not read."""
    return _COLUMNS.get(re.sub(r"[\W_]", "", heading).lower(), "")


def _find_header(file: TextIO) -> tuple[int, str, list[str]]:
    """Read past any title, up to the header. Gives its line number, delimiter and columns."""
    for number, line in enumerate(islice(file, LAST_HEADER_LINE), start=1):
        for delimiter in ",;\t|":
            header = [_column(heading) for heading in line[:10_000].split(delimiter)]
            if len(set(header) - {""}) < 3:
                continue
            missing = [column for column in _REQUIRED if column not in header]
            if PRICE_COLUMNS.keys().isdisjoint(header):
                missing.append("Price or SpotPrice")
            if missing:
                raise PricingError(f"the header on line {number} lacks {', '.join(missing)}.")
            if twice := [column for column in header if column and header.count(column) > 1]:
                raise PricingError(f"the header on line {number} has {twice[0]} twice. Keep one.")
            return number, delimiter, header
    raise PricingError(
        f"none of its first {LAST_HEADER_LINE} lines is a header. It must be a CSV file with the "
        f"columns {', '.join(_REQUIRED)}, and Price or SpotPrice."
    )
