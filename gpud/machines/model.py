"""The lasting record of a machine: what is wanted, what was tried, and what the cloud last said.

Only `gpud.machines` changes a record. It is stored as JSON, so a new field needs a default, and
any other change a step in `store/upgrades.py`.
"""

from typing import Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from gpud.api import MachineState
from gpud.clouds.interface import Image, Instance, LaunchSpec, StopRecord
from gpud.clouds.tags import Tags
from gpud.policy.model import Policy
from gpud.policy.stop_reasons import StopReason, StopReasonKind
from gpud.providers import Provider, providers
from gpud.remote.inventory_messages import Files
from gpud.settings.policies import Value
from gpud.settings.recipe import Recipe
from pricing.costs import Data
from pricing.offers import Fees, Offer, Requirements


class Place(Struct, frozen=True):
    cloud: str
    account: str
    region: str

    @property
    def accounts(self) -> dict[str, str]:
        """The accounts for a start that must stay in this cloud."""
        return {self.cloud: self.account}


class Terms(Struct, frozen=True):
    """The requirements and the hourly price that a person last agreed to."""

    requirements: Requirements
    accepted_price: float


class StartRequest(Struct, kw_only=True, tag="start"):
    """The goal of a ready machine. It is dropped once it is met, so it starts one boot at most."""

    asked_at: float
    expires_at: float  # Nothing is launched or started after this time.
    waits: bool  # Whether to try the offers again while there is no room.
    accounts: dict[str, str]  # The account in each cloud that the asker was logged in to.
    round_at: float  # When the current pass over the offers began, or the next one begins.
    refusals: list[str] = []  # The clouds' latest refusals, for the message if all offers fail.
    started: bool = False  # Whether gpud has made a call that may have booted the instance.
    replaces: str | None = None  # The launch token of an instance that must be deleted first.
    is_stranded: bool = False  # The machine's own instance found no room in this pass.
    copying_to: str | None = None
    has_recopied: bool = False
    only: tuple[str, ...] = ()  # If any are given, a new instance takes an offer with such a label.
    accepted: bool = False  # The instance is up or on its way, and only has to become ready.

    @property
    def move(self) -> Terms | None:
        return self.terms if isinstance(self, MoveRequest) else None

    @property
    def moves_disk(self) -> bool:
        return bool(self.move or self.replaces)


class MoveRequest(StartRequest, kw_only=True, tag="move"):
    """The goal of a ready machine on other terms, which become its own once it has launched."""

    terms: Terms


class ParkRequest(Struct, tag="park"):
    """The goal of keeping only a snapshot of the machine's disk."""


class RemoveRequest(Struct, tag="remove"):
    """The goal of leaving nothing of the machine in the cloud."""

    awaited_images: list[str] = []  # The ids of images that must be complete before its disk goes.


Goal = StartRequest | MoveRequest | ParkRequest | RemoveRequest


class StopRequest(Struct, kw_only=True):
    """A stop is not a goal, because a start or a move may be waiting for it to finish."""

    asked_at: float
    reason: StopReason
    idle: bool = False  # The guard asked for this stop, so each call needs its fresh go-ahead.
    force: bool = False  # Whether to stop even if the scratch files cannot be saved.
    boot: str | None = None  # The boot that the stop is meant to end.
    is_being_sent: bool = False
    accepted_at: float | None = None
    is_left_to_guard: bool = False  # The cloud login failed, so the guard powers the VM off.


class Failure(Struct, frozen=True):
    """Why a request for the machine was given up."""

    kind: Literal["no_capacity", "not_ready", "called_off", "disk", "no_disk", "other"]
    cause: str
    advice: str = ""  # What happens next, or what a person can do. Jobs and builds leave it out.

    def __str__(self) -> str:
        return f"{self.cause} {self.advice}".strip()


LAUNCH_CALLED_OFF = Failure("called_off", "The launch was called off.")


