"""What a released version stored opens whole. Each dump in released/ is that version's own."""

import json
import resource
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec
import pytest

from gpud.images.model import ImageTable
from gpud.jobs.model import JobTables
from gpud.money.model import LedgerTables
from gpud.recovery.model import unpack
from gpud.settings import Settings
from gpud.store.database import Store, open_database
from gpud.store.upgrades import upgrade_record

DUMPS = sorted(Path(__file__).parent.glob("released/*.sql"))


def upgraded(old, table, order):
    rows = old.execute(f"SELECT record FROM {table} ORDER BY {order}")
    return [json.loads(upgrade_record(table, text)) for (text,) in rows]


def holds(now, then):
    """Whether `now` has all that `then` had. Later versions may add fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("dump", DUMPS, ids=lambda p: p.stem)
def test_a_released_database_opens_whole(tmp_path, dump):
    old = sqlite3.connect(tmp_path / "state.db")
    old.executescript(dump.read_text())
    stored = [upgraded(old, "machines", "name")] + [
        [json.loads(text) for (text,) in old.execute(query)]
        for query in (
            "SELECT record FROM images",
            "SELECT meter FROM meters",
            "SELECT value FROM remembered WHERE key = 'settings'",
        )
    ]
    has_jobs = old.execute("SELECT 1 FROM sqlite_master WHERE name = 'jobs'").fetchone()
    of_jobs = [upgraded(old, table, "rowid") if has_jobs else [] for table in ("jobs", "pools")]
    (spent,) = old.execute("SELECT total(compute + disk + ip + images) FROM ledger").fetchone()
    old.close()

    db = open_database(tmp_path / "state.db")
    store, ledger = Store(db), LedgerTables(db)
    read = [
        store.machines(),
        ImageTable(db).everything(),
        list(ledger.meters().values()),
        [store.recall("settings", Settings)],
    ]
    assert all(stored)
    assert holds(json.loads(msgspec.json.encode(read)), stored)
    assert ledger.spent("").total == pytest.approx(spent)
    jobs = JobTables(store)
    read = [[jobs.get(id) for id in range(1, jobs.next_id())], jobs.pools()]
    assert holds(json.loads(msgspec.json.encode(read)), of_jobs)


def test_a_released_database_is_migrated_on_a_full_disk_by_making_room(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as old:
        old.executescript(DUMPS[-1].read_text())
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, usual[1]))
    try:
        free_space = partial(resource.setrlimit, resource.RLIMIT_FSIZE, usual)
        assert Store(open_database(tmp_path / "state.db", lambda: not free_space())).machines()
    finally:
        free_space()


def test_a_released_memo_is_read():
    memo = unpack(
        "pdne3dwrn3bdadcf77st5gzkvhjef5yn7ob2rgrsnrullebcsjvjhjx5hodme2a6skogx6ze32jlpnfrhozsys3q"
        "ru4n45rmdv5devkhh3gtdevf7py5u7cpzdt2tyeohv4ursdfcnairlwku4ichhq5pb3vaq7nzciw2cj7xp3khvoi"
        "3tdj54cseolzaoc47dpv2l4fl56m47euqi3tirvvend5do3lj34nhytbjrrr5ba7ceqziiujk7atari62ni3shqu"
        "472jljxputmn44bfv6gbudzbm3uzpj6lmulme7wkmx65hjpdbjzquyro"
    )
    assert (memo.accepted_price, memo.shape.instance_type) == (0.9, "l4.small")
    assert memo.rules.own == {"idle": "45m", "budget": "50"}
