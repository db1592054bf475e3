"""The lasting record of a machine: what is wanted, what was tried, and what the cloud last said.

Records are stored as JSON, so a new field needs a default, and any other change a migration.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gpud.clouds.interface import Image, Instance, LaunchSpec, StopRecord
from gpud.clouds.tags import Tags
from gpud.policy.model import Policy
from gpud.policy.stop_reasons import StopReason, StopReasonKind
from gpud.remote.inventory_messages import Files
from gpud.settings.policies import Value
from gpud.settings.recipe import Recipe
from pricing.costs import Data
from pricing.offers import Fees, Offer, Requirements


class Place(Struct, frozen=True):
    cloud: str
    account: str
    region: str


class Terms(Struct, frozen=True):
    """What a person last agreed to for a machine."""

    requirements: Requirements
    accepted_price: float


class StartRequest(Struct, kw_only=True):
    """A wish for a ready machine. It is spent once fulfilled, so it starts one boot at most."""

    asked_at: float
    expires_at: float  # nothing is launched or started after this
    waits: bool  # whether to try again while there is no room
    accounts: dict[str, str]  # by cloud, as the person who asked was logged in
    round_at: float  # when this pass over the offers began, or the next one begins
    refusals: list[str] = []  # the latest few
    started: bool = False  # whether gpud made a call that may have booted the instance
    move: Terms | None = None  # they become the machine's own only once it has launched
    replaces: str | None = None  # the token of an instance that must go first
    is_stranded: bool = False  # its own instance has found no room in this round
    copying_to: str | None = None
    has_recopied: bool = False
    only: tuple[str, ...] = ()  # if any, the labels of the offers that a new instance may take
    accepted: bool = False  # the instance is up or on its way; only readiness is left

    @property
    def moves_disk(self) -> bool:
        return bool(self.move or self.replaces)


class StopRequest(Struct, kw_only=True):
    asked_at: float
    reason: StopReason
    idle: bool = False  # the guard's own stop, so every call needs its fresh go-ahead
    force: bool = False  # go on even if scratch files cannot be saved
    boot: str | None = None  # the boot that it is meant to end
    is_being_sent: bool = False
    accepted_at: float | None = None
    is_left_to_guard: bool = False  # as the login failed


class Failure(Struct, frozen=True):
    """Why a request for the machine was given up."""

    kind: Literal["no_capacity", "not_ready", "called_off", "disk", "other"]
    cause: str
    advice: str = ""  # What happens next, or what a person can do. Jobs and builds leave it out.

    def __str__(self) -> str:
        return f"{self.cause} {self.advice}".strip()


LAUNCH_CALLED_OFF = Failure("called_off", "The launch was called off.")


class Attempt(Struct, kw_only=True):
    """A launch that was committed before its call, and whose outcome is not settled."""

    place: Place
    spec: LaunchSpec
    facts: Image  # of what it boots
    called_at: float
    move: Terms | None = None


class Copy(Struct, kw_only=True):
    """An image in one region. Its token is committed before the cloud is asked for it."""

    token: str
    asked_at: float
    image: Image | None = None

    @property
    def ready_image(self) -> Image | None:
        return self.image if self.image and self.image.ready else None


def count_billed(copies: dict[str, Copy]) -> int:
    """Where images are global, every region's copy is the same one."""
    return len({copy.image.id if copy.image else copy.token for copy in copies.values()})


class Disk(Struct, kw_only=True):
    token: str  # of the attempt that created it
    place: Place
    facts: Image  # what it can boot on
    id: str | None = None
    size_gb: int | None = None
    # By region. Only a disk whose instance is gone for good is copied, so these never go stale.
    copies: dict[str, Copy] = {}
    is_parked: bool = False  # only its copies are left

    @property
    def tokens(self) -> set[str]:
        return {self.token, *(copy.token for copy in self.copies.values())}

    @property
    def is_saved(self) -> bool:
        copy = self.copies.get(self.place.region)
        return copy is not None and copy.ready_image is not None


class DiskGrowth(Struct, kw_only=True):
    """An enlargement that gpud decided on, as scratch files did not fit on the disk."""

    asked_at: float
    short_gb: float  # what the guard said was missing
    from_gb: int  # before the first growth of this run
    to_gb: int
    count: int
    failure: str | None = None


