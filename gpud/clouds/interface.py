"""What gpud needs from a cloud.

Methods block, and are called from several threads at once. Each is safe to repeat, returns as
soon as the cloud has accepted the request, and fails only with a `CloudError`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Literal, Never, Protocol, TypeVar, cast

from msgspec import Struct

from gpud.clouds.errors import Unsupported
from gpud.clouds.tags import Tags
from gpud.policy.model import Policy
from gpud.policy.stop_reasons import StopReason
from pricing.offers import Driver, Fees, Market, Offer
from pricing.quotas import Need, Quota

Absent = TypeVar("Absent")  # the type of a missing part: None, or Never where using one raises
_NONE: Any = None

# What a user is told is unsupported, where the name of the missing part would not say it.
_FEATURES = {"disks": "growing a disk", "peers": "jobs on several nodes", "keys": "adding SSH keys"}

# "halted" is powered off but still billed, as an Azure VM is until it is deallocated.
InstanceState = Literal["starting", "running", "stopping", "halted", "stopped", "gone"]
Topic = Literal["login", "permissions", "quota", "network", "image", "self-stop", "prices"]
StopCause = Literal["guest", "api", "preempted", "no_capacity", "other"]
# The kinds are in the order in which they can be deleted. All of one machine's instances in a
# region share its network, firewall and identity.
ResourceKind = Literal[
    "request",
    "instance",
    "image",
    "snapshot",
    "disk",
    "interface",
    "address",
    "network",
    "firewall",
    "identity",
]


class Traits(Struct, frozen=True, kw_only=True):
    fees: Fees
    poll_s: float  # how often to ask about an instance that is changing state
    listing_lag_s: float  # how long a listing may go on hiding the effect of a call
    scratch_path: str = ""  # where an offer's scratch disk is mounted
    read_sent_keys: str = ""  # a command that makes a VM print the keys from `authorize_key`


class Instance(Struct, frozen=True, kw_only=True):
    id: str
    tags: Tags
    region: str
    zone: str
    state: InstanceState
    cause: StopCause | None = None  # why it is stopping, stopped or gone, if the cloud says
    stopped_at: float | None = None  # when its compute billing ended, if the cloud says
    address: str | None = None
    port: int = 22
    user: str = "ubuntu"
    disk_id: str | None = None
    disk_gb: int | None = None
    can_stop: bool = True  # False if a power-off would end it, as with one-time AWS spot
    can_start: bool = True  # False if only the cloud can restart it, as with interrupted AWS spot
    disk_outlives: bool = True  # whether the disk stays when the instance is deleted
    instance_type: str | None = None  # as it is now, which a person may have changed
    market: Market | None = None
    private_address: str | None = None  # while it runs
    memo: str = ""
    boot_failure: str | None = None  # why the cloud gave up its boot, if any zone would do the same
    is_billed_stopping: bool = True

    @property
    def is_billed(self) -> bool:
        """Says whether the instance's compute may be charged for in this state."""
        if self.state == "stopping":
            return self.is_billed_stopping
        return self.state not in ("stopped", "gone")

    @property
    def short_id(self) -> str:
        """Shortens the id for messages, as some clouds' ids are long paths."""
        return self.id.rpartition("/")[2]


class Image(Struct, frozen=True, kw_only=True):
    """A bootable copy of a disk, usable in every zone of its region. Unknown facts are None."""

    id: str  # The id may change until the image is ready.
    ready: bool
    size_gb: int | None = None
    arch: str | None = None
    generation: str | None = None  # as in `Offer.generations`
    user: str | None = None  # the login that the launch's key opens, if not `Instance.user`
    driver: Driver | None = None
    driver_version: str | None = None


class StopRecord(Struct, frozen=True):
    """When and why the guard last stopped the instance, as it wrote on the console."""

    at: float
    reason: StopReason


class QuotaRequest(Struct, frozen=True, kw_only=True):
    id: str
    quota: Quota
    new_limit: float
    status: Literal["pending", "granted", "denied"]
    detail: str = ""  # the cloud's own words, or where to follow it up


