"""Commands and the Python client with 1, 20 and 200 busy machines, each with a year of history."""

import random
import time
import timeit
from datetime import date, timedelta

from bench.fleet import MACHINES, launch, many_machines, minutes_between
from bench.measuring import GPUD, MIB, Row, wall_s
from gpud.jobs.model import Job, JobSpec, JobTables, Node, Result, Run
from gpud.machines.model import Event
from gpud.money.ledger import MINUTES_KEPT_S
from gpud.money.model import LedgerTables
from gpud.store.database import EVENTS_KEPT, Store, open_database
from tests.support.waiting import eventually

JOBS_EACH = 100
COMMANDS = (
    *("status", "status --json", "status m0", "why m0", "events", "set m0"),
    *("cost", "cost --days 365", "cost --days 365 --by day", "image ls", "pool ls", "quota"),
    *("jobs", "jobs --json", "logs 7", "offers --gpu L4", "up new --gpu L4 --dry-run"),
    *("run --gpu L4 --dry-run -- true", "sweep --json"),
)


def measure():
    with many_machines() as gpud:
        for numbers in (range(1), range(1, 20), range(20, MACHINES)):
            launch(gpud, numbers)
            gpud.client.stop_daemon()
            _add_a_year(gpud, numbers)
            eventually(lambda: all(each["guarded"] for each in gpud.client.status()), 90, 0.5)
            time.sleep(numbers.stop / 20)
            for what, seconds in _time_each(gpud):
                yield Row(f"{what}, with {numbers.stop}", f"{seconds * 1000:.0f} ms")
        yield Row("state.db", f"{gpud.home.database.stat().st_size / MIB:.0f} MiB")


def _time_each(gpud):
    for command in COMMANDS:
        yield f"`gpud {command}`", wall_s([GPUD, *command.split()], gpud.environment, runs=3)
    for method in ("status", "overview", "cost", "jobs"):
        yield f"`Client.{method}()`", min(timeit.repeat(getattr(gpud.client, method), number=1))


def _add_a_year(gpud, numbers):
    store, now = Store(open_database(gpud.home.database)), time.time()
    tables = LedgerTables(store.db)
    week = minutes_between(now - MINUTES_KEPT_S, now - 3600)
    with store.db.atomic():
        for holder, meter in tables.meters().items():
            if int(meter.name[1:]) not in numbers:
                continue
            for age in range(1, 366):
                day = (date.today() - timedelta(age)).isoformat()
                tables.add(day, holder, meter, meter.running.times(24))
            tables.add_minutes(holder, week)
            store.record(
                meter.name, [Event("stopped", "stopped: idle")] * (EVENTS_KEPT // MACHINES), now
            )
        for id in range(numbers.start * JOBS_EACH + 1, numbers.stop * JOBS_EACH + 1):
            JobTables(store).save(_old_job(id, now - random.uniform(0, 365 * 86400)), [], now)
    store.db.close()


def _old_job(id, at):
    return Job(
        id=id,
        key=f"{id:08x}",
        created_at=at,
        spec=JobSpec(command=("python", "train.py", f"--seed={id}")),
        nodes=[Node(f"m{id:012x}", f"job-{id}")],
        run=Run(started_at=at + 100),
        result=Result("succeeded", "it exited with status 0", at + 900, 0),
        cost=random.random(),
    )
