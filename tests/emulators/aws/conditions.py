"""What a test can set about the emulated AWS as a whole."""

from dataclasses import dataclass, field

# EC2 gives these as the message of a state reason, often under the code Server.InternalError.
KEY_DENIED = "Client.InternalError: Client error on launch"
KEY_UNUSABLE = "Client.InvalidKMSKey.InvalidState: The KMS key provided is in an incorrect state"
VOLUME_LIMIT = "Client.VolumeLimitExceeded: Volume limit exceeded"


@dataclass
class Delays:
    """In seconds. A change also applies to what is under way, so `math.inf` holds and 0 frees."""

    call: float = 0  # added to every call
    transition: float = 0.05  # an instance stays pending, stopping or shutting-down
    spot_request: float = 0.2  # from a spot instance's stop until it can be started
    relaunch: float = 0  # from a spot instance's end until its request launches another
    notice: float = 0  # from an interruption's notice until the instance stops; 120 on AWS
    snapshot: float = 0.05  # also a copy to another region
    listing: float = 0  # a new instance, with all that came with it, is missing from listings
    new_image: float = 0  # a registered image is missing from listings, and cannot be launched


@dataclass
class Conditions:
    delays: Delays = field(default_factory=Delays)
    page_size: int = 1000
    full: set = field(default_factory=set)  # zones and regions with no capacity
    # vCPUs by region and quota code, or by region and market for each of its quotas; else 1024.
    quotas: dict = field(default_factory=dict)
    instance_profiles: set = field(default_factory=set)  # their names
    allowed_actions: set | None = None  # as a policy names them; None for all
    has_spot_role: bool = True
    snapshots_fail: bool = False
    next_addresses: list = field(default_factory=list)  # for the next boots, before random ones
    is_on_free_plan: bool = False
    # By region: the message with which a launch or a start fails after its call has succeeded.
    boot_failures: dict = field(default_factory=dict)

    # These turn the assumptions that docs/aws.md lists as unconfirmed the other way.
    valid_until_refusal: str | None = None  # the code for a spot request that names its end
    default_request_life_s: float | None = None  # of one that names none; None for no end
    expiry_ends_stopped_instance: bool = True  # False leaves it stopped, and unable to start
    console_shows_host_keys: bool = True
    console_outlasts_stop: bool = True
    latest_console_refusal: str | None = None  # the code with which every type refuses `Latest`
    metadata_shows_sent_keys: bool = True