class Attempt(Struct, kw_only=True):
    """A launch that was stored before the cloud was called, and whose outcome is not yet known."""

    place: Place
    spec: LaunchSpec
    facts: Image  # What is known about the image that the launch boots.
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
    """On a cloud whose images are global, every region's copy is the same image."""
    return len({copy.image.id if copy.image else copy.token for copy in copies.values()})


class Disk(Struct, kw_only=True):
    token: str  # The token of the launch that created the disk.
    place: Place
    facts: Image  # These decide which offers the disk can boot on.
    id: str | None = None
    size_gb: int | None = None
    # By region. Only a disk whose instance is gone for good is copied, so these never go stale.
    copies: dict[str, Copy] = {}
    is_parked: bool = False  # The disk itself is deleted, and only its copies are left.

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
    short_gb: float  # How much room the guard said was missing.
    from_gb: int  # The disk's size before the first growth of this run.
    to_gb: int
    count: int
    failure: str | None = None


class Unread(Struct, frozen=True):
    """A recovered machine's policy as its tags gave it, until the guard's copy has been read."""

    revision: int  # This is 0 if the tags gave no policy.
    name: str | None
    own: dict[str, Value]


class Adoption(Struct, kw_only=True):
    """Present on an adopted machine. gpud did not create its VM, and never deletes it."""

    instance: Instance  # The VM as first seen, so that its disk can be untagged after it has gone.
    is_guarded: bool = False  # Whether the guard's service has been installed on the VM.
    stop_command: str | None = None  # Only an ssh:// box has this command and the next.
    proxy_command: str | None = None


class Disposal(Struct, kw_only=True):
    """The machine's job or pool has finished, so the machine goes once it holds no unique file."""

    asked_at: float
    wait_s: float = 0
    parks: bool = False  # Its files are too large to bring home, so it is parked instead.
    listed_at: float | None = None  # When the machine listed no new files, by its own clock.
    generation: int = 0  # The generation of the instance that made that listing.
    has_stopped: bool = False
    has_lost_instance: bool = False  # An instance that cannot stop is deleted by its stop.
    stopped_at: float | None = None  # The time that the cloud first gave for that stop.


class MadeFor(Struct, frozen=True):
    """The job or the pool that starts and removes a machine."""

    kind: Literal["job", "pool"]
    name: str
    key: str = ""  # A job's number is used again after the database is lost, and its key is not.

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Spec(Struct, kw_only=True):
    """What a person has asked of the machine, with `up` and `set`."""

    requirements: Requirements
    free_disk_gb: int
    policy: Policy
    policy_name: str | None = None
    own_policy: dict[str, Value] = {}  # The keys that `gpud set` put on top of the named policy.
    scheduled_until: float = 0  # The policy's start times up to here have been dealt with.
    sync_login: dict[str, str] | None = None  # The redacted login for its pushes and pulls.
    image: str | None = None  # What the first disk is made from, if not the default image.
    cuda: str | None = None
    recipe: Recipe | None = None  # This is cleared once the recipe has run.
    wants_driver: bool = True
    data: Data | None = None
    rank_by: Literal["cost", "perf"] = "cost"
    accepted_price: float = 0  # The hourly price that a person last agreed to.


class Purpose(Struct, kw_only=True):
    """Why gpud made the machine, if no person did."""

    builds: str | None = None  # The id of the image that the machine exists to build.
    made_for: MadeFor | None = None
    group: str | None = None  # The nodes of one job share this, and may reach each other.
    kept_by: str | None = None  # The job or the pool that left the machine behind.


class Launch(Struct, kw_only=True):
    """What gpud knows about the latest instance, beyond what the cloud lists."""

    generation: int = 0
    sent_at: float = 0
    accepted_at: float = 0  # When gpud learnt that the launch had taken place.
    choice: str | None = None  # Why its offer was chosen.
    on_demand_price: float | None = None  # The same type's price, to count what spot saves.
    fees: Fees | None = None
    image: Image | None = None
    needs_driver: bool = False
    host_keys: tuple[str, ...] = ()
    public_key: str = ""  # The login key that the instance is known to accept.
    start_called_at: float | None = None  # This is cleared once a listing shows the start.
    missing_since: float | None = None
    is_being_deleted: bool = False


