"""Parses the cells of a GPU log, as nvidia-smi prints them and as spreadsheets resave them."""

import re
from datetime import UTC, datetime

from gpud.errors import UsageError

_MISSING = re.compile(r"\[.*\]|#?n/a|na|nan|null|none|err!|not supported|-?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)[ T]+(\d\d?)(:\d\d.*)")
_EPOCH = re.compile(r"1\d{9}(\.\d+)?")
_AMOUNT = re.compile(r"\+?(\d{1,9}([.,]\d+)?)")
_GROUPED = re.compile(r"[1-9]\d{0,2}([, '’]\d{3})+(\.\d+)?|[1-9]\d{0,2}(\.\d{3})+(,\d+)?")  # noqa: RUF001


def parse_time(cell: str) -> float:
    """Returns seconds since the epoch. A time with no zone is read as UTC."""
    if _EPOCH.fullmatch(cell):
        return float(cell)
    if parts := _YEAR_FIRST.fullmatch(cell):
        text = "{}-{:0>2}-{:0>2} {:0>2}{}".format(*parts.groups())
        try:
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            pass
    raise UsageError(
        f'"{cell[:40]}" is not a date and time with the year first. '
        "Write it like 2027/01/31 14:05:00."
    )


def parse_percent(cell: str) -> float | None:
    percent = _amount(cell.removesuffix("%").strip(), cell, "a use in per cent")
    if percent is not None and percent > 100:
        raise UsageError(f'"{cell[:40]}" is over 100%. Check the order of the columns.')
    return percent


def parse_mib(cell: str) -> float | None:
    text = " ".join(cell.lower().removesuffix("mib").split())
    # nvidia-smi gives whole MiB, so a mark before three digits sets off thousands.
    if grouped := _GROUPED.fullmatch(text):
        text = re.sub(r"\D", "", text.removesuffix(grouped[2] or grouped[4] or ""))
    return _amount(text, cell, "an amount in MiB")


def _amount(text: str, cell: str, what: str) -> float | None:
    if amount := _AMOUNT.fullmatch(text):
        return float(amount[1].replace(",", "."))
    if _MISSING.fullmatch(text.lower()):
        return None
    raise UsageError(f'"{cell[:40]}" is not {what}. Check that line and the order of the columns.')
