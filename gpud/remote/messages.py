"""The JSON lines between the daemon and a guard, as the daemon reads and writes them.

A VM is not trusted, so everything that it sends is bounded.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from gpud.api import StopKind
from gpud.policy.model import Policy

LONGEST_LINE_BYTES = 64 * 1024

Text = Annotated[str, Meta(max_length=500)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]


class GpuProcess(Struct, frozen=True):
    pid: int | None
    name: Text
    memory_mib: Amount | None


class GpuReading(Struct, frozen=True):
    """One GPU's figures. None means that a value could not be read, which is not zero."""

    name: Text
    util_percent: Amount | None
    memory_used_mib: Amount | None
    memory_total_mib: Amount | None
    power_w: Amount | None = None
    # These use the most memory.
    processes: Annotated[tuple[GpuProcess, ...], Meta(max_length=4)] = ()
    driver_version: Text | None = None


class LastStop(Struct, frozen=True):
    """The stop that ended the instance's previous boot, if the guard knew of it."""

    at: Amount
    reason: Text


class Report(Struct, frozen=True, kw_only=True, tag="report"):
    """Sent on attaching, after each policy message, and at least every five seconds."""

    instance: Text  # This is the launch token of the guard's instance.
    boot: Text  # This id differs on every boot.
    policy_revision: int
    activity: Literal["busy", "idle", "unknown"]
    reason: Text  # This says what keeps the machine up, or which wait applies.
    stops_in_s: Amount | None  # None means no countdown, and 0 asks the daemon to stop the VM.
    can_stop: bool  # This says whether the guard could end billing by itself.
    gpus: Annotated[tuple[GpuReading, ...], Meta(max_length=64)]
    gpu_error: Text | None = None
    alert: Text | None = None  # The user must be told this at once.
    # These other instances left the record of their last stop on this disk.
    earlier_instances: Annotated[tuple[Text, ...], Meta(max_length=64)] = ()
    last_stop: LastStop | None = None
    stop_kind: StopKind = "idle"  # `stops_in_s` counts down to this kind of stop.
    stop_reason: Text | None = None  # That stop would be recorded so, as in "idle for 30m: ...".
    stop_forecast: Text | None = None  # The same reason, as it reads before the stop.
    is_warning: bool = False  # The warning for that stop has gone out.
    hold_s: Amount | None = None  # This much is left of a timed hold.
    is_preempted: bool = False  # The cloud has given notice. `activity` then stays as it was.
    scratch_short_gb: Amount | None = None  # Saving the scratch files takes this much more disk.
    is_restoring_scratch: bool = False
    has_stop_request: bool = False  # The guard will finish a stop that was asked for.
    at: Annotated[float, Meta(ge=0, le=1e10)] | None = None  # This is the VM's wall clock.
    is_in_use: bool = False  # A login, a program or a hold is there, beyond gpud's jobs and syncs.
    jobs: Annotated[tuple[Text, ...], Meta(max_length=64)] = ()  # These are the running jobs' keys.


class Answer(Struct, frozen=True, tag="answer"):
    id: int
    go: bool
    reason: Text
    may_write: bool = False  # A program or a hook may write files as the machine stops.


class Progress(Struct, frozen=True, tag="progress"):
    """Sent every few seconds while an answer takes long, as when scratch files are being saved."""

    id: int
    text: Text


class Minute(Struct, frozen=True, array_like=True):
    """One row of the guard's own record, which covers all the time that it has run."""

    at: Amount  # The row begins at this epoch second. Rows never overlap.
    # This is about 60, and less at the end of a boot.
    seconds: Annotated[float, Meta(ge=0, le=3600)]
    busy_s: Annotated[float, Meta(ge=0, le=3600)]
    # This idle wait applied at the row's end. It is None if the machine was busy.
    wait: Literal["finished", "attended", "holding", "unknown"] | None
    gpu_percent: Amount | None  # This is the mean use of the busiest GPU.
    gpus_used: Amount
    gpu_memory_mib: Amount | None
    cpu_percent: Amount  # The user's processes used this share of one core.


class History(Struct, frozen=True, tag="history"):
    id: int
    # The oldest comes first. A full page of 500 means that there may be more.
    minutes: Annotated[tuple[Minute, ...], Meta(max_length=500)]


class AskHistory(Struct, frozen=True, tag="ask_history"):
    id: int
    after: float  # Only this instance's finished rows with a later `at` are sent.


class Hold(Struct, frozen=True, tag="hold"):
    """Keeps the machine busy this long, replacing any timed hold. 0 ends it. Gets an `Answer`."""

    id: int
    seconds: float


class SetAllowance(Struct, frozen=True, tag="allowance"):
    """This machine's share of a budget. The guard keeps it on the disk and counts it down."""

    run_s: float | None  # The machine may run this long from now. None is no limit.
    reason: str = ""  # An example is "the monthly budget of $200 is spent".
    lapses_at: float | None = None  # The budget renews at this time, which ends the limit.
    forecast: str = ""  # The reason as it reads before the stop.


class SetPolicy(Struct, frozen=True, tag="policy"):
    """Sets the policy, which the guard saves unless it already has a later revision."""

    policy: Policy
    machine: str = ""  # The guard's messages use this name.
    user: str = ""  # Hooks run as this login.
    stop_times: tuple[float, ...] = ()  # These are the coming instants of `policy.stop_at`.
    webhook: str | None = None  # The guard posts its warnings, alerts and stops here.
    stop_command: str | None = None  # An adopted machine is stopped only by this command.
    gpu_count: int | None = None  # After a resize, this differs from the count at the launch.
    price: float | None = None  # This is in dollars an hour, for alerts that give the cost.


class PrepareStop(Struct, frozen=True, tag="prepare_stop"):
    """Get ready for a stop: warn, run the hook, save the scratch files, flush the disks.

    `idle` marks a stop that the guard itself reported as due: it measures afresh, and says go only
    if that still holds. It never says go if scratch files would be lost, unless told `force`.
    It finishes any other stop by itself a minute after its answer, unless it gets `CallOffStop`.
    """

    id: int
    idle: bool
    reason: str
    force: bool = False


class CallOffStop(Struct, frozen=True, tag="call_off_stop"):
    """The stop that was asked for is no longer wanted."""
