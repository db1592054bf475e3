"""Opens state.db, and reads and writes machines, events and small remembered values."""

import logging
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar, cast

import msgspec
from sqlite_utils import Database

from gpud.api import EventView
from gpud.errors import GpudError
from gpud.machines.model import Event, Machine
from gpud.store.backlog import BackloggedDatabase, IfFull, is_out_of_room
from gpud.store.schema import migrations
from gpud.util.wording import printable

EVENTS_KEPT = 100_000
LONGEST_MESSAGE = 2000

log = logging.getLogger(__name__)

T = TypeVar("T")


class Damaged(GpudError):
    pass


def is_corruption(error: BaseException) -> bool:
    """A full disk or a lock is not corruption. SQLITE_ERROR means a missing table or column."""
    if not isinstance(error, sqlite3.DatabaseError):
        return False
    if not hasattr(error, "sqlite_errorcode"):  # Python raises this for text that is not UTF-8.
        return isinstance(error, sqlite3.OperationalError)
    codes = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
    return error.sqlite_errorcode & 0xFF in codes


def open_database(
    path: Path | None, make_room: Callable[[], bool] = lambda: False, is_exclusive: bool = False
) -> BackloggedDatabase:
    """With no path, opens a database in memory. Exclusive mode needs no room for a WAL index."""
    db = None
    try:
        db = Database(path or ":memory:", execute_plugins=False)
        if is_exclusive:
            db.execute("PRAGMA locking_mode=EXCLUSIVE")
        db.enable_wal()
        db.execute("PRAGMA synchronous=FULL")
        known = {each.name for each in migrations.pending(Database(memory=True))}
        if any(each.name not in known for each in migrations.applied(db)):
            raise GpudError(f"{path} was written by a newer gpud. Upgrade this one.")
        migrations.apply(db)
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if db is not None:
            db.close()
        is_full = isinstance(error, sqlite3.Error) and is_out_of_room(error)
        if is_full and (not is_exclusive or make_room()):  # A migration has to write.
            return open_database(path, make_room, is_exclusive=True)
        is_damage = isinstance(error, UnicodeDecodeError) or is_corruption(error)
        failure = Damaged if is_damage else GpudError
        raise failure(f"{path} cannot be opened ({error}), and was left as it is.") from None
    return BackloggedDatabase(db.conn, make_room)


class Store:
    def __init__(self, db: BackloggedDatabase) -> None:
        self.db = db

    @property
    def is_new(self) -> bool:
        return self.db.execute("SELECT 1 FROM remembered").fetchone() is None

    def machines(self) -> list[Machine]:
        rows = self.db.execute("SELECT record FROM machines ORDER BY name")
        return [msgspec.json.decode(record, type=Machine) for (record,) in rows]

    def save(
        self, machine: Machine, events: Sequence[Event], now: float, if_full: IfFull = "hold"
    ) -> list[EventView]:
        """Commits the record together with the events that explain its change."""
        with self.db.atomic(if_full):
            self.db.execute(
                "INSERT INTO machines (id, name, record) VALUES (?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET record = excluded.record",
                [machine.id, machine.name, msgspec.json.encode(machine).decode()],
            )
            return self.record(machine.name, events, now)

    def forget(self, machine: Machine, events: Sequence[Event], now: float) -> list[EventView]:
        with self.db.atomic():
            self.db.execute("DELETE FROM machines WHERE id = ?", [machine.id])
            return self.record(machine.name, events, now)

    def record(self, machine: str | None, events: Sequence[Event], now: float) -> list[EventView]:
        stored: list[EventView] = []
        with self.db.atomic():
            for event in events:
                message = printable(event.message)[:LONGEST_MESSAGE]
                cursor = self.db.execute(
                    "INSERT INTO events (at, machine, kind, message) VALUES (?, ?, ?, ?)",
                    [now, machine, event.kind, message],
                )
                log.info("%s: %s", machine or "daemon", message)
                row_id = cast(int, cursor.lastrowid)
                stored.append(
                    EventView(id=row_id, at=now, machine=machine, kind=event.kind, message=message)
                )
        return stored

    def events(self, machine: str | None, limit: int) -> list[EventView]:
        """Returns the latest events, oldest first."""
        where, values = ("machine = ?", [machine]) if machine else ("1", [])
        rows = self.db.query(
            f"SELECT * FROM events WHERE {where} ORDER BY id DESC LIMIT ?", [*values, limit]
        )
        return cast(list[EventView], list(rows)[::-1])

    def prune_events(self) -> None:
        newest = "SELECT max(id) FROM events"
        self.db.execute(f"DELETE FROM events WHERE id <= ({newest}) - ?", [EVENTS_KEPT])

    def recall(self, key: str, shape: type[T]) -> T | None:
        row = self.db.execute("SELECT value FROM remembered WHERE key = ?", [key]).fetchone()
        return msgspec.json.decode(row[0], type=shape) if row else None

    def remember(self, key: str, value: object) -> None:
        self.db.execute(
            "INSERT INTO remembered (key, value) VALUES (?, ?) ON CONFLICT (key) "
            "DO UPDATE SET value = excluded.value WHERE value != excluded.value",
            [key, msgspec.json.encode(value).decode()],
        )