class Status(Struct, kw_only=True):
    """What has happened to the machine."""

    since: float = 0  # When its phase last changed.
    was_ready: bool = False
    used: bool = False  # Whether the disk may hold anyone's work.
    failure: Failure | None = None
    hint: str | None = None
    has_preemption_notice: bool = False
    restarts: int = 0  # How often preemptions have restarted it since a person last asked for it.
    stop_record: StopRecord | None = None  # This is kept until the cloud confirms that stop.
    stop_reason: StopReason | None = None
    stopped_at: float | None = None  # This is known only if the cloud or the guard gave a time.
    has_missed_pull: bool = False  # A stop or a new `pull` may have left results behind.
    scratch_refused_at: float = 0  # When a stop was last called off for the scratch files.
    was_connection_refused: bool = False  # A background `ssh` was refused since the last boot.
    growth: DiskGrowth | None = None
    saved_at: float = 0  # When the policy last saved an image of the disk.
    kept_files: Files | None = None  # The files that existed only on it at its last listing.


class Cleanup(Struct, kw_only=True):
    """The leftovers of earlier launches and copies that are still to be deleted. See `gc.py`."""

    discarded: list[str] = []  # Every resource with one of these tokens can be deleted.
    retired: list[str] = []  # An instance with one of these tokens can go, but not its disk.
    places: list[Place] = []  # The regions where such leftovers may remain.
    billed_places: list[Place] = []  # The regions where a leftover disk or image may be billed.
    lost_launches: list[Place] = []  # A launch in these regions was never seen, and may turn up.
    lost_launches_until: float = 0
    unlisted: dict[str, float] = {}  # When each copy was last asked for, until a listing has it.


_USUAL_PROVIDER = Provider(name="", cloud="")
ADOPTED_PREFIX = "a"  # An adopted machine's id begins with this, so its tags alone show that.