class Finding(Struct, frozen=True, kw_only=True):
    """The result of one of `gpud doctor`'s checks."""

    topic: Topic
    is_fine: bool | None  # None if it could not be found out
    detail: str
    fix: str | None = None  # a command to run, or the setting to change


class Resource(Struct, frozen=True, kw_only=True):
    """Anything that gpud created. A "request" is a standing order that can create instances."""

    kind: ResourceKind
    id: str
    region: str
    tags: Tags
    size_gb: int | None = None  # of a disk or a snapshot, and of an image that bills by itself
    memo: str = ""


class UnmanagedVm(Struct, frozen=True, kw_only=True):
    """A VM in the account that is not this owner's."""

    id: str
    name: str  # Anyone in the account can set this, so it is untrusted text.
    region: str
    zone: str
    instance_type: str
    market: Market
    state: InstanceState
    has_gpu: bool
    owner: str | None = None  # set if the VM is another person's gpud machine


class LaunchSpec(Struct, frozen=True, kw_only=True):
    offer: Offer
    tags: Tags  # `tags.token` is also the idempotency token
    free_disk_gb: int  # on top of what the default image takes; ignored with `image_id`
    public_key: str
    policy: Policy
    asked_at: float  # the same on every repeat, for parameters that derive from the time
    image_id: str | None = None  # None boots the cloud's default GPU image
    disk_gb: int | None = None  # with `image_id`, a size larger than the image's own
    memo: str = ""  # the recovery data to put in the tags of the instance and its disk
    group: str | None = None  # Instances in one group can be opened to each other by `allow_peers`.
    # If true, a policy that is already on the image's disk wins over `policy`.
    keeps_policy: bool = False

    def as_starting(self, instance_id: str) -> Instance:
        """Describes the new instance, for as long as the cloud cannot be asked about it."""
        return Instance(
            id=instance_id,
            tags=self.tags,
            region=self.offer.region,
            zone=self.offer.zone,
            state="starting",
            instance_type=self.offer.instance_type,
            market=self.offer.market,
            memo=self.memo,
        )


class PriceList(Protocol):
    def prices_version(self) -> str:
        """Changes when cached offers no longer apply. It is quick, and never uses the network."""

    def offers(self, region: str) -> list[Offer]:
        """Returns all that the region sells, at today's prices."""


class Pricing(PriceList, Protocol):
    def reprice(self, offer: Offer) -> list[Offer]:
        """Prices the offer's type and market now, in each zone of its region that sells it."""


class Quotas(Protocol):
    def read_quotas(self, region: str) -> list[Quota]:
        """Returns the region's quotas that any offer draws on, and those that span all regions."""

    def needs(self, offer: Offer, quotas: Sequence[Quota]) -> list[Need]:
        """Returns what one instance would take from `quotas`. It never uses the network."""

    def request_quota(self, quota: Quota, new_limit: float) -> QuotaRequest:
        """Asks for a new total. If the same request is already open, that one is returned."""

    def follow_quota_request(self, request: QuotaRequest) -> QuotaRequest: ...


class Images(Protocol):
    def save_disk(self, region: str, disk_id: str, arch: str, tags: Tags) -> Image:
        """Begins or continues making an image of a disk, as it is at the first call.

        An instance that uses the disk is neither rebooted nor changed. Calls with the same
        `tags.token` work on the same image, even once the disk has gone.
        """

    def copy_image(self, image: Image, source: str, region: str, tags: Tags) -> Image:
        """Begins or continues making an image of the region `source` usable in `region`.

        Calls with the same `tags.token` work on the same copy. Where images are global, nothing
        is created.
        """

    def find_image(self, region: str, reference: str) -> Image:
        """Looks up one of the cloud's own image or snapshot ids, or a vendor's image.

        "default" is the default GPU image and "ubuntu" a plain one, both for x86. It raises
        `NotFound` if the reference means nothing to this cloud in this region.
        """


class Disks(Protocol):
    def grow_disk(self, instance: Instance, size_gb: int) -> None:
        """Enlarges the instance's disk. It raises `Invalid` if the cloud needs it stopped first."""


class Peers(Protocol):
    def allow_peers(self, instance: Instance, addresses: Sequence[str]) -> None:
        """Opens every port of a group's instance to these private addresses, and to no others.

        Removing a group's machines, in any order, leaves none of these firewall rules behind.
        """


