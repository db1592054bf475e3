"""The lines in which the daemon and a guard speak of a job."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from gpud.remote.messages import Amount, Text

LOG_PAGE_BYTES = 40_000  # which fits a line as base64

Launcher = Literal["torchrun", "mpirun", "none"]
# "interrupted" is by a preemption, a crash, a lost peer or the daemon; "stopped" by any other stop
# or shutdown. Either holds whatever status the command then ended with.
RunState = Literal[
    "unknown", "preparing", "running", "interrupted", "stopped", "succeeded", "failed", "cancelled"
]
JobWish = Literal[
    "watch",
    "run",  # unless `order.attempt` has been reached, or the machine is going down
    "interrupt",  # signal it as a preemption would, and do not start it again unasked
    "cancel",
    "erase",  # its log, record and folder, once it has ended
]


class Group(Struct, frozen=True, kw_only=True):
    """A node's place among those that run one job."""

    rank: int
    addresses: tuple[str, ...]  # private, by rank; on the sandbox they may all be the same
    port: int  # this and the next three are free for the job on the first node
    secret: str  # which the nodes prove to each other
    launcher: Launcher
    per_node: int  # processes


class JobOrder(Struct, frozen=True, kw_only=True):
    """The command runs as the login user in `~/gpud-jobs/KEY/work`, which has been pushed."""

    number: int  # the id that people know it by
    attempt: int
    command: tuple[str, ...]
    env: dict[str, str] = {}
    docker: str | None = None
    output: str | None = None  # a folder to create, from the working folder
    more_outputs: tuple[str, ...] = ()
    links: dict[str, str] = {}  # to create: a path from the working folder, to one from the home
    retries: int = 0  # after a failure of its own
    group: Group | None = None


class TendJob(Struct, frozen=True, tag="tend_job"):
    """Safe to repeat. Gets a `JobReport` at once, whether or not the wish has taken effect."""

    id: int
    key: str
    wish: JobWish
    offset: int  # where in the log the report's page begins
    order: JobOrder | None = None


class JobReport(Struct, frozen=True, kw_only=True, tag="job_report"):
    """What the disk says of a job, whichever instance wrote it. A run's end follows its log's."""

    id: int
    state: RunState
    phase: Text = ""  # what it is preparing, or why it ended if the status does not say
    exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None  # 128 + N for a signal
    attempts: Annotated[int, Meta(ge=0, le=10**6)] = 0
    ran_s: Amount = 0  # the command's time, over all attempts
    log: Annotated[bytes, Meta(max_length=LOG_PAGE_BYTES)] = b""
    log_size: Annotated[int, Meta(ge=0, le=2**53)] = 0