class Machine(Struct, kw_only=True):
    id: str
    name: str
    owner: str
    created_at: float
    spec: Spec
    purpose: Purpose = field(default_factory=Purpose)
    adoption: Adoption | None = None
    unread: Unread | None = None

    goal: Goal | None = None
    stop: StopRequest | None = None
    disposal: Disposal | None = None
    attempt: Attempt | None = None

    place: Place | None = None
    offer: Offer | None = None
    instance: Instance | None = None
    disk: Disk | None = None
    old_disks: list[Disk] = []  # Each is kept until the disk that replaced it has been checked.
    launch: Launch = field(default_factory=Launch)
    status: Status = field(default_factory=Status)
    cleanup: Cleanup = field(default_factory=Cleanup)

    def copy(self) -> "Machine":
        """Returns a deep copy, for use as a draft."""
        return msgspec.json.decode(msgspec.json.encode(self), type=Machine)

    @property
    def request(self) -> StartRequest | None:
        """The goal, if that is to start or to move."""
        return self.goal if isinstance(self.goal, StartRequest) else None

    @property
    def wants_park(self) -> bool:
        return isinstance(self.goal, ParkRequest)

    @property
    def removing(self) -> bool:
        return isinstance(self.goal, RemoveRequest)

    def drop_goal(self, *kinds: type[Goal]) -> None:
        """Leaves a goal of another kind alone, as a person may have set it during the step."""
        if isinstance(self.goal, kinds):
            self.goal = None

    @property
    def phase(self) -> MachineState:
        instance, request = self.instance, self.request
        if self.removing:
            return "removing"
        if request and request.round_at > request.asked_at and not request.accepted:
            return "waiting"
        if self.goal:
            return "launching" if request and not request.moves_disk else "moving"
        is_deleted = self.launch.is_being_deleted
        if self.stop or (instance and instance.state in ("stopping", "halted") and not is_deleted):
            return "stopping"
        if self.is_running:
            return "running"
        if self.may_be_billing and not is_deleted:
            return "launching"
        if self.disk or not self.provider.reports_state:
            return "parked" if self.disk and self.disk.is_parked else "stopped"
        return "waiting" if self.purpose.made_for else "failed"

    @property
    def is_running(self) -> bool:
        return self.instance is not None and self.instance.state == "running"

    @property
    def holds_a_disk(self) -> bool:
        return bool(self.instance or self.disk or self.attempt)

    @property
    def is_at_rest(self) -> bool:
        return not (self.goal or self.may_be_billing)

    @property
    def awaits_pull(self) -> bool:
        """Whether its disk may hold results that its policy should have pulled by now."""
        return bool(self.status.has_missed_pull and self.spec.policy.pull and self.disk)

    @property
    def terms(self) -> Terms:
        """The requirements and the price that the machine's next instance must meet."""
        move = self.request.move if self.request else None
        return move or Terms(self.spec.requirements, self.spec.accepted_price)

    def was_stopped_for(self, *kinds: StopReasonKind) -> bool:
        return self.status.stop_reason is not None and self.status.stop_reason.kind in kinds

    @property
    def was_preempted(self) -> bool:
        return self.was_stopped_for("preempted")

    @property
    def ceiling(self) -> float:
        return price_ceiling(self.terms.requirements, self.terms.accepted_price)

    @property
    def may_be_billing(self) -> bool:
        """Whether the machine's compute may be billed now, as far as gpud knows."""
        is_on = self.instance is not None and self.instance.state != "stopped"
        return is_on or self.attempt is not None or self.launch.start_called_at is not None

    @property
    def is_stopping_unbilled(self) -> bool:
        instance = self.instance
        return instance is not None and instance.state == "stopping" and not instance.is_billed

    @property
    def is_being_replaced(self) -> bool:
        """Whether the instance must be deleted, so that its disk can be copied."""
        if self.instance is None:
            return False
        replaces = self.request.replaces if self.request else None
        return self.wants_park or replaces == self.instance.tags.token

    @property
    def may_hold_scratch_files(self) -> bool:
        """Whether a stop that the guard has not prepared could erase files."""
        is_up = self.instance is not None and self.instance.state in ("starting", "running")
        has_scratch = self.offer is not None and self.offer.scratch_gb > 0
        return is_up and has_scratch and self.status.used and self.spec.policy.scratch == "save"

    @property
    def would_lose_disk(self) -> bool:
        """Whether a stop would delete the disk or an adopted VM, and so is forbidden."""
        instance = self.instance
        if instance is None or instance.can_stop:
            return False
        return self.adoption is not None or not instance.disk_outlives

    @property
    def policy_in_force(self) -> Policy:
        policy = self.spec.policy
        if not self.would_lose_disk:
            return policy
        never = policy.with_idle(None, policy)
        return replace(never, revision=policy.revision, longest_run_s=None, stop_at=(), budget=None)

    @property
    def is_in_pool(self) -> bool:
        return self.purpose.made_for is not None and self.purpose.made_for.kind == "pool"

    @property
    def provider(self) -> Provider:
        """The declaration of the machine's provider, or the usual traits if it has none yet."""
        return providers().get(self.place.cloud if self.place else "", _USUAL_PROVIDER)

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
    def known_tokens(self) -> set[str]:
        """The tokens of its disks and their copies, and those that it has discarded."""
        return {*self.cleanup.discarded, *(token for disk in self.disks for token in disk.tokens)}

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
    """Returns the highest hourly price that a launch may take."""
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
    "finished",  # A job has settled, and this says what became of its files and machines.
    "policy",
    "warning",  # The guard sent this one, and has told the webhook itself.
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
