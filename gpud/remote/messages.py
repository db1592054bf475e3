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
    """None is a value that could not be read, which is never the same as zero."""

    name: Text
    util_percent: Amount | None
    memory_used_mib: Amount | None
    memory_total_mib: Amount | None
    power_w: Amount | None = None
    processes: Annotated[tuple[GpuProcess, ...], Meta(max_length=4)] = ()  # the largest
    driver_version: Text | None = None


class LastStop(Struct, frozen=True):
    """The stop that ended the instance's previous boot, if the guard knew of it."""

    at: Amount
    reason: Text


class Report(Struct, frozen=True, kw_only=True, tag="report"):
    """Sent on attaching, after each policy message, and at least every five seconds."""

    instance: Text  # the launch token of the instance that the guard runs on
    boot: Text  # differs on every boot
    policy_revision: int
    activity: Literal["busy", "idle", "unknown"]
    reason: Text  # what keeps the machine up, or which wait applies
    stops_in_s: Amount | None  # None while no countdown runs; 0 asks the daemon to stop the VM
    can_stop: bool  # whether the guard could end billing by itself
    gpus: Annotated[tuple[GpuReading, ...], Meta(max_length=64)]
    gpu_error: Text | None = None
    alert: Text | None = None  # something that the user must hear at once
    # Other instances whose last stop left its marker on this disk.
    earlier_instances: Annotated[tuple[Text, ...], Meta(max_length=64)] = ()
    last_stop: LastStop | None = None
    stop_kind: StopKind = "idle"  # what `stops_in_s` counts down to
    stop_reason: Text | None = None  # how that stop would be recorded, such as "idle for 30m: ..."
    stop_forecast: Text | None = None  # The same reason, as it reads before the stop.
    is_warning: bool = False  # whether the warning for that stop has gone out
    hold_s: Amount | None = None  # what is left of a timed hold
    is_preempted: bool = False  # the cloud has given notice; `activity` stays as it was before
    scratch_short_gb: Amount | None = None  # how much more disk it takes to save the scratch files
    is_restoring_scratch: bool = False
    at: Annotated[float, Meta(ge=0, le=1e10)] | None = None  # the VM's time of day
    is_in_use: bool = False  # by more than gpud's jobs and syncs: a login, a program or a hold


class Answer(Struct, frozen=True, tag="answer"):
    id: int
    go: bool
    reason: Text


class Progress(Struct, frozen=True, tag="progress"):
    """Sent every few seconds while an answer takes long, as when scratch files are being saved."""

    id: int
    text: Text


class Minute(Struct, frozen=True, array_like=True):
    """One row of the guard's own record, which covers all the time that it has run."""

    at: Amount  # when the span began, in epoch seconds; rows never overlap
    seconds: Annotated[float, Meta(ge=0, le=3600)]  # about 60, and less at the end of a boot
    busy_s: Annotated[float, Meta(ge=0, le=3600)]
    wait: Literal["finished", "attended", "holding", "unknown"] | None  # at its end; None if busy
    gpu_percent: Amount | None  # the mean of the busiest GPU
    gpus_used: Amount
    gpu_memory_mib: Amount | None
    cpu_percent: Amount  # the user's processes, of one core


class History(Struct, frozen=True, tag="history"):
    id: int
    minutes: Annotated[tuple[Minute, ...], Meta(max_length=500)]  # oldest first; ask again if 500


class AskHistory(Struct, frozen=True, tag="ask_history"):
    id: int
    after: float  # only this instance's finished rows whose `at` is later


class Hold(Struct, frozen=True, tag="hold"):
    """Count as busy for this long, in place of any timed hold; 0 ends it. Gets an `Answer`."""

    id: int
    seconds: float


class SetAllowance(Struct, frozen=True, tag="allowance"):
    """This machine's share of a budget. The guard keeps it on the disk and counts it down."""

    run_s: float | None  # running time from now; None for no limit
    reason: str = ""  # such as "the monthly budget of $200 is spent"
    lapses_at: float | None = None  # when the budget renews, and the allowance no longer binds
    forecast: str = ""  # The reason as it reads before the stop.


class SetPolicy(Struct, frozen=True, tag="policy"):
    """The guard keeps it on the disk, unless it already has a later revision."""

    policy: Policy
    machine: str = ""  # its name, for messages
    user: str = ""  # the login that hooks run as
    stop_times: tuple[float, ...] = ()  # the coming instants of `policy.stop_at`
    webhook: str | None = None  # gets the guard's warnings, alerts and stops
    stop_command: str | None = None  # of a box, which is stopped in no other way
    gpu_count: int | None = None  # if known; a resize makes it differ from the launch's
    price: float | None = None  # dollars an hour, for an alert that gives the cost of staying up


class PrepareStop(Struct, frozen=True, tag="prepare_stop"):
    """Get ready for a stop: warn, run the hook, save the scratch files, flush the disks.

    `idle` marks a stop that the guard itself reported as due: it measures afresh, and says go only
    if that still holds. It never says go if scratch files would be lost, unless told `force`.
    """

    id: int
    idle: bool
    reason: str
    force: bool = False
