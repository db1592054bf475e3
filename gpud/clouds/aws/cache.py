"""Cache files that save a restarted daemon some calls to AWS. Losing one costs only those calls."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from gpud.util.files import write_atomically

Shape = TypeVar("Shape")

_TRUSTED_FOR_S = 24 * 3600


def is_fresh(checked_at: float) -> bool:
    return 0 <= time.time() - checked_at < _TRUSTED_FOR_S


def recall(path: Path, shape: type[Shape]) -> Shape | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except (OSError, ValueError):
        return None


def remember(path: Path, value: object) -> None:
    with suppress(OSError):
        write_atomically(path, msgspec.json.encode(value))
