"""What the daemon and its clients say to each other, one JSON object to a line.

A request is `{"version", "method", "params"}`. Each reply holds `result` or `error`; `watch`
and `follow_job` keep replying, until one holds `end`. Money is in US dollars, and times are
epoch seconds.

An option that is annotated with a `Flag` is also a flag of its command, and may be a key of
gpud.toml. Nothing else needs to list it.
"""

from typing import Annotated, Literal, NotRequired, TypedDict

MachineState = Literal[
    "waiting",
    "launching",
    "running",
    "stopping",
    "stopped",
    "moving",
    "parked",
    "removing",
    "failed",
]
Activity = Literal["busy", "idle", "unknown"]
StopKind = Literal["idle", "schedule", "longest_run", "budget"]


class Flag:
    """How an option is typed. Its type decides the rest: a bool is a switch, and a list repeats.

    `name` replaces the option's own as the flag's. With `key`, the flag sets that entry of a dict.
    `preset` lets a project's gpud.toml set the option, always or only for a new disk. Anyone may
    have written that file, so see docs/local.md before allowing it.
    """

    def __init__(
        self,
        metavar: str | None,
        help: str,
        *,
        name: str | None = None,
        key: str | None = None,
        preset: Literal["always", "new_disk", "never"] = "never",
    ) -> None:
        self.metavar, self.help, self.name, self.key, self.preset = metavar, help, name, key, preset


class DataPlace(TypedDict):
    size_gb: float
    cloud: str | None  # None for this computer
    region: str | None


class Filters(TypedDict, total=False):
    """Requirements as the user typed them."""

    gpu: Annotated[str, Flag("NAME[:COUNT]", "Such as L4, A100-80GB:8, or none.", preset="always")]
    vram_gb: Annotated[float, Flag("GB", "Least memory per GPU.", name="vram", preset="always")]
    cpus: Annotated[float, Flag("N", "Least vCPUs.", preset="always")]
    memory_gb: Annotated[float, Flag("GB", "Least main memory.", name="memory", preset="always")]
    clouds: Annotated[list[str], Flag("NAME", "Only these clouds.", name="cloud", preset="always")]
    regions: Annotated[
        list[str], Flag("NAME", "Names, or us, eu, asia.", name="region", preset="always")
    ]
    market: Annotated[str, Flag("spot|on-demand|any", "Default: spot.", preset="always")]
    max_price: Annotated[float, Flag("DOLLARS", "Most for an instance-hour.", preset="always")]
    data: Annotated[
        DataPlace,
        Flag(
            "URL|SIZE@PLACE",
            "Count the cost of bringing this: a bucket, or like 2TB@aws:us-east-1.",
        ),
    ]
    by: Annotated[
        str, Flag("cost|perf", "perf ranks by price for the GPUs' throughput.", preset="always")
    ]
    cuda: Annotated[str, Flag("VERSION", "Only what supports it.", preset="always")]
    image: Annotated[
        str,
        Flag("IMAGE", "Boot this: a saved image, a cloud's own, or a vendor's.", preset="new_disk"),
    ]


_Disk = Annotated[int, Flag("GB", "Free disk space. Default: 100.", name="disk", preset="new_disk")]
_Recipe = Annotated[
    str, Flag("NAME", "Set it up by [recipes.NAME] of the settings.", preset="new_disk")
]
_Wait = Annotated[str, Flag("DURATION", "Keep trying this long if there is no room.")]


class UpOptions(TypedDict, total=False):
    filters: Filters
    disk_gb: _Disk
    idle: Annotated[
        str, Flag("DURATION|off", "Stop after this long with nothing to do.", preset="always")
    ]
    policy: Annotated[str, Flag("NAME", "Follow [policies.NAME] of the settings.", preset="always")]
    recipe: _Recipe
    driver: Annotated[
        str, Flag("auto|none", "Whether an image with no driver gets one.", preset="new_disk")
    ]
    # Any keys of its policy, as `gpud set` takes them. Only these two are also flags of `up`.
    keys: Annotated[
        dict[str, str],
        Flag("'SRC -> DST'", "Copy there after each start.", key="push"),
        Flag("'SRC -> DST'", "Copy back before each stop.", key="pull"),
    ]
    wait: _Wait
    repin: Annotated[bool, Flag(None, "Read the host key from the cloud again.")]


