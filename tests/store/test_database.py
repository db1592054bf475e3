import pytest

from gpud.errors import GpudError
from gpud.machines.model import Event
from gpud.store import database
from gpud.store.database import Store, open_database


def test_commits_are_durable(tmp_path):
    db = open_database(tmp_path / "state.db")
    assert db.journal_mode == "wal"
    assert db.execute("PRAGMA synchronous").fetchone() == (2,)


def test_a_database_from_a_newer_release_is_left_alone(tmp_path):
    db = open_database(tmp_path / "state.db")
    later = {"migration_set": "gpud", "name": "from_the_future", "applied_at": "2099"}
    db.table("_sqlite_migrations").insert(later)
    with pytest.raises(GpudError, match="newer gpud"):
        open_database(tmp_path / "state.db")


def test_opening_a_damaged_database_names_it_and_changes_nothing(tmp_path):
    path = tmp_path / "state.db"
    path.write_bytes(b"not a database " * 500)
    with pytest.raises(GpudError, match="left as it is"):
        open_database(path)
    assert path.read_bytes() == b"not a database " * 500


def test_events_are_bounded_and_cannot_steer_a_terminal(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "EVENTS_KEPT", 2)
    store = Store(open_database(tmp_path / "state.db"))
    store.record("lab", [Event("guard", text) for text in ("old", "a\x1b[2J\nb", "x" * 9999)], 1.0)
    store.prune_events()
    assert [each["message"] for each in store.events("lab", 10)] == ["a [2J b", "x" * 2000]
