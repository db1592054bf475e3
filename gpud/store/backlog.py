"""A database that goes on working when the disk is full.

Transactions that find no room stay in one open SQLite transaction, where every reader sees them.
A commit that fails rolls that back, so their statements are also kept, to be run again.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from sqlite_utils import Database

from gpud.errors import GpudError

IfFull = Literal["hold", "fail", "drop"]

STATEMENTS_PER_SKIP = 100  # A long backlog is slow to replay, so its commit is tried less often.
MOST_SKIPS = 100
SMALL_WAL_PAGES = 48

_WRITES = ("INSERT", "REPLACE", "UPDATE", "DELETE")


class DiskFull(GpudError):
    pass


def is_out_of_room(error: sqlite3.Error) -> bool:
    """SQLite reports a quota, and some file systems' lack of room, as an I/O error."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


class BackloggedDatabase(Database):
    """Every write must go through `execute`, which records the statement for a replay."""

    def __init__(self, connection: sqlite3.Connection, make_room: Callable[[], bool]) -> None:
        self.make_room = make_room  # This callback returns True if it freed any space.
        self._unsaved: list[tuple[str, Any]] = []
        self._is_nested = False
        self._skips = 0
        super().__init__(connection, execute_plugins=False)
        # With these two settings, only a commit writes to the disk.
        connection.execute("PRAGMA cache_spill=OFF")
        connection.execute("PRAGMA temp_store=MEMORY")

    @property
    def has_backlog(self) -> bool:
        return bool(self._unsaved)

    def execute(self, sql: str, parameters: Any = None) -> sqlite3.Cursor:
        if not sql.lstrip().upper().startswith(_WRITES):
            return super().execute(sql, parameters)
        if not self._is_nested:
            with self.atomic():
                return self.execute(sql, parameters)
        cursor = super().execute(sql, parameters)
        self._unsaved.append((sql, parameters or ()))
        return cursor

    @contextmanager
    def atomic(self, if_full: IfFull = "hold") -> Iterator[Database]:
        """If the disk is full, the outermost transaction's `if_full` decides: "hold" keeps its
        writes in memory, "drop" discards them, and "fail" raises `DiskFull`."""
        was_nested, earlier = self._is_nested, len(self._unsaved)
        if not self.conn.in_transaction:
            self.conn.execute("BEGIN")
        self._is_nested = True
        try:
            with super().atomic():
                yield self
            if not (was_nested or self._commit(if_full)) and if_full != "hold":
                if if_full == "fail":
                    raise DiskFull(
                        "This computer's disk is full, and gpud creates nothing in a cloud that "
                        "it cannot record. Free some space."
                    )
                del self._unsaved[earlier:]
                self._replay()
        except BaseException:
            del self._unsaved[earlier:]
            if not was_nested:
                self._replay()
            raise
        finally:
            self._is_nested = was_nested

    def flush(self) -> None:
        if self._unsaved:
            with self.atomic():
                pass

    def close(self) -> None:
        self._skips = 0
        try:
            self.flush()
        finally:
            self._unsaved.clear()
            super().close()

    def _commit(self, if_full: IfFull) -> bool:
        if if_full != "fail" and self._skips:
            self._skips -= 1
            return False
        has_checkpointed = False
        while not self._try("COMMIT"):
            self.conn.rollback()
            # After a checkpoint SQLite reuses its write-ahead log, which then needs no new room.
            self.conn.execute(f"PRAGMA wal_autocheckpoint={SMALL_WAL_PAGES}")
            self._try("PRAGMA wal_checkpoint")
            self._replay()
            if has_checkpointed and (if_full == "drop" or not self.make_room()):
                self._skips = min(len(self._unsaved) // STATEMENTS_PER_SKIP, MOST_SKIPS)
                return False
            has_checkpointed = True
        self._unsaved, self._skips = [], 0
        return True

    def _try(self, statement: str) -> bool:
        try:
            self.conn.execute(statement).fetchall()
        except sqlite3.OperationalError as error:
            if not is_out_of_room(error):
                raise
            return False
        return True

    def _replay(self) -> None:
        self.conn.rollback()
        if self._unsaved:
            self.conn.execute("BEGIN")
        for statement in self._unsaved:
            self.conn.execute(*statement)
