"""Stores what each machine and image has cost by day, and the guards' per-minute history."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct, structs
from sqlite_utils import Database

from gpud.remote.messages import Minute

Grouping = Literal["name", "day", "cloud"]


class Amounts(Struct, frozen=True):
    """Running seconds and dollars, either as totals or as rates per hour."""

    running_s: float = 0
    compute: float = 0
    on_demand: float = 0  # This is what the same running time would have cost on demand.
    idle: float = 0  # This is the part of `compute` during which the machine did no work.
    disk: float = 0
    ip: float = 0
    images: float = 0
    transfer: float = 0  # These are the fees for sending files out of a region.

    @property
    def total(self) -> float:
        return self.compute + self.disk + self.ip + self.images + self.transfer

    def times(self, factor: float) -> "Amounts":
        return Amounts(*(amount * factor for amount in structs.astuple(self)))


class Gap(Struct, frozen=True):
    """A span that the daemon did not watch. The guard's history later says how much of it ran."""

    began_at: float
    ended_at: float
    counted_until: float  # Until then, the ledger assumes that the machine ran up to this time.
    rates: Amounts


class Meter(Struct, kw_only=True):
    """How far a machine or image has been counted, and at which hourly rates."""

    name: str
    cloud: str
    kept_until: float
    began_at: float = 0
    kept: Amounts = Amounts()  # These rates apply whether the machine runs or not.
    running: Amounts = Amounts()
    running_until: float | None = None  # This is None while the machine is stopped.
    run_began_at: float = 0
    has_run: bool = False  # Whether this run has been seen to boot.
    stopped_until: float | None = None  # When the machine was last confirmed to be stopped.
    instance: str | None = None
    gaps: list[Gap] = []
    copies_paid: list[str] = []  # The tokens of the copies whose transfer fee has been counted.
    minutes_until: float = 0  # The time of the last row that was stored from the guard's history.


_COLUMNS = Amounts.__struct_fields__
_SUMS = ", ".join(f"total({column})" for column in _COLUMNS)
_ADD = (
    f"INSERT INTO ledger VALUES (?, ?, ?, ?{', ?' * len(_COLUMNS)}) ON CONFLICT DO UPDATE SET "
    + ", ".join(f"{column} = {column} + excluded.{column}" for column in _COLUMNS)
)


class LedgerTables:
    """The caller holds a transaction, so that a meter and what it counted are stored together."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def meters(self) -> dict[str, Meter]:
        rows = self.db.execute("SELECT holder, meter FROM meters")
        return {record_id: msgspec.json.decode(meter, type=Meter) for record_id, meter in rows}

    def save_meter(self, record_id: str, meter: Meter) -> None:
        encoded = msgspec.json.encode(meter).decode()
        self.db.execute("REPLACE INTO meters VALUES (?, ?)", [record_id, encoded])

    def close_meter(self, record_id: str) -> None:
        self.db.execute("DELETE FROM meters WHERE holder = ?", [record_id])
        self.db.execute("DELETE FROM minutes WHERE machine = ?", [record_id])

    def add(self, day: str, record_id: str, meter: Meter, amounts: Amounts) -> None:
        self.db.execute(_ADD, [day, record_id, meter.name, meter.cloud, *structs.astuple(amounts)])

    def drop_after(self, day: str) -> None:
        self.db.execute("DELETE FROM ledger WHERE day > ?", [day])

    def totals(self, by: Grouping, first_day: str, name: str | None) -> list[tuple[str, Amounts]]:
        rows = self.db.execute(
            f"SELECT {by}, {_SUMS} FROM ledger WHERE day >= ? AND name = coalesce(?, name) "
            f"GROUP BY {by} ORDER BY {by}",
            [first_day, name],
        )
        return [(key, Amounts(*amounts)) for key, *amounts in rows]

    def spent(self, first_day: str, record_id: str | None = None) -> Amounts:
        where, values = ("AND holder = ?", [record_id]) if record_id else ("", [])
        query = f"SELECT {_SUMS} FROM ledger WHERE day >= ? {where}"
        return Amounts(*self.db.execute(query, [first_day, *values]).fetchone())

    def add_minutes(self, machine: str, minutes: Sequence[Minute]) -> None:
        for minute in minutes:
            row = [machine, minute.at, msgspec.msgpack.encode(minute)]
            self.db.execute("REPLACE INTO minutes VALUES (?, ?, ?)", row)

    def minutes(self, machine: str, since: float) -> list[Minute]:
        rows = self.db.execute(
            "SELECT row FROM minutes WHERE machine = ? AND at >= ? ORDER BY at", [machine, since]
        )
        return [msgspec.msgpack.decode(row, type=Minute) for (row,) in rows]

    def prune(self, before: float) -> None:
        self.db.execute("DELETE FROM minutes WHERE at < ?", [before])