class Keys(Protocol):
    def authorize_key(self, instance: Instance, public_key: str) -> None:
        """Makes an SSH key open a running instance's login, for the next minute at least.

        It returns once the key should work, and neither reboots nor removes another key.
        """


class Recovery(Protocol):
    """Keeps data in the cloud's tags, from which a lost database can be rebuilt."""

    def write_memo(self, resource: Resource, memo: str) -> None:
        """Replaces the recovery data in the tags of an instance, disk, image or snapshot."""

    def owners(self, region: str) -> list[str]:
        """Returns the owner tags on all of gpud's instances, disks and images in the region."""


class Adoption(Protocol):
    def unmanaged_vms(self, region: str, owner: str) -> list[UnmanagedVm]:
        """Lists the account's VMs that are not this owner's, without those that are gone."""

    def adopt(self, unmanaged: UnmanagedVm, tags: Tags) -> Instance:
        """Tags a VM, its boot disk and any spot request behind it, so that listings show them.

        Nothing else changes. `can_stop` and `disk_outlives` are as that VM is really set up.
        """

    def release(self, instance: Instance) -> None:
        """Takes off every tag that `adopt` and `write_memo` put on."""


class Checks(Protocol):
    def run_checks(self, region: str, owner: str) -> list[Finding]:
        """Runs the checks of `gpud doctor`, which create nothing and spend nothing."""


class Parts(Generic[Absent]):
    """The optional parts of a `Cloud`. A provider sets those that it has."""

    pricing: Pricing | Absent = _NONE
    quotas: Quotas | Absent = _NONE
    images: Images | Absent = _NONE
    disks: Disks | Absent = _NONE
    peers: Peers | Absent = _NONE
    keys: Keys | Absent = _NONE
    recovery: Recovery | Absent = _NONE
    adoption: Adoption | Absent = _NONE
    checks: Checks | Absent = _NONE


class _RequiredParts:
    def __init__(self, cloud: "Cloud") -> None:
        self._cloud = cloud

    def __getattr__(self, name: str) -> object:
        if (part := getattr(self._cloud, name)) is None:
            feature = _FEATURES.get(name, name)
            raise Unsupported(f"The {self._cloud.name} provider does not support {feature}.")
        return part


class Cloud(Parts[None], ABC):
    """One cloud, as seen through one login: ten required methods, and its optional parts."""

    name: str
    traits: Traits

    @property
    def required(self) -> Parts[Never]:
        """`cloud.required.images` is `cloud.images`, but raises `Unsupported` in place of None."""
        return cast(Parts[Never], _RequiredParts(self))

    @abstractmethod
    def account(self) -> str:
        """Names the account that the login opens. It is remembered after the first success."""

    @abstractmethod
    def regions(self) -> list[str]:
        """Lists the regions that the account can use. The caller applies the settings' lists."""

    @abstractmethod
    def launch(self, spec: LaunchSpec) -> Instance:
        """Creates an instance that arms the fail-safe at every boot.

        A repeat with the same token returns the same instance.
        """

    @abstractmethod
    def instances(self, region: str, owner: str) -> list[Instance]:
        """Lists the owner's instances. One that is gone may be left out."""

    @abstractmethod
    def start(self, instance: Instance) -> None: ...

    @abstractmethod
    def stop(self, instance: Instance) -> None:
        """Ends compute billing and keeps the disk."""

    @abstractmethod
    def host_keys(self, instance: Instance) -> list[str]:
        """Reads its SSH host keys, as `type base64`, through the cloud's API. Empty if none yet."""

    @abstractmethod
    def stop_record(self, instance: Instance) -> StopRecord | None:
        """Reads why the guard stopped the instance, with no login. None if it wrote nothing."""

    @abstractmethod
    def resources(self, region: str, owner: str) -> list[Resource]:
        """Lists all that exists with the owner's tags, including what is still being deleted."""

    @abstractmethod
    def delete(self, resource: Resource) -> None:
        """Deletes just this; an instance's disk stays. Deleting what is gone is no error."""