class Unread(Struct, frozen=True):
    """A recovered machine's policy as its tags gave it, until the guard's copy has been read."""

    revision: int  # 0 if they gave none
    name: str | None
    own: dict[str, Value]


class Adoption(Struct, kw_only=True):
    """Of a VM that gpud did not create, and never deletes."""

    instance: Instance  # as it was first seen, to take the tags off even when it has gone
    is_guarded: bool = False  # whether the guard's service has been put on it
    stop_command: str | None = None  # this and the next are for a box, which is in no cloud
    proxy_command: str | None = None


class Disposal(Struct, kw_only=True):
    """Its job or its pool has finished with it, so it goes once nothing exists only on it."""

    asked_at: float
    wait_s: float = 0
    parks: bool = False  # Its files are too large to bring home, so it is parked instead.
    listed_at: float | None = None  # when it listed no new files, by its own clock
    generation: int = 0  # of the instance that did
    has_stopped: bool = False
    has_lost_instance: bool = False  # in that stop, as one that cannot stop is deleted
    stopped_at: float | None = None  # as the cloud first gave it


BOX = Place("ssh", "", "")
ADOPTED_PREFIX = "a"  # of its id, so that its tags tell even with no memo


class Machine(Struct, kw_only=True):
    id: str
    name: str
    owner: str
    created_at: float
    requirements: Requirements
    free_disk_gb: int
    policy: Policy
    policy_name: str | None = None
    own_policy: dict[str, Value] = {}  # what `gpud set` put on top of the named policy
    sync_login: dict[str, str] | None = None  # The redacted login for its pushes and pulls.
    image: str | None = None  # what its first disk is made from, if not the default image
    cuda: str | None = None
    recipe: Recipe | None = None  # until it has been run
    builds: str | None = None  # the id of the image that is its whole purpose
    made_for: str | None = None  # the key of the job or the pool that starts and removes it
    group: str | None = None  # shared by the nodes of one job
    disposal: Disposal | None = None
    kept_by: str | None = None  # the job or the pool that left it behind
    kept_files: Files | None = None  # what existed only on it when that was last listed
    wants_driver: bool = True
    needs_driver: bool = False  # its instance may have a GPU and no driver
    data: Data | None = None
    rank_by: Literal["cost", "perf"] = "cost"
    accepted_price: float = 0  # the hourly price that a person last agreed to
    unread: Unread | None = None
    adoption: Adoption | None = None

    request: StartRequest | None = None
    stop: StopRequest | None = None
    removing: bool = False
    attempt: Attempt | None = None
    start_called_at: float | None = None  # until a listing shows its effect

    place: Place | None = None
    offer: Offer | None = None
    on_demand_price: float | None = None  # of the same type, to count what spot saves
    fees: Fees | None = None
    choice: str | None = None  # why this offer
    generation: int = 0
    instance: Instance | None = None
    launch_sent_at: float = 0
    launched_at: float = 0  # when gpud learnt of it
    is_being_deleted: bool = False
    missing_since: float | None = None
    boot_facts: Image | None = None
    host_keys: tuple[str, ...] = ()
    public_key: str = ""  # the login key that its instance is known to take

    disk: Disk | None = None
    growth: DiskGrowth | None = None
    wants_park: bool = False
    awaited_images: list[str] = []  # by id: those being saved of it when its removal was asked for
    saved_at: float = 0  # when its policy last saved an image of it
    old_disks: list[Disk] = []  # kept until their replacement has been checked
    was_ready: bool = False
    used: bool = False  # whether it may hold anyone's work

    discarded: list[str] = []  # tokens whose resources can all go
    retired: list[str] = []  # tokens whose instances can go, but not their disks
    untidy: list[Place] = []  # where any of those may remain
    owing: list[Place] = []  # those of them where a disk or an image may
    doubted: list[Place] = []  # where a launch was never seen, and might yet show up
    doubted_until: float = 0
    unlisted: dict[str, float] = {}  # when a copy was last called for, until a listing has it

    since: float = 0
    has_notice: bool = False  # of a preemption
    farewell: StopRecord | None = None  # until the stop that it explains is confirmed
    stop_reason: StopReason | None = None
    stopped_at: float | None = None  # if the cloud or the guard said when
    scheduled_until: float = 0  # start times up to here have been dealt with
    failure: Failure | None = None
    was_connection_refused: bool = False  # A background `ssh` was turned away since its last boot.
    scratch_refused_at: float = 0  # when a stop was last called off for its scratch files
    hint: str | None = None
    restarts: int = 0  # after preemptions, since a person last asked for it

    @property
    def terms(self) -> Terms:
        """The needs and the price that its next instance is held to."""
        move = self.request.move if self.request else None
        return move or Terms(self.requirements, self.accepted_price)

    def was_stopped_for(self, *kinds: StopReasonKind) -> bool:
        return self.stop_reason is not None and self.stop_reason.kind in kinds

    @property
    def was_preempted(self) -> bool:
        return self.was_stopped_for("preempted")

    @property
    def ceiling(self) -> float:
        return price_ceiling(self.terms.requirements, self.terms.accepted_price)

    @property
    def may_be_billing(self) -> bool:
        """Whether its compute is being paid for, as far as anyone knows."""
        is_on = self.instance is not None and self.instance.state != "stopped"
        return is_on or self.attempt is not None or self.start_called_at is not None

    @property
    def is_stopping_unbilled(self) -> bool:
        instance = self.instance
        return instance is not None and instance.state == "stopping" and not instance.is_billed

    @property
    def is_being_replaced(self) -> bool:
        """Whether its instance must go, so that its disk can be copied."""
        if self.instance is None:
            return False
        replaces = self.request.replaces if self.request else None
        return self.wants_park or replaces == self.instance.tags.token

    @property
    def may_hold_scratch_files(self) -> bool:
        """Whether a stop that its guard has not prepared could erase files."""
        is_up = self.instance is not None and self.instance.state in ("starting", "running")
        has_scratch = self.offer is not None and self.offer.scratch_gb > 0
        return is_up and has_scratch and self.used and self.policy.scratch == "save"

    @property
    def would_lose_disk(self) -> bool:
        """Or the VM itself, if it is adopted. Nothing may stop such a machine."""
        instance = self.instance
        if instance is None or instance.can_stop:
            return False
        return self.adoption is not None or not instance.disk_outlives

    @property
    def policy_in_force(self) -> Policy:
        policy = self.policy
        if not self.would_lose_disk:
            return policy
        never = replace(policy.with_idle(None, policy), revision=policy.revision)
        return replace(never, longest_run_s=None, stop_at=(), budget=None)

    @property
    def is_in_pool(self) -> bool:
        return self.made_for is not None and self.made_for.startswith("pool ")

    @property
    def is_box(self) -> bool:
        return self.place == BOX

    @property
    def is_policy_unknown(self) -> bool:
        return self.unread is not None and not self.unread.revision

    @property
    def is_resized(self) -> bool:
        instance, offer = self.instance, self.offer
        if not (instance and offer):
            return False
        is_same_type = instance.instance_type in (None, offer.instance_type)
        return not (is_same_type and instance.market in (None, offer.market))

    @property
    def disks(self) -> list[Disk]:
        return [*filter(None, [self.disk]), *self.old_disks]

    @property
    def current_offer(self) -> Offer | None:
        return self.attempt.spec.offer if self.attempt else self.offer

    @property
    def place_to_watch(self) -> Place | None:
        if self.attempt:
            return self.attempt.place
        return self.place if self.instance else None

    def tags(self, token: str, generation: int) -> Tags:
        return Tags(
            owner=self.owner,
            machine_id=self.id,
            machine_name=self.name,
            generation=generation,
            token=token,
        )


def price_ceiling(requirements: Requirements, accepted_price: float) -> float:
    """The most that any attempt may cost an hour."""
    cap = requirements.max_price
    return accepted_price * 1.25 if cap is None else cap


EventKind = Literal[
    "asked",
    "attempt",
    "refused",
    "launched",
    "started",
    "ready",
    "waiting",
    "failed",
    "stopping",
    "stopped",
    "preempted",
    "disk",
    "guard",
    "image",
    "sync",
    "job",
    "finished",  # a job, with what became of its output and its machines
    "policy",
    "warning",  # from the guard, which has told the webhook itself
    "alert",
    "budget",
    "quota",
    "hint",
    "removed",
    "daemon",
]


class Event(Struct, frozen=True):
    """An event, before it is given its time and machine."""

    kind: EventKind
    message: str
