"""A walk that sets out to lose a file.

Files are written on any machine at any time, also with the daemon off. This computer's clock is
moved, and older databases are restored. Each file must go on existing somewhere.
"""

import sqlite3
from contextlib import closing

from gpud.cli.sweep import unasked_leftovers
from tests.simulation.cloud import BOOT_S
from tests.simulation.job_walk import FILE_SIZES, POOL_MAX, JobPeople, JobPromises, JobWalker
from tests.simulation.lab import DAY, HOUR, MINUTE
from tests.simulation.promises import Broken
from tests.simulation.walk import FAULTS, PAUSES_S

STEPS = 40
ALWAYS = {"submit": 6, "write": 5, "write_unseen": 5, "heal": 5, "wait": 4, "sweep": 2}
OPTIONAL = {
    **dict.fromkeys(["back_up", "restore", "move_clock", "skip_a_day", "crash_at_a_removal"], 3),
    **dict.fromkeys(["cancel_job", "stop", "park", "start", "remove_pool"], 2),
    **{name: weight / 2 for name, weight in FAULTS.items() if name != "away"},
}


class FilePromises(JobPromises):
    """An older database has forgotten what was agreed and spent, so only files are judged."""

    def check(self):
        self.check_written()
        if self.faults:
            raise Broken(self.faults[0])

    def _has_rm(self, run):
        return run.order.env.get("DISCARDS")

    def _judge_boot(self, vm, is_launch):
        pass


class FilePeople(JobPeople):
    def adjust(self, options):
        """A restored database gives a job's number out again, so the job itself must tell."""
        options["env"] |= {"DISCARDS": "yes"} if options.get("rm") else {}

    async def start(self, name):
        launches = self._lab.daemon.launches
        plan = await launches.plan({}, name, {})
        await launches.up({}, name, {}, plan["offer"]["price_per_hour"])

    async def write(self, name):
        await self._lab.daemon.machines.access(name)
        if handle := self._lab.daemon.reconciler.get(name):
            self.write_on(self._promises.vm_of(handle.machine.id))

    def write_on(self, vm):
        files = self._lab.runner.files
        if vm and vm.state == "running" and files.is_set_up(vm):
            files.write(vm, self._random.choice(FILE_SIZES) or 1)

    async def sweep(self, _):
        """As `gpud sweep --yes` does."""
        recoveries = self._lab.daemon.recoveries
        found = unasked_leftovers((await recoveries.leftovers({}))["leftovers"])
        await recoveries.sweep({}, [each["key"] for each in found])

    async def remove_pool(self, _):
        pools = self._lab.daemon.pools
        await pools.remove_pool("sweep")
        await pools.create_pool({}, "sweep", {"max": POOL_MAX}, 2)


class FileWalker(JobWalker):
    promises, people = FilePromises, FilePeople

    def wander(self):
        lab, random = self._lab, self._random
        self._backups = []
        self._note("a machine and a pool are made")
        lab.runner.other_bytes = lambda: random.choice(FILE_SIZES)
        lab.create_pool(max=POOL_MAX, idle=random.choice(["0", "2m"]))
        lab.up(idle="3m")
        weights = {key: each for key, each in OPTIONAL.items() if random.random() < 0.6} | ALWAYS
        for action in ["submit", *random.choices(list(weights), list(weights.values()), k=STEPS)]:
            name = random.choice([view["name"] for view in lab.views()] or ["lab"])
            if own := getattr(self, f"_{action}", None):
                self._note(action)
                own()
            else:
                self._do(action, name)
            self._pass(random.choice(PAUSES_S) * random.uniform(1, 1.1))

    def converge(self):
        for _ in range(2):
            self._pass(30 * MINUTE)
            self._skip_a_day()
        self._do("sweep", "lab")
        self._pass(10 * MINUTE)

    def _write_unseen(self):
        self._mishaps.crash(None, self._write_from_elsewhere)

    def _write_from_elsewhere(self):
        """Someone with the key logs in, after starting it in the console if need be."""
        if vm := self._random.choice(self._cloud.live or [None]):
            if vm.state == "stopped" and vm.can_stop:
                self._lab.wait(6 * MINUTE)
                self._mishaps.start_elsewhere(vm)
                self._lab.wait(BOOT_S + 1)
                self._cloud.advance()
            self._people.write_on(vm)
            self._lab.wait(self._random.choice([0, 20, HOUR]))

    def _crash_at_a_removal(self):
        for _ in range(400):
            if any(view["state"] in ("removing", "stopping") for view in self._lab.views()):
                break
            self._pass(0.5)
        self._lab.wait(self._random.uniform(0, 1))
        self._lab.kill_daemon()
        for vm in self._cloud.live:
            self._people.write_on(vm)
        self._lab.wait(self._random.choice([0, 30, HOUR]))
        self._lab.start_daemon()

    def _skip_a_day(self):
        self._lab.loop.suspend(DAY)

    def _move_clock(self):
        self._lab.clock_error_s += self._random.choice([-2 * DAY, -2 * HOUR, 2 * HOUR, 2 * DAY])

    def _back_up(self):
        backup = sqlite3.connect(":memory:")
        self._lab.daemon.services.store.db.conn.backup(backup)
        self._backups.append(backup.serialize())
        backup.close()

    def _restore(self):
        def put_back():
            with (
                closing(sqlite3.connect(":memory:")) as backup,
                closing(sqlite3.connect(self._lab.home.database)) as database,
            ):
                content = bytearray(self._random.choice(self._backups))
                content[18:20] = b"\1\1"  # SQLite reads a database from memory only without WAL.
                backup.deserialize(bytes(content))
                backup.backup(database)

        if self._backups:
            self._mishaps.crash(None, put_back)
