"""A message between gpud and its agent: two lengths, JSON, and the bytes that it refers to."""

from __future__ import annotations

import json
import struct
from typing import Any

from gpud.vm.sync.entries import Broken, Conflict, Expired, Problem

# This marks the agent's start, as a login script may print first.
GREETING = b"\0gpud sync agent\0"
LENGTHS = struct.Struct("!II")
_FAILURES = {"conflict": Conflict, "problem": Problem, "expired": Expired, "broken": Broken}


def encode(value: Any) -> list[bytes]:
    contents: list[bytes] = []

    def stand_in(item: Any) -> dict[str, Any]:
        for word, kind in _FAILURES.items():
            if isinstance(item, kind):
                return {"\0": word, "message": str(item)}
        contents.append(item)
        return {"\0": len(item)}

    text = json.dumps(value, default=stand_in, separators=(",", ":")).encode()
    return [LENGTHS.pack(len(text), sum(map(len, contents))) + text, *contents]


def decode(text: bytes, contents: memoryview) -> Any:
    """Bytes come back as views of `contents`, so that they are not copied."""
    position = 0

    def restore(fields: dict[str, Any]) -> Any:
        nonlocal position
        mark = fields.get("\0")
        if mark is None:
            return fields
        if isinstance(mark, str):
            return _FAILURES[mark](str(fields["message"])[:1000])
        position += mark
        return contents[position - mark : position]

    return json.loads(text, object_hook=restore)
