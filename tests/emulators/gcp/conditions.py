"""What a test can set about the emulated project as a whole."""

from dataclasses import dataclass, field


@dataclass
class Delays:
    """In seconds. A change also applies to what is under way, so `math.inf` holds and 0 frees."""

    call: float = 0  # added to every call
    transition: float = 0.02  # an operation on an instance stays running
    snapshot: float = 0.02  # and one that makes a snapshot or an image
    other: float = 0
    notice: float = 0  # what a preemption notice of 120 s takes here
    # Google's agent replaces cloud-init's host keys at a first boot. The console shows the old
    # ones for this long from its first reading.
    old_host_keys: float = 0


@dataclass
class Conditions:
    delays: Delays = field(default_factory=Delays)
    page_size: int = 500
    full: set = field(default_factory=set)  # zones and regions with no capacity
    unreachable: set = field(default_factory=set)  # zones that no call can reach
    # Limits by region ("" for the project) and metric, over those in quotas.py. None unlists one.
    quotas: dict = field(default_factory=dict)
    denied: set = field(default_factory=set)  # permissions that the login lacks
    project_metadata: dict = field(default_factory=dict)
    constraints: set = field(default_factory=set)  # enforced, such as "compute.requireOsLogin"
    # Projects other than this one that have gpud's APIs on, and let the login count calls there.
    quota_projects: set = field(default_factory=set)
    quota_ineligibility: str = ""  # why every increase would be denied
    failing: set = field(default_factory=set)  # of "snapshots" and "images": making one fails
    next_addresses: list = field(default_factory=list)  # for the next boots, before random ones

    # Each of these is one of gpud's assumptions, which a test can turn the other way.
    knows_api_versions: bool = True
    takes_notice_duration: bool = True
    gives_notice_duration: bool = True  # or it takes the field and shuts the VM down at once
    has_attributes_while_stopped: bool = True
    has_console: bool = True  # whether the serial output holds what the guest prints
    mounts_local_ssd: bool = True
    refuses_os_login_off: bool = True  # where OS Login is enforced
    relabels_stopped_vms: bool = True
    stop_spares_vms_set_to_delete: bool = True  # those whose termination action is DELETE
    accelerator_series_need_no_cpus: bool = True  # of the quota for all regions
    further_permissions: dict = field(default_factory=dict)  # that an operation takes, by its name
    default_image_gb: int = 10
