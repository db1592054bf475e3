"""Detects a damaged state.db, and copies its readable rows into a new one."""

import contextlib
import shutil
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from sqlite_utils import Database

from gpud.images.model import SavedImage
from gpud.jobs.model import Job, Pool
from gpud.machines.model import Machine
from gpud.money.model import Meter
from gpud.offers.model import RegionPrices
from gpud.remote.messages import Minute
from gpud.settings import Settings
from gpud.store.backlog import BackloggedDatabase
from gpud.store.database import Damaged, Store, is_corruption, open_database
from gpud.store.upgrades import UPGRADES, upgrade_record

KEPT_AS = "damaged"  # This key holds the damaged file's path until the user has been told.

_Row = dict[str, Any]
_SIDE_FILES = ("-wal", "-shm")


def _json(column: str, shape: Any) -> Callable[[_Row], object]:
    return lambda row: msgspec.json.decode(row[column], type=shape)


def _remembered(row: _Row) -> object:
    return _json("value", Settings if row["key"] == "settings" else Any)(row)


# Each reader raises on a row that cannot be decoded. These tables are checked at every start.
_READ_AT_START: dict[str, Callable[[_Row], object]] = {
    "machines": _json("record", Machine),
    "images": _json("record", SavedImage),
    "meters": _json("meter", Meter),
    "remembered": _remembered,
    "pools": _json("record", Pool),
    "jobs": lambda row: row["is_settled"] or _json("record", Job)(row),
}
_READERS = _READ_AT_START | {
    "jobs": _json("record", Job),
    "mishaps": _json("offer", list[str]),
    "minutes": lambda row: msgspec.msgpack.decode(row["row"], type=Minute),
    "prices": lambda row: msgspec.msgpack.decode(row["prices"], type=RegionPrices),
    "price_history": lambda row: zlib.decompress(row["lowest"]),
}
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, TypeError, zlib.error)


def may_be_damage(error: BaseException) -> bool:
    return is_corruption(error) or isinstance(error, _UNREADABLE)


def open_state(path: Path, make_room: Callable[[], bool] = lambda: False) -> BackloggedDatabase:
    with contextlib.suppress(Damaged):
        db = open_database(path, make_room)
        if _passes(partial(_read, db.conn, _READ_AT_START)):
            return db
        db.close()
    renew(path)
    return open_database(path, make_room)


def is_sound(path: Path) -> bool:
    """Checks every row of the database, on a connection of its own."""

    def check() -> None:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as old:
            if old.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise Damaged
            _read(old, dict.fromkeys(_tables(), len) | _READERS)

    return _passes(check)


def renew(path: Path) -> None:
    """Replaces a damaged database. A crash leaves either the old file or a complete new one."""
    kept = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
    while kept.exists():
        kept = kept.with_name(f"{kept.name}+")
    for suffix in ("", "-wal"):
        with contextlib.suppress(FileNotFoundError):
            shutil.copy(f"{path}{suffix}", f"{kept}{suffix}")
    draft = path.with_name(f"{path.name}.new")
    _unlink(draft, ("", *_SIDE_FILES))
    new = open_database(draft)
    with new.atomic("fail"), contextlib.closing(sqlite3.connect(path)) as old:
        for table in _tables():
            _salvage(old, new, table)
        Store(new).remember(KEPT_AS, str(kept))
    new.close()
    _unlink(path, _SIDE_FILES)
    draft.replace(path)


def _passes(check: Callable[[], None]) -> bool:
    try:
        check()
    except Exception as error:
        if isinstance(error, Damaged) or may_be_damage(error):
            return False
        raise
    return True


def _tables() -> list[str]:
    return [name for name in open_database(None).table_names() if not name.startswith("_")]


def _rows(connection: sqlite3.Connection, table: str, order: str = "ASC") -> Iterator[_Row]:
    cursor = connection.execute(f"SELECT * FROM {table} ORDER BY rowid {order}")
    columns = [column for column, *_ in cursor.description]
    return (dict(zip(columns, row, strict=True)) for row in cursor)


def _read(connection: sqlite3.Connection, readers: dict[str, Callable[[_Row], object]]) -> None:
    for table, read in readers.items():
        for row in _rows(connection, table):
            read(row)


def _salvage(old: sqlite3.Connection, new: Database, table: str) -> None:
    """Copies rows from the start up to any damaged page, and then backwards from the end."""
    columns = list(new.table(table).columns_dict)
    defaults = new.table(table).default_values  # An earlier release may lack some columns.
    insert = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(columns))})"
    for order in ("ASC", "DESC"):
        try:
            for row in _rows(old, table, order):
                with contextlib.suppress(*_UNREADABLE, KeyError):
                    if table in UPGRADES:
                        row["record"] = upgrade_record(table, row["record"])
                    _READERS.get(table, len)(row)
                    new.execute(insert, [(defaults | row)[column] for column in columns])
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if not may_be_damage(error):
                raise
        else:
            return


def _unlink(path: Path, suffixes: tuple[str, ...]) -> None:
    for suffix in suffixes:
        Path(f"{path}{suffix}").unlink(missing_ok=True)
