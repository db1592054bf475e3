"""What the daemon and its clients say to each other, one JSON object to a line.

A request is `{"version", "method", "params"}`. Each reply holds `result` or `error`; `watch`
and `follow_job` keep replying, until one holds `end`. Money is in US dollars, and times are
epoch seconds.

An option that is annotated with a `Flag` is also a flag of its command, and may be a key of
gpud.toml. Nothing else needs to list it.
"""

from typing import Annotated, Literal, NamedTuple, NotRequired, TypedDict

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


class Flag(NamedTuple):
    """How an option is typed. Its type decides the rest: a bool is a switch, and a list repeats.

    `name` replaces the option's own as the flag's. With `key`, the flag sets that entry of a dict.
    `preset` lets a project's gpud.toml set the option, always or only for a new disk. Anyone may
    have written that file, so see docs/local.md before allowing it.
    """

    metavar: str | None
    help: str
    name: str | None = None
    key: str | None = None
    preset: Literal["always", "new_disk", "never"] = "never"


class DataPlace(TypedDict):
    size_gb: float
    cloud: str | None  # None means this computer.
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
    disk_per_hour: float  # The total is the price plus this field and the next three.
    ip_per_hour: float
    transfer_per_hour: float
    interruptions_per_hour: float
    tflops: float | None
    risk: str | None  # The cloud's own interruption rating, not comparable across clouds.
    history: NotRequired[list[tuple[float, float]]]  # A (time, regional price) pair for each day.


class OfferList(TypedDict):
    offers: list[OfferView]
    matches: int  # How many offers match, even beyond the `limit`.
    notes: list[str]  # Remarks for a person, such as that a price feed is down.
    is_complete: bool  # False while some regions' prices are being read for the first time.


class Plan(TypedDict):
    """What `up` would do, for a person to accept."""

    name: str
    # The action is "none" if the machine is already running or starting.
    action: Literal["create", "start", "restore", "move", "none"]
    offer: OfferView
    ceiling_per_hour: float  # If the offer has no room, no offer above this price replaces it.
    disk_gb: int
    stopped_per_month: float
    idle: str  # The machine's policy, in words.
    notes: list[str]


class GpuView(TypedDict):
    name: str
    util_percent: float | None
    memory_used_mib: float | None
    memory_total_mib: float | None
    power_w: float | None
    processes: list[str]


class MachineView(TypedDict):
    id: str  # A later machine of the same name has another id.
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
    price_per_hour: float | None  # The instance's price while it runs.
    billing_per_hour: float  # All that the machine costs in its present state.
    disk_gb: int | None
    kept_files: str | None  # Describes the files that existed only on it when its job ended.
    old_disks: int  # How many earlier disks are kept until their copies have been checked.
    stopped_per_month: float
    activity: Activity | None  # None unless the machine is running.
    reason: str  # What the machine is doing, what keeps it up, or why it stopped.
    stops_in_s: float | None
    stop_kind: StopKind | None  # The kind of stop that `stops_in_s` counts down to.
    stop_reason: str | None  # The reason for that stop, in words.
    is_being_preempted: bool  # The cloud has given notice of a preemption.
    hold_s: float | None
    guarded: bool
    restoring_scratch: bool
    gpus: list[GpuView]
    since: float  # When `state` last changed.
    last_event: int  # The id of its latest event, for `watch`'s `after_event`.
    idle: str  # The machine's policy, in words.
    alert: str | None  # A problem that the user must deal with.
    warning: str | None  # Warns of a stop or a preemption that is near.
    hint: str | None  # A way in which the machine may be wasting money.
    failure: str | None  # Why the last `up` did not end with a ready machine.
    is_stop_unconfirmed: bool  # The cloud cannot be asked, so only the guard was told to stop it.
    is_adopted: bool
    is_only_watched: bool  # Another computer manages the machine.
    scratch_refused_at: float | None  # When a stop last failed to save its scratch files.


class EventView(TypedDict):
    id: int
    at: float
    machine: str | None
    kind: str
    message: str


class Explanation(TypedDict):
    machine: MachineView
    choice: str | None  # Why the machine's offer was chosen over any cheaper ones.
    events: list[EventView]


ImageState = Literal["building", "saving", "ready", "failed", "removing"]


class ImageView(TypedDict):
    id: str
    name: str
    state: ImageState
    cloud: str | None
    regions: list[str]  # The regions where the image is ready to boot.
    copying: list[str]
    deleting: list[str]
    size_gb: int | None
    cost_per_month: float  # An upper bound, as a cloud bills only the blocks in use.
    copy_cost: float  # The fee for copying the image to one more region.
    arch: str | None
    driver: str | None
    driver_version: str | None
    machine: str
    created_at: float
    failure: str | None


class PolicyView(TypedDict):
    name: str | None
    own: dict[str, str]  # The keys that are set on the machine itself.
    in_force: dict[str, str]
    is_on_the_machine: bool  # False until the guard has this policy, as while it is stopped.


class MinuteView(TypedDict):
    """One row of the activity history that a machine's guard records."""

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
    key: str  # The machine, day or cloud that the row adds up.
    hours: float  # The hours spent running.
    compute: float
    disk: float
    ip: float
    images: float
    transfer: float  # The fees for copying files out of a region.
    total: float
    idle: float  # The part of `compute` that was spent while idle.
    saved: float  # What these hours would have cost on demand, minus `compute`.


class BudgetView(TypedDict):
    title: str
    period: Literal["day", "month"]
    limit: float
    spent: float


