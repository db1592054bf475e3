"""Keeps a record in memory from running ahead of the database."""

import contextlib
from collections.abc import Iterator

import msgspec
from msgspec import Struct


class StoredCopy:
    """Remembers what a record was when it was last stored."""

    def __init__(self, record: Struct) -> None:
        self._record = record
        self._stored = msgspec.json.encode(record)

    @property
    def is_current(self) -> bool:
        return msgspec.json.encode(self._record) == self._stored

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Undoes the record's changes if the save fails, so that nothing acts on them."""
        try:
            yield
        except Exception:
            self.roll_back()
            raise
        self._stored = msgspec.json.encode(self._record)

    def roll_back(self) -> None:
        """Parts that have not changed stay the same objects, as a step in flight may hold them."""
        before = msgspec.json.decode(self._stored, type=type(self._record))
        for field in before.__struct_fields__:
            if getattr(self._record, field) != getattr(before, field):
                setattr(self._record, field, getattr(before, field))