class MachineOptions(TypedDict, total=False):
    """The options of `up` that also apply to the machines of a job or a pool."""

    filters: Filters
    disk_gb: _Disk
    recipe: _Recipe
    driver: str
    policy: str
    keys: dict[str, str]


class MoveOptions(TypedDict, total=False):
    filters: Filters
    cheapest: Annotated[bool, Flag(None, "Consider every region of its cloud.")]
    wait: _Wait


class OfferView(TypedDict):
    cloud: str
    region: str
    zone: str
    instance_type: str
    gpu: str | None
    gpu_count: float
    vram_gb: float
    cpus: float
    memory_gb: float
    market: str
    price_per_hour: float
    total_per_hour: float
    price_age_s: float
    source: str
    skipped: str | None
    skip_kind: Literal["unfit", "image", "price", "quota", "refused"] | None
    disk_per_hour: float  # these four and the price make up the total
    ip_per_hour: float
    transfer_per_hour: float
    interruptions_per_hour: float
    tflops: float | None
    risk: str | None  # the cloud's own rating, which means nothing across clouds
    history: NotRequired[list[tuple[float, float]]]  # each day's time and the region's price


class OfferList(TypedDict):
    offers: list[OfferView]
    matches: int  # before any limit
    notes: list[str]  # such as a price feed that is down
    is_complete: bool  # False while a first read of some regions is under way


class Plan(TypedDict):
    """What `up` would do, for a person to accept."""

    name: str
    action: Literal["create", "start", "restore", "move", "none"]  # "none": it is up or coming
    offer: OfferView
    ceiling_per_hour: float  # no fallback goes above this
    disk_gb: int
    stopped_per_month: float
    idle: str  # the policy in words
    notes: list[str]


class GpuView(TypedDict):
    name: str
    util_percent: float | None
    memory_used_mib: float | None
    memory_total_mib: float | None
    power_w: float | None
    processes: list[str]


class MachineView(TypedDict):
    id: str  # differs for a later machine of the same name
    name: str
    state: MachineState
    cloud: str | None
    region: str | None
    zone: str | None
    instance_type: str | None
    instance_id: str | None
    market: str | None
    gpu: str | None
    gpu_count: float | None
    price_per_hour: float | None  # of the instance, while it runs
    billing_per_hour: float  # all that the machine costs in its present state
    disk_gb: int | None
    kept_files: str | None  # what existed only on it when its job ended
    old_disks: int  # kept until a copy has been checked
    stopped_per_month: float
    activity: Activity | None  # None unless it is running
    reason: str  # what it is doing, what keeps it up, or why it stopped
    stops_in_s: float | None
    stop_kind: StopKind | None  # of the stop that `stops_in_s` counts down to
    stop_reason: str | None  # the same, in words
    is_being_preempted: bool  # the cloud has given notice
    hold_s: float | None
    guarded: bool
    gpus: list[GpuView]
    since: float  # when it last changed state
    last_event: int  # the id of its latest event, to `watch` from
    idle: str  # the policy in words
    alert: str | None  # a problem that needs the user
    warning: str | None  # of a stop or a preemption that is near
    hint: str | None  # a way in which it may be wasting money
    failure: str | None  # why the last `up` did not end with a ready machine
    is_stop_unconfirmed: bool  # its guard was told to stop it, as its cloud cannot be asked
    is_adopted: bool
    is_only_watched: bool  # another computer looks after it
    scratch_refused_at: float | None  # when a stop was last called off for its scratch files


class EventView(TypedDict):
    id: int
    at: float
    machine: str | None
    kind: str
    message: str


class Explanation(TypedDict):
    machine: MachineView
    choice: str | None  # why this offer, and why not cheaper ones
    events: list[EventView]


ImageState = Literal["building", "saving", "ready", "failed", "removing"]


class ImageView(TypedDict):
    id: str
    name: str
    state: ImageState
    cloud: str | None
    regions: list[str]  # where it is ready
    copying: list[str]
    deleting: list[str]
    size_gb: int | None
    cost_per_month: float  # at most: a cloud bills only the blocks in use
    copy_cost: float  # of one more copy
    arch: str | None
    driver: str | None
    driver_version: str | None
    machine: str
    created_at: float
    failure: str | None


