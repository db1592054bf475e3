"""The lasting records of jobs and pools. They are JSON, so a new field needs a default."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from gpud.api import EventView
from gpud.machines.model import Event, Machine
from gpud.remote.job_messages import Launcher
from gpud.store.database import Store
from pricing.placement import Memory

Outcome = Literal["succeeded", "failed", "cancelled"]


class Transfer(Struct, frozen=True):
    here: str  # an absolute path, or a bucket
    there: str  # from the job's working folder


class Node(Struct, frozen=True):
    id: str
    name: str


class Deadline(Struct, kw_only=True):
    at: float
    takes_s: float
    memory: Memory = Memory()


class Job(Struct, kw_only=True):
    id: int
    key: str  # unlike the id, never used again if the database is lost
    created_at: float
    command: tuple[str, ...]
    docker: str | None = None
    data: tuple[Transfer, ...] = ()
    outputs: tuple[Transfer, ...] = ()
    sync_login: dict[str, str] | None = None  # The submitter's redacted login, for its buckets.
    retries: int = 0
    removes: bool = False
    keeps: bool = False
    wait_s: float = 0
    deadline: Deadline | None = None

    # One of these three says where it runs.
    template: Machine | None = None  # for machines of its own
    on: Node | None = None
    pool: str | None = None
    accounts: dict[str, str] = {}
    node_count: int = 1
    launcher: Launcher = "torchrun"
    per_node: int | None = None

    nodes: list[Node] = []  # by rank
    dropped: list[Node] = []  # of a group that could not be completed
    wanting_since: float | None = None  # while its machines are being brought up
    trying: tuple[str, ...] | None = None  # the offers of the request that is out
    is_only_looking: bool = False  # they stopped unwatched, and are woken to say how it went
    looks: int = 0
    is_stopped: bool = False  # a person has asked one of its machines to stop
    awaits_person: bool = False  # to start a machine that was stopped in the console
    has_files: bool = False
    was_sent: bool = False  # so it may have run
    attempts: int = 0
    ran_s: float = 0
    per_hour: float = 0  # of a machine that it shares
    started_at: float | None = None

    is_cancelled: bool = False
    outcome: Outcome | None = None
    exit_code: int | None = None
    ending: str = ""
    ended_at: float | None = None
    may_wake: bool = True  # False once it has given up on its machines
    is_collected: bool = False
    has_output: bool = False  # in each of its output folders
    is_output_partial: bool = False  # as a link or a .git in it could not be copied
    output_problem: str | None = None
    files_problem: str | None = None  # why its other files could not be brought home
    fate: Literal["stop", "leave"] | None = None  # of its machines; a removal begins as a stop
    about_data: list[str] = []
    about_output: list[str] = []
    about_machines: list[str] = []  # true for as long as one of them is left
    cost: float | None = None  # once it is settled

    @property
    def title(self) -> str:
        """What its machines are made for."""
        return f"job {self.id}:{self.key}"

    @property
    def is_settled(self) -> bool:
        return self.cost is not None

    @property
    def lists_files(self) -> bool:
        """Whether its machines may go, and so must say what else they hold."""
        return self.on is None and not self.keeps

    @property
    def discards(self) -> bool:
        """Whether what it wrote in its own folder, beyond its outputs, may go."""
        # A success that wrote no output has probably written it elsewhere.
        is_astray = self.outcome == "succeeded" and self.outputs and not self.has_output
        return self.removes and not (self.output_problem or self.is_output_partial or is_astray)


class Pool(Struct, kw_only=True):
    name: str
    template: Machine
    accounts: dict[str, str]
    least: int
    most: int
    idle_s: float

    @property
    def title(self) -> str:
        return f"pool {self.name}"


class JobTables:
    def __init__(self, store: Store) -> None:
        self._store = store

    def next_id(self) -> int:
        return int(
            self._store.db.execute("SELECT coalesce(max(id), 0) + 1 FROM jobs").fetchone()[0]
        )

    def save(self, job: Job, notes: Sequence[Event], now: float) -> list[EventView]:
        with self._store.db.atomic():
            row = [job.id, job.is_settled, msgspec.json.encode(job).decode()]
            self._store.db.execute("REPLACE INTO jobs VALUES (?, ?, ?)", row)
            return self._store.record(job.nodes[0].name if job.nodes else None, notes, now)

    def unsettled(self) -> list[Job]:
        return self._select("NOT is_settled ORDER BY id")

    def latest_settled(self, limit: int) -> list[Job]:
        return self._select("is_settled = 1 ORDER BY id DESC LIMIT ?", limit)

    def get(self, id: int) -> Job | None:
        return next(iter(self._select("id = ?", id)), None)

    def pools(self) -> list[Pool]:
        rows = self._store.db.execute("SELECT record FROM pools ORDER BY name")
        return [msgspec.json.decode(record, type=Pool) for (record,) in rows]

    def save_pool(self, pool: Pool) -> None:
        with self._store.db.atomic():
            row = [pool.name, msgspec.json.encode(pool).decode()]
            self._store.db.execute("REPLACE INTO pools VALUES (?, ?)", row)

    def forget_pool(self, pool: Pool) -> None:
        with self._store.db.atomic():
            self._store.db.execute("DELETE FROM pools WHERE name = ?", [pool.name])

    def _select(self, condition: str, *values: int) -> list[Job]:
        rows = self._store.db.execute(f"SELECT record FROM jobs WHERE {condition}", values)
        return [msgspec.json.decode(record, type=Job) for (record,) in rows]
