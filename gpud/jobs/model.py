"""Defines and stores the records of jobs and pools, as JSON, so a new field needs a default."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct, field

from gpud.api import EventView
from gpud.machines.model import Event, Machine, MadeFor
from gpud.remote.job_messages import Launcher
from gpud.store.database import Store
from pricing.placement import Memory

Outcome = Literal["succeeded", "failed", "cancelled"]

_PENDING_CANCELS = "jobs/owed-cancels"


class Transfer(Struct, frozen=True):
    here: str  # This is an absolute path, or a bucket.
    there: str  # This is relative to the job's working folder.


class Node(Struct, frozen=True):
    id: str
    name: str


class Deadline(Struct, kw_only=True):
    at: float
    takes_s: float
    memory: Memory = Memory()


class JobSpec(Struct, kw_only=True):
    """What was submitted."""

    command: tuple[str, ...]
    docker: str | None = None
    data: tuple[Transfer, ...] = ()
    outputs: tuple[Transfer, ...] = ()
    sync_login: dict[str, str] | None = None  # The submitter's redacted login, for its buckets.
    retries: int = 0
    removes: bool = False
    keeps: bool = False
    wait_s: float = 0
    accounts: dict[str, str] = {}
    node_count: int = 1
    launcher: Launcher = "torchrun"
    per_node: int | None = None


class PlacementState(Struct, kw_only=True):
    """How far the job has come in getting its machines up."""

    dropped: list[Node] = []  # The machines of a group that could not be completed.
    wanting_since: float | None = None  # This is set while its machines are being brought up.
    trying: tuple[str, ...] | None = None  # The labels of the offers that are being tried.
    is_only_looking: bool = False  # Its machines stopped unwatched, and are woken for the result.
    looks: int = 0
    is_stopped: bool = False  # A person has asked one of its machines to stop.
    awaits_person: bool = False  # A machine was stopped in the console, and that stop stands.
    may_wake: bool = True  # This is False once the job has given up on its machines.


class Run(Struct, kw_only=True):
    has_files: bool = False  # Its folder and data have been pushed.
    was_sent: bool = False  # A guard may have had the order, so the command may have run.
    attempts: int = 0
    ran_s: float = 0
    per_hour: float = 0  # The hourly cost of a machine that the job shares with others.
    started_at: float | None = None


class Result(Struct, frozen=True):
    outcome: Outcome
    reason: str
    ended_at: float
    exit_code: int | None = None


class Collected(Struct, kw_only=True):
    """What has become of an ended job's files and machines."""

    is_done: bool = False
    has_output: bool = False  # The job wrote something in each of its output folders.
    is_output_partial: bool = False  # A link or a .git in an output could not be copied.
    was_visited: bool = False  # Someone else may have written to its folder, so --rm spares it.
    output_problem: str | None = None
    files_problem: str | None = None  # Why its other files could not be brought home.
    fate: Literal["stop", "leave"] | None = None  # A machine's removal also begins as a stop.
    about_data: list[str] = []
    about_output: list[str] = []
    link_fetches: list[str] = []  # These commands fetch the large folders that outputs link to.
    about_machines: list[str] = []  # These lines hold for as long as one of its machines is left.

    @property
    def has_problem(self) -> bool:
        return bool(self.output_problem or self.files_problem)


JobPhase = Literal["queued", "active", "collecting", "releasing", "settling", "settled"]


class Job(Struct, kw_only=True):
    id: int
    key: str  # Unlike the id, the key is never used again after the database is lost.
    created_at: float
    spec: JobSpec
    deadline: Deadline | None = None

    # One of these three says where the job runs. A template is for machines of its own.
    template: Machine | None = None
    on: Node | None = None
    pool: str | None = None

    nodes: list[Node] = []  # These are in the order of their ranks.
    placing: PlacementState = field(default_factory=PlacementState)
    run: Run = field(default_factory=Run)
    is_cancelled: bool = False
    result: Result | None = None
    collected: Collected = field(default_factory=Collected)
    cost: float | None = None  # This is set when the job is settled.

    @property
    def phase(self) -> JobPhase:
        """A queued job waits to be given a machine that it shares with others."""
        if self.cost is not None:
            return "settled"
        if self.result is None:
            return "active" if self.template or self.nodes or self.is_cancelled else "queued"
        if not self.collected.is_done:
            return "collecting"
        return "settling" if self.collected.fate else "releasing"

    @property
    def outcome(self) -> Outcome | None:
        return self.result.outcome if self.result else None

    @property
    def exit_code(self) -> int | None:
        return self.result.exit_code if self.result else None

    @property
    def title(self) -> MadeFor:
        return MadeFor("job", str(self.id), self.key)

    @property
    def is_settled(self) -> bool:
        return self.phase == "settled"

    @property
    def lists_files(self) -> bool:
        """Whether the job's machines may be removed, and so must list their other files."""
        return self.on is None and not self.spec.keeps

    @property
    def discards(self) -> bool:
        """Whether the files in the job's folder, beyond its outputs, may be deleted."""
        collected = self.collected
        # A success that wrote no output has probably written it elsewhere.
        is_astray = self.outcome == "succeeded" and self.spec.outputs and not collected.has_output
        is_incomplete = collected.output_problem or collected.is_output_partial
        return self.spec.removes and not (collected.was_visited or is_incomplete or is_astray)

    def rank_of(self, machine: Machine) -> int:
        return [node.id for node in self.nodes].index(machine.id)


class Pool(Struct, kw_only=True):
    name: str
    template: Machine
    accounts: dict[str, str]
    least: int
    most: int
    idle_s: float

    @property
    def title(self) -> MadeFor:
        return MadeFor("pool", self.name)


class JobTables:
    def __init__(self, store: Store) -> None:
        self._store = store

    def next_id(self) -> int:
        (latest,) = self._store.db.execute("SELECT max(id) FROM jobs").fetchone()
        return int(latest or 0) + 1

    def save(self, job: Job, events: Sequence[Event], now: float) -> list[EventView]:
        with self._store.db.atomic():
            row = [job.id, job.is_settled, msgspec.json.encode(job).decode()]
            self._store.db.execute("REPLACE INTO jobs VALUES (?, ?, ?)", row)
            return self._store.record(job.nodes[0].name if job.nodes else None, events, now)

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
        row = [pool.name, msgspec.json.encode(pool).decode()]
        self._store.db.execute("REPLACE INTO pools VALUES (?, ?)", row)

    def forget_pool(self, pool: Pool) -> None:
        self._store.db.execute("DELETE FROM pools WHERE name = ?", [pool.name])

    def pending_cancels(self) -> list[tuple[str, str]]:
        """Each is the id of a machine whose guard has yet to hear of it, and the job's key."""
        return self._store.recall(_PENDING_CANCELS, list[tuple[str, str]]) or []

    def save_pending_cancels(self, pending: list[tuple[str, str]]) -> None:
        self._store.remember(_PENDING_CANCELS, pending)

    def _select(self, condition: str, *values: int) -> list[Job]:
        rows = self._store.db.execute(f"SELECT record FROM jobs WHERE {condition}", values)
        return [msgspec.json.decode(record, type=Job) for (record,) in rows]
