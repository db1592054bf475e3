import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gpud.machines.model import Event
from gpud.money.model import LedgerTables
from gpud.store.damage import KEPT_AS, is_sound, open_state, renew
from gpud.store.database import Store, open_database

DUMP = Path(__file__).parent / "released/0.1.0.sql"


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "state.db"
    with closing(sqlite3.connect(path)) as old:
        old.executescript("PRAGMA synchronous=OFF;" + DUMP.read_text())
    with closing(open_database(path)) as db:
        Store(db).record(None, [Event("daemon", f"event {n} " * 20) for n in range(500)], 1.0)
    return path


def contents(db):
    with closing(db):
        return [each.name for each in Store(db).machines()], LedgerTables(db).spent("").total


def test_a_sound_database_is_left_alone(path):
    assert is_sound(path)
    open_state(path).close()
    assert list(path.parent.glob("*damaged*")) == []


@pytest.mark.parametrize("spoil", [lambda _: b"not a database " * 500, lambda data: data[:5000]])
def test_one_that_cannot_be_opened_is_kept_and_replaced(path, spoil):
    path.write_bytes(spoilt := spoil(path.read_bytes()))
    with closing(open_state(path)) as db:
        assert Path(Store(db).recall(KEPT_AS, str)).read_bytes() == spoilt
    assert is_sound(path)


@pytest.mark.parametrize("record", ["'{\"id\": 3'", "'{}'", "CAST(x'fffe' AS TEXT)"])
def test_a_damaged_record_costs_only_itself(path, record):
    (first, *rest), spent = contents(open_database(path))
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(f"UPDATE machines SET record = {record} WHERE name = ?", [first])
    assert contents(open_state(path)) == (rest, spent)


def test_a_damaged_page_that_a_start_does_not_read_is_found_and_the_rest_is_saved(path):
    before, data = contents(open_database(path)), bytearray(path.read_bytes())
    page = data.index(b"event 250 ") // 4096 * 4096
    data[page : page + 4096] = b"\xff" * 4096
    path.write_bytes(data)
    open_state(path).close()
    assert not is_sound(path)
    renew(path)
    assert (is_sound(path), contents(open_state(path))) == (True, before)
    with closing(open_database(path)) as db:
        assert Store(db).events(None, 1)[0]["message"].startswith("event 499")
