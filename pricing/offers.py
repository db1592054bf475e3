"""What a cloud sells, and what a user asks for."""

from typing import Literal, NamedTuple

from msgspec import Struct

Market = Literal["spot", "on-demand"]
MarketChoice = Literal["spot", "on-demand", "any"]
# "proprietary" is the standard driver with the closed kernel module, where the usual one is open.
Driver = Literal["standard", "proprietary", "grid", "none"]
Place = tuple[str, str, str]  # a cloud, a region and a zone

HOURS_PER_MONTH = 730


class Offer(Struct, frozen=True, gc=False):
    """An instance type in a zone and market, with its price."""

    cloud: str
    region: str
    zone: str
    instance_type: str
    market: Market
    price_per_hour: float  # US dollars for the whole instance
    priced_at: float  # when the source last vouched for the price, in epoch seconds
    source: str  # where the price came from, in a few words
    gpu: str | None  # as the GPU table spells it; None for a CPU-only type
    gpu_count: float  # below 1 for a slice of a GPU
    vram_gb: float  # marketed memory of one GPU, or of the slice
    cpus: float
    memory_gb: float
    arch: str = "x86_64"
    scratch_gb: float = 0  # local disk that a stop erases
    unfit: str | None = None  # why this account cannot launch it with the default image
    driver: Driver = "standard"  # the kind of NVIDIA driver that it needs
    generations: tuple[str, ...] = ()  # the VM generations that it boots; empty for any
    # How often it is interrupted, from 0 (the cloud's best rating) to 1 (its worst). Each cloud
    # measures something else, so this says nothing across clouds.
    risk: float | None = None
    risk_note: str | None = None  # the cloud's own figure, such as "5-10% a month"

    @property
    def key(self) -> tuple[str, str, str, str, str]:
        """What identifies an offer while its price changes."""
        return self.cloud, self.region, self.zone, self.instance_type, self.market

    @property
    def label(self) -> str:
        return "/".join(self.key)


class InstanceType(NamedTuple):
    """What a type is in every zone. From `gpu` to `generations`, the fields are `Offer`'s."""

    name: str
    gpu: str | None
    gpu_count: float
    vram_gb: float
    cpus: float
    memory_gb: float
    arch: str = "x86_64"
    scratch_gb: float = 0
    unfit: str | None = None
    driver: Driver = "standard"
    generations: tuple[str, ...] = ()
    markets: tuple[str, ...] = ("spot", "on-demand")

    def offer(self, place: Place, market: Market, price: float, at: float, source: str) -> Offer:
        cloud, region, zone = place
        return Offer(cloud, region, zone, self.name, market, price, at, source, *self[1:-1])


class Requirements(Struct, frozen=True, kw_only=True):
    """Which offers will do. Sizes are minimums."""

    gpu: str | None = None  # a GPU or family from the table; None for any
    gpu_count: int = 1  # 0 asks for a machine with no GPU
    vram_gb: float | None = None
    cpus: float | None = None
    memory_gb: float | None = None
    clouds: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    market: MarketChoice = "spot"
    max_price: float | None = None  # a cap on `price_per_hour`
    arch: str | None = None  # set once a disk ties the machine to a CPU architecture


class Fees(Struct, frozen=True):
    """What a cloud charges beside the instance."""

    disk_gb_month: float
    ip_per_hour: float
    image_gb: int  # how much of a new disk the default image takes
    disk_tiers: tuple[tuple[int, float], ...] = ()  # GB and dollars a month, where sizes round up
    ip_is_billed_stopped: bool = False
    snapshot_gb_month: float = 0.05
    egress_gb: float = 0.09  # to the internet, or to another cloud
    between_regions_gb: float = 0.02

    def snapshot_per_hour(self, size_gb: float) -> float:
        return size_gb * self.snapshot_gb_month / HOURS_PER_MONTH

    def disk_per_hour(self, size_gb: float) -> float:
        tiers = (monthly for most_gb, monthly in self.disk_tiers if size_gb <= most_gb)
        return next(tiers, size_gb * self.disk_gb_month) / HOURS_PER_MONTH
