"""The messages about a job between the daemon and a guard."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from gpud.remote.messages import Amount, Text

LOG_PAGE_BYTES = 40_000  # As base64, a page of this size fits in one message.

Launcher = Literal["torchrun", "mpirun", "none"]
# "interrupted" is by a preemption, a crash, a lost peer or the daemon; "stopped" by any other stop
# or shutdown. Either holds whatever status the command then ended with.
RunState = Literal[
    "unknown", "preparing", "running", "interrupted", "stopped", "succeeded", "failed", "cancelled"
]
JobAction = Literal[
    "watch",
    "run",  # This does nothing if `order.attempt` has begun, or the machine is going down.
    "interrupt",  # This signals the job as a preemption would, and does not restart it.
    "cancel",
    "erase",  # This deletes an ended job's log, record and folder.
]


class Group(Struct, frozen=True, kw_only=True):
    """A node's place among those that run one job."""

    rank: int
    addresses: tuple[str, ...]  # These are private, by rank. In the sandbox they may be equal.
    port: int  # This port and the next three are free for the job on rank 0.
    secret: str  # The nodes prove to each other that they know this.
    launcher: Launcher
    per_node: int  # Each node runs this many processes.


class JobOrder(Struct, frozen=True, kw_only=True):
    """The command runs as the login user in `~/gpud-jobs/KEY/work`, which has been pushed."""

    number: int  # This is the job id that the user sees.
    attempt: int
    command: tuple[str, ...]
    env: dict[str, str] = {}
    docker: str | None = None
    output: str | None = None  # This folder is created in the working folder.
    more_outputs: tuple[str, ...] = ()
    # Each path in the working folder is linked to its path from the home.
    links: dict[str, str] = {}
    retries: int = 0  # The command runs again up to this many times if it fails.
    group: Group | None = None


class AskJob(Struct, frozen=True, tag="ask_job"):
    """Asks about a job. The `JobReport` comes at once, even if the action takes longer."""

    id: int
    key: str
    action: JobAction
    offset: int  # The report's page of the log begins at this byte.
    order: JobOrder | None = None


class JobReport(Struct, frozen=True, kw_only=True, tag="job_report"):
    """A job's record on the disk. A run is reported as ended only once its log is whole."""

    id: int
    state: RunState
    phase: Text = ""  # This says what is being prepared, or why the job ended with no status.
    exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None  # Signal N gives 128 + N.
    attempts: Annotated[int, Meta(ge=0, le=10**6)] = 0
    ran_s: Amount = 0  # This is the command's time over all attempts.
    log: Annotated[bytes, Meta(max_length=LOG_PAGE_BYTES)] = b""
    log_size: Annotated[int, Meta(ge=0, le=2**53)] = 0