class PolicyView(TypedDict):
    name: str | None
    own: dict[str, str]  # what is set on the machine itself
    in_force: dict[str, str]
    is_on_the_machine: bool  # False until its guard has it, as while it is stopped


class MinuteView(TypedDict):
    """A row of the guard's own record."""

    at: float
    seconds: float
    busy_s: float
    wait: str | None
    gpu_percent: float | None
    gpus_used: float
    gpu_memory_mib: float | None
    cpu_percent: float


CostGrouping = Literal["machine", "day", "cloud"]


class CostRow(TypedDict):
    key: str  # the machine, day or cloud
    hours: float  # of running
    compute: float
    disk: float
    ip: float
    images: float
    transfer: float  # of files out of a region
    total: float
    idle: float  # the part of `compute` that bought no work
    saved: float  # against the same hours on demand


class BudgetView(TypedDict):
    title: str
    period: Literal["day", "month"]
    limit: float
    spent: float


class CostReport(TypedDict):
    since: str  # the first day
    rows: list[CostRow]
    total: CostRow
    days: dict[str, float]
    budgets: list[BudgetView]


class CloudView(TypedDict):
    name: str
    account: str | None  # None if not logged in, or if that is not known yet
    problem: str | None
    prices_age_s: float | None  # of its oldest region


class Overview(TypedDict):
    clouds: list[CloudView]
    today: float
    month: float
    saved: float  # this month, against on-demand
    budgets: list[BudgetView]


class QuotaView(TypedDict):
    cloud: str
    region: str | None  # None spans all regions
    id: str
    name: str
    unit: str
    limit: float | None  # None is unknown
    used: float
    free: float | None
    holders: list[str]
    caution: str | None


class QuotaRequestView(TypedDict):
    id: str | None
    quota: QuotaView
    new_limit: float
    status: Literal["proposed", "pending", "granted", "denied"]
    detail: str
    at: float


class QuotaList(TypedDict):
    quotas: list[QuotaView]
    requests: list[QuotaRequestView]
    notes: list[str]


class QuotaPlan(TypedDict):
    offer: str  # the best match, in words
    requests: list[QuotaRequestView]  # none if its quotas have room already


class FindingView(TypedDict):
    cloud: str | None
    region: str | None
    topic: str
    is_fine: bool | None  # None if it could not be found out
    detail: str
    fix: str | None


JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class JobOptions(MachineOptions, total=False):
    command: list[str]  # A program and its arguments. One word alone is given to the shell.
    folder: str  # The absolute path of the folder to push. Relative paths below start at it.
    wait: _Wait
    on: Annotated[str, Flag("NAME", "Use this machine, and launch none.")]
    pool: Annotated[str, Flag("POOL", "Queue for a machine of this pool.")]
    data: Annotated[list[str], Flag("'SRC [-> NAME]'", "Fetch it before the start.")]
    output: Annotated[str | list[str], Flag("'DIR [-> DEST]'", "Copy this folder back at the end.")]
    env: Annotated[dict[str, str], Flag("NAME[=VALUE]", "With no value, this shell's is passed.")]
    docker: Annotated[str, Flag("IMAGE", "Run it in this container, with the GPUs.")]
    retries: Annotated[int, Flag("N", "After a failure of its own. Default: 0.")]
    rm: Annotated[bool, Flag(None, "Discard the job's other files, however it ends.")]
    keep: Annotated[bool, Flag(None, "Keep its machine, stopped, with all its files.")]
    nodes: Annotated[int, Flag("N", "Run on this many machines together.")]
    launcher: Annotated[str, Flag("torchrun|mpirun|none", "What starts the processes.")]
    per_node: Annotated[int, Flag("N", "Processes on each node.")]
    deadline: Annotated[str, Flag("DURATION", "End within this, on demand if need be.")]
    takes: Annotated[str, Flag("DURATION", "How long it runs, for --deadline.")]