class CostReport(TypedDict):
    since: str  # The first day of the report, as YYYY-MM-DD.
    rows: list[CostRow]
    total: CostRow
    days: dict[str, float]
    budgets: list[BudgetView]


class CloudView(TypedDict):
    name: str
    account: str | None  # None if not logged in, or if that is not known yet
    problem: str | None
    prices_age_s: float | None  # The age of its least recently read prices.


class Overview(TypedDict):
    clouds: list[CloudView]
    today: float
    month: float
    saved: float  # This month's saving against on-demand prices.
    budgets: list[BudgetView]


class QuotaView(TypedDict):
    cloud: str
    region: str | None  # None if the quota covers all regions.
    id: str
    name: str
    unit: str
    limit: float | None  # None if the limit is unknown.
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
    offer: str  # The best matching offer, in words.
    requests: list[QuotaRequestView]  # Empty if that offer's quotas have room already.


class FindingView(TypedDict):
    cloud: str | None
    region: str | None
    topic: str
    is_fine: bool | None  # None if the check could not be made.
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
    price: float  # The hourly price of one machine, which the user is agreeing to.
    ceiling_per_hour: float  # If the offer has no room, no offer above this price replaces it.
    most_cost: float | None  # The most that a job with a deadline can cost.
    spends: bool  # False if it adds no cost, as on a machine that is running anyway.


class JobView(TypedDict):
    id: int
    state: JobState
    command: str  # The command, quoted for a shell.
    reason: str  # What the job is doing or waiting for, or how it ended.
    exit_code: int | None
    attempts: int
    cost: float
    machines: list[str]
    pool: str | None
    created_at: float
    started_at: float | None
    ended_at: float | None
    deadline: float | None
    output: str | None  # The destination of the job's first output.
    outputs: list[str]
    is_output_missing: bool  # An output could not be copied, so the machine is kept.
    is_settled: bool  # The job has ended, and its output and machines have been dealt with.
    left: str | None  # What became of the job's output and machines, once it is settled.


class JobUpdate(TypedDict):
    """One message of `follow_job`."""

    job: JobView
    log: str  # The next piece of the log, with its escape sequences.
    offset: int  # The `offset` with which `follow_job` resumes after this piece.


class PoolOptions(MachineOptions, total=False):
    min: Annotated[int, Flag("N", "Machines kept with no job. Default: 0.")]
    max: Annotated[int, Flag("N", "Most machines at once.")]
    idle: Annotated[str, Flag("DURATION", "How long a machine with no job stays warm.")]


class PoolView(TypedDict):
    name: str
    min: int
    max: int
    needs: str  # The requirements of the pool's machines, in words.
    idle_s: float
    machines: list[str]
    running: int  # How many of its machines are running.
    busy: int  # How many of the running machines have a job.
    queued: int  # How many jobs are waiting.
    billing_per_hour: float
    note: str | None  # Why the pool is not growing.


class Access(TypedDict):
    """How to reach a machine over SSH."""

    address: str
    port: int
    user: str
    key_file: str
    known_hosts_file: str
    host_alias: str  # The machine's name in `known_hosts_file`.
    host_keys: list[str]
    proxy_command: str | None  # A shell command to connect through, if there is no direct route.


class Recovered(TypedDict):
    owner: str
    only_watches: bool  # Another computer manages the machines.
    machines: list[str]  # The names of all machines, recovered or not.
    images: list[str]
    found: int  # How many of the machines and images had no record.
    notes: list[str]


class Leftover(TypedDict):
    """Something that gpud made, and that no machine or image needs."""

    key: str  # The key by which `sweep` deletes it.
    cloud: str
    region: str
    kind: str
    id: str
    machine: str  # The machine name in its tags.
    state: str | None  # Only an instance has a state.
    size_gb: int | None
    cost_per_month: float | None  # None if the cost is unknown.
    may_hold_work: bool


class StrangerView(TypedDict):
    cloud: str
    region: str
    id: str
    name: str
    instance_type: str
    market: str
    owner: str | None  # The owner tag, if the VM is another person's gpud machine.
    cost_per_month: float | None


class KeptDisk(TypedDict):
    """A stopped machine that a job or a pool has left."""

    machine: str
    kept_by: str
    cost_per_month: float
    files: str | None  # Describes the files that exist only on it, if they are known.
    is_going: bool  # gpud will remove the machine by itself.


class Sweep(TypedDict):
    leftovers: list[Leftover]
    kept: list[KeptDisk]
    strangers: list[StrangerView]  # The account's running GPU VMs that are not this owner's.
    notes: list[str]  # Each says what could not be checked.


class Swept(TypedDict):
    deleted: list[str]
    left: dict[str, str]  # Why each leftover was not deleted, by its key.


class Box(TypedDict):
    address: str
    port: int
    proxy_command: str | None


class AdoptOptions(TypedDict, total=False):
    target: str  # A VM's id or name, or a box's host name.
    name: str
    cloud: str
    region: str
    user: str
    idle: str
    box: Box
    stop_command: str


class AdoptionPlan(TypedDict):
    options: AdoptOptions  # The given options, with the VM's id, place and name filled in.
    lines: list[str]


class Entrance(TypedDict):
    """How to reach a machine that is being adopted over SSH."""

    address: str
    port: int
    user: str
    host_keys: list[str]  # Empty if the machine's cloud gives none.
    proxy_command: str | None
    public_key: str  # gpud's login key, which the machine must accept.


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
    clouds: list[str]  # The clouds that the settings enable.
