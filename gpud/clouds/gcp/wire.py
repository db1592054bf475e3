"""The parts of Google's replies that gpud reads. Google leaves out a field that is empty."""

from datetime import datetime
from typing import Generic, TypeVar

from msgspec import Struct, field

from pricing.gcp_shapes import AcceleratorType, MachineType

Item = TypeVar("Item")


def last_part(link: str) -> str:
    return link.rpartition("/")[2]


def path_of(link: str) -> str:
    """A resource's URL from `projects/` on, whichever host the reply named."""
    return link[link.find("projects/") :]


def region_of(zone: str) -> str:
    return last_part(zone).rpartition("-")[0]


class Reply(Struct, rename="camel", kw_only=True):
    pass


class Localized(Reply):
    message: str = ""


class ProblemDetail(Reply):
    localized_message: Localized | None = None


class Problem(Reply):
    code: str = ""  # in an operation
    reason: str = ""  # in an HTTP error
    message: str = ""
    error_details: tuple[ProblemDetail, ...] = ()


class Error(Reply):
    message: str = ""
    status: str = ""
    errors: tuple[Problem, ...] = ()
    details: tuple[Problem, ...] = ()


class Refusal(Reply):
    error: Error


class Operation(Reply):
    name: str
    status: str
    self_link: str = ""
    operation_type: str = ""
    insert_time: datetime | None = None
    http_error_status_code: int = 400
    error: Error | None = None


class Entry(Reply):
    key: str
    value: str = ""


class Metadata(Reply):
    items: tuple[Entry, ...] = ()
    fingerprint: str = ""

    def get(self, key: str) -> str:
        return next((each.value for each in self.items if each.key == key), "")

    def is_on(self, key: str) -> bool:
        return self.get(key).lower() in ("true", "y", "yes", "1")


class Attributes(Reply):
    query_value: Metadata = field(default_factory=Metadata)


class Console(Reply):
    contents: str = ""


class Labelled(Reply, kw_only=True):
    labels: dict[str, str] = field(default_factory=dict)
    label_fingerprint: str = ""


class NetworkTags(Reply):
    items: tuple[str, ...] = ()


class AttachedDisk(Reply):
    type: str = "PERSISTENT"
    boot: bool = False
    auto_delete: bool = False
    source: str = ""
    device_name: str = ""
    disk_size_gb: int | None = None
    guest_os_features: tuple[dict[str, str], ...] = ()


class AccessConfig(Reply):
    nat_ip: str | None = field(default=None, name="natIP")


class Interface(Reply):
    network: str = ""
    network_ip: str | None = field(default=None, name="networkIP")
    access_configs: tuple[AccessConfig, ...] = ()


class Scheduling(Reply):
    provisioning_model: str = "STANDARD"
    preemptible: bool = False
    instance_termination_action: str = ""


class GuestAccelerator(Reply):
    accelerator_type: str
    accelerator_count: int


class Vm(Labelled):
    id: int
    name: str
    zone: str
    status: str
    machine_type: str
    metadata: Metadata = field(default_factory=Metadata)
    tags: NetworkTags = field(default_factory=NetworkTags)
    scheduling: Scheduling = field(default_factory=Scheduling)
    disks: tuple[AttachedDisk, ...] = ()
    network_interfaces: tuple[Interface, ...] = ()
    guest_accelerators: tuple[GuestAccelerator, ...] = ()
    deletion_protection: bool = False
    last_start_timestamp: datetime | None = None
    last_stop_timestamp: datetime | None = None
    last_suspended_timestamp: datetime | None = None


class Stored(Labelled):
    """A disk, a snapshot or an image."""

    name: str
    status: str
    self_link: str
    family: str = ""
    size_gb: int | None = None  # of a disk
    disk_size_gb: int | None = None  # of the other two
    architecture: str = ""
    guest_os_features: tuple[dict[str, str], ...] = ()


class Allowed(Reply):
    protocol: str = field(name="IPProtocol")
    ports: tuple[str, ...] = ()


class Firewall(Reply):
    name: str
    network: str
    description: str = ""
    direction: str = "INGRESS"
    disabled: bool = False
    allowed: tuple[Allowed, ...] = ()
    source_ranges: tuple[str, ...] = ()
    target_tags: tuple[str, ...] = ()
    target_service_accounts: tuple[str, ...] = ()


class Network(Reply):
    subnetworks: tuple[str, ...] = ()


class Subnet(Reply):
    network: str


class Route(Reply):
    network: str
    dest_range: str = ""
    next_hop_gateway: str = ""
    tags: tuple[str, ...] = ()


class Metric(Reply):
    metric: str
    limit: float = 0
    usage: float = 0


class Region(Reply):
    name: str
    status: str = "UP"
    quotas: tuple[Metric, ...] = ()


class Project(Reply):
    name: str
    quotas: tuple[Metric, ...] = ()
    common_instance_metadata: Metadata = field(default_factory=Metadata)


class Page(Reply):
    next_page_token: str = ""


class ItemPage(Page, Generic[Item]):
    items: tuple[Item, ...] = ()


class Scope(Reply):
    """One zone's part of a listing across zones."""

    instances: tuple[Vm, ...] = ()
    disks: tuple[Stored, ...] = ()
    machine_types: tuple[MachineType, ...] = ()
    accelerator_types: tuple[AcceleratorType, ...] = ()
    warning: Problem | None = None


class Aggregated(Page):
    items: dict[str, Scope] = field(default_factory=dict)
    unreachables: tuple[str, ...] = ()
