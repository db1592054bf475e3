"""The database's tables. A released migration never changes; add another."""

from sqlite_utils import Database, Migrations

from gpud.store.upgrades import UPGRADES, upgrade_record

migrations = Migrations("gpud")


@migrations()
def create_tables(db: Database) -> None:
    db.table("machines").create(
        {"id": str, "name": str, "record": str}, pk="id", not_null={"name", "record"}
    )
    db.table("machines").create_index(["name"], unique=True)
    db.table("events").create(
        {"id": int, "at": float, "machine": str, "kind": str, "message": str},
        pk="id",
        not_null={"at", "kind", "message"},
    )
    db.table("events").create_index(["machine", "id"])
    db.table("remembered").create({"key": str, "value": str}, pk="key", not_null={"value"})


@migrations()
def create_price_tables(db: Database) -> None:
    db.table("prices").create(
        {"cloud": str, "region": str, "version": str, "prices": bytes}, pk=("cloud", "region")
    )
    db.table("price_history").create(
        {"cloud": str, "region": str, "day": int, "lowest": bytes}, pk=("cloud", "region", "day")
    )
    db.table("mishaps").create({"offer": str, "hour": int}, pk=("offer", "hour"))


@migrations()
def create_ledger_tables(db: Database) -> None:
    amounts = ("running_s", "compute", "on_demand", "idle", "disk", "ip", "images")
    db.table("ledger").create(
        {"day": str, "holder": str, "name": str, "cloud": str, **dict.fromkeys(amounts, float)},
        pk=("day", "holder"),
    )
    db.table("ledger").create_index(["holder"])
    db.table("meters").create({"holder": str, "meter": str}, pk="holder")
    db.table("minutes").create({"machine": str, "at": float, "row": bytes}, pk=("machine", "at"))


@migrations()
def create_image_table(db: Database) -> None:
    db.table("images").create({"id": str, "record": str}, pk="id", not_null={"record"})


@migrations()
def create_job_tables(db: Database) -> None:
    db.table("jobs").create(
        {"id": int, "is_settled": bool, "record": str}, pk="id", not_null={"record"}
    )
    db.table("jobs").create_index(["is_settled", "id"])
    db.table("pools").create({"name": str, "record": str}, pk="name", not_null={"record"})


@migrations()
def add_transfer_fees(db: Database) -> None:
    db.execute("ALTER TABLE ledger ADD COLUMN transfer FLOAT NOT NULL DEFAULT 0")


@migrations()
def upgrade_records_to_format_2(db: Database) -> None:
    for table in UPGRADES:
        for rowid, text in db.execute(f"SELECT rowid, record FROM {table}").fetchall():
            upgraded = upgrade_record(table, text)
            db.execute(f"UPDATE {table} SET record = ? WHERE rowid = ?", [upgraded, rowid])