class JobPlan(TypedDict):
    """What `run` would do, for a person to accept."""

    lines: list[str]
    offer: OfferView
    price: float  # the hourly price of one machine that is being agreed to
    ceiling_per_hour: float  # the most that a fallback may cost
    most_cost: float | None  # with a deadline
    spends: bool  # False on a machine that is running anyway


class JobView(TypedDict):
    id: int
    state: JobState
    command: str  # as a shell would take it
    reason: str  # what it is doing or waiting for, or how it ended
    exit_code: int | None
    attempts: int
    cost: float
    machines: list[str]
    pool: str | None
    created_at: float
    started_at: float | None
    ended_at: float | None
    deadline: float | None
    output: str | None  # where the first goes
    outputs: list[str]
    is_output_missing: bool  # it could not be copied, and so its machine is kept
    is_settled: bool  # it has ended, and so has what follows: the pull, and the stop or removal
    left: str | None  # once settled, what became of its output and its machines


class JobUpdate(TypedDict):
    """One message of `follow_job`."""

    job: JobView
    log: str  # as the job wrote it, escape sequences and all
    offset: int  # to go on from


class PoolOptions(MachineOptions, total=False):
    min: Annotated[int, Flag("N", "Machines kept with no job. Default: 0.")]
    max: Annotated[int, Flag("N", "Most machines at once.")]
    idle: Annotated[str, Flag("DURATION", "How long a machine with no job stays warm.")]


class PoolView(TypedDict):
    name: str
    min: int
    max: int
    needs: str  # in words
    idle_s: float
    machines: list[str]
    running: int  # machines
    busy: int  # of those, with a job
    queued: int  # jobs
    billing_per_hour: float
    note: str | None  # why it is not growing


class Access(TypedDict):
    """How to reach a machine over SSH."""

    address: str
    port: int
    user: str
    key_file: str
    known_hosts_file: str
    host_alias: str  # its name in `known_hosts_file`
    host_keys: list[str]
    proxy_command: str | None  # a shell command, where the machine is not reached directly


class Recovered(TypedDict):
    owner: str
    only_watches: bool  # another computer looks after the machines
    machines: list[str]  # all that there now are
    images: list[str]
    found: int  # how many of those had no record
    notes: list[str]


class Leftover(TypedDict):
    """Something that gpud made, and that no machine or image needs."""

    key: str  # to delete it by
    cloud: str
    region: str
    kind: str
    id: str
    machine: str  # the name in its tags
    state: str | None  # of an instance
    size_gb: int | None
    cost_per_month: float | None  # None is unknown
    may_hold_work: bool


class StrangerView(TypedDict):
    cloud: str
    region: str
    id: str
    name: str
    instance_type: str
    market: str
    owner: str | None  # if it is another person's gpud machine
    cost_per_month: float | None


class KeptDisk(TypedDict):
    """A stopped machine that a job or a pool has left."""

    machine: str
    kept_by: str
    cost_per_month: float
    files: str | None  # what exists only on it, if that is known
    is_going: bool  # gpud will remove it by itself


class Sweep(TypedDict):
    leftovers: list[Leftover]
    kept: list[KeptDisk]
    strangers: list[StrangerView]  # the account's other running GPU VMs
    notes: list[str]  # what could not be checked


class Swept(TypedDict):
    deleted: list[str]
    left: dict[str, str]  # why, by key


class Box(TypedDict):
    address: str
    port: int
    proxy_command: str | None


class AdoptOptions(TypedDict, total=False):
    target: str  # a VM's id or name, or a box's host
    name: str
    cloud: str
    region: str
    user: str
    idle: str
    box: Box
    stop_command: str


class AdoptionPlan(TypedDict):
    options: AdoptOptions  # with the VM's id, place and name filled in
    lines: list[str]


class Entrance(TypedDict):
    """The way to a machine that is being adopted."""

    address: str
    port: int
    user: str
    host_keys: list[str]  # empty if its cloud gives none
    proxy_command: str | None
    public_key: str  # gpud's


class Update(TypedDict):
    """One message of `watch`. The first holds every machine; later ones, what changed."""

    machines: list[MachineView]
    removed: list[str]
    events: list[EventView]


class DaemonStatus(TypedDict):
    pid: int
    version: str
    started_at: float
    log: str
    clouds: list[str]  # those with a table in the settings
