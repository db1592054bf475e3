"""What a test can set about the emulated project as a whole."""

from dataclasses import dataclass, field


@dataclass
class Delays:
    """In seconds. A change also applies to what is under way, so `math.inf` holds and 0 frees."""

    call: float = 0  # added to every call
    transition: float = 0.02  # an operation on an instance stays running
    snapshot: float = 0.02  # and one that makes a snapshot or an image
    other: float = 0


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
    failing: set = field(default_factory=set)  # of "snapshots" and "images": making one fails
    next_addresses: list = field(default_factory=list)  # for the next boots, before random ones

    # Each of these is one of gpud's assumptions, which a test can turn the other way.
    knows_api_versions: bool = True
