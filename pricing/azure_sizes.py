"""Azure's VM sizes. Its own list of them names no GPU, and counts a slice as a whole one.

A size's name mostly tells those. The table serves older names, and prices without an account.
"""

import re

from msgspec import Struct
from msgspec.structs import replace

from pricing.gpus import identify, variants
from pricing.offers import Driver, InstanceType, Market, Offer

_GPU_SERIES = re.compile(r"Standard_(?P<series>N[CDGV]C?)\d+[a-z]*_(?P<words>\w+)_v\d+", re.I)
# For a GPU that is sold in slices, the vCPUs that go with each share of it.
_SHARES = {
    ("NV", "A10"): ((6, 1 / 6), (12, 1 / 3), (18, 1 / 2)),
    ("NC", "A10"): ((8, 1 / 4), (16, 1 / 2)),
    ("NC", "RTX-PRO-6000"): ((36, 1 / 4), (72, 1 / 2)),
    ("NG", "V620"): ((8, 1 / 4), (16, 1 / 2)),
    ("NV", "V710"): ((4, 1 / 6), (8, 1 / 3), (12, 1 / 2)),
}
_VARIANTS = {("NC", "H100"): "H100-NVL", ("NC", "A100"): "A100-80GB", ("ND", "A100"): "A100-80GB"}


class Size(Struct, frozen=True):
    name: str
    family: str  # of its on-demand quota; empty where only Azure's own list of sizes can tell
    cpus: int
    memory_gb: float
    scratch_gb: float
    gpu: str | None
    gpu_count: float
    driver: Driver
    retired: str | None  # when Azure withdrew it; its prices and listings can linger
    arch: str = "x86_64"

    def offer(self, region: str, zone: str, market: Market, price: float, now: float) -> Offer:
        whole_gb = variants(self.gpu)[0].memory_gb if self.gpu else 0
        specs = InstanceType(
            name=self.name,
            gpu=self.gpu,
            gpu_count=self.gpu_count,
            vram_gb=round(whole_gb * min(self.gpu_count, 1), 1),
            cpus=self.cpus,
            memory_gb=self.memory_gb,
            scratch_gb=self.scratch_gb,
            driver=self.driver,
            arch=self.arch,
            unfit=self._unfit(),
        )
        return specs.offer(("azure", region, zone), market, price, now, "Azure retail prices")

    def _unfit(self) -> str | None:
        if self.retired:
            return f"Azure retired it in {self.retired}"
        if self.gpu and variants(self.gpu)[0].vendor == "AMD":
            return "gpud cannot measure an AMD GPU, so it could not tell when the machine is idle"
        return None if self.arch == "x86_64" else "the default image is not built for its CPU"


def may_be_offered(name: str) -> bool:
    return name.lower() in _BY_LOWER_CASE or bool(_GPU_SERIES.fullmatch(name))


def listed_size(
    name: str, family: str, cpus: int, memory_gb: float, scratch_gb: float, gpus: int
) -> Size | None:
    """A size as Azure's list describes it. None if its GPU cannot be told."""
    if known := _BY_LOWER_CASE.get(name.lower()):
        return replace(known, family=family, cpus=cpus, memory_gb=memory_gb, scratch_gb=scratch_gb)
    if found := _gpus_by_name(name, cpus, gpus):
        return Size(name, family, cpus, memory_gb, scratch_gb, *found, retired=None)
    return None


def _gpus_by_name(name: str, cpus: int, gpus: int) -> tuple[str, float, Driver] | None:
    parts = _GPU_SERIES.fullmatch(name)
    if parts is None or (series := parts["series"].upper()) == "NCC":  # Those are confidential.
        return None
    words = parts["words"].upper().split("_")
    gpu = next(filter(None, (identify(word.removesuffix("BSE")) for word in words)), None)
    if gpu is None:
        return None
    shares = _SHARES.get((series, gpu.family), ())
    count = next((share for most_cpus, share in shares if cpus <= most_cpus), gpus)
    variant = _VARIANTS.get((series, gpu.family), gpu.name)
    if variant == "A100-80GB" and re.match(r"standard_nd\d+asr?_", name.lower()):
        variant = "A100-40GB"  # Only the ND sizes with an "m" have the larger one.
    driver: Driver = "grid" if shares and gpu.vendor == "NVIDIA" else "standard"
    return (variant, count, driver) if count else None


def _series(
    pattern: str,
    family: str,
    gpu: str | None,
    *rows: tuple[int, float, float, float],
    driver: Driver = "standard",
    retired: str | None = None,
) -> list[Size]:
    return [
        Size(f"Standard_{pattern.format(cpus)}", family, cpus, gb, disk, gpu, gpus, driver, retired)
        for cpus, gb, disk, gpus in rows
    ]


# Each row: vCPUs, GB of memory, GB of temporary disk, GPUs.
_ALL = [
    *_series("D{}s_v4", "standardDSv4Family", None, (2, 8, 0, 0), (8, 32, 0, 0), driver="none"),
    *_series(
        "NC{}as_T4_v3",
        "Standard NCASv3_T4 Family",
        "T4",
        *[(4, 28, 176, 1), (8, 56, 352, 1), (16, 110, 352, 1), (64, 440, 2816, 4)],
    ),
    *_series(
        "NV{}ads_A10_v5",
        "StandardNVADSA10v5Family",
        "A10",
        *[(6, 55, 180, 1 / 6), (12, 110, 360, 1 / 3), (18, 220, 720, 1 / 2)],
        *[(36, 440, 1440, 1), (72, 880, 2880, 2)],
        driver="grid",
    ),
    *_series(
        "NV{}adms_A10_v5", "StandardNVADSA10v5Family", "A10", (36, 880, 2880, 1), driver="grid"
    ),
    *_series(
        "NC{}ads_A100_v4",
        "StandardNCADSA100v4Family",
        "A100-80GB",
        *[(24, 220, 64, 1), (48, 440, 128, 2), (96, 880, 256, 4)],
    ),
    *_series("NC{}ads_H100_v5", "StandardNCadsH100v5Family", "H100-NVL", (40, 320, 128, 1)),
    *_series("NC{}adis_H100_v5", "StandardNCadsH100v5Family", "H100-NVL", (80, 640, 256, 2)),
    *_series(
        "NC{}ds_xl_RTXPRO6000BSE_v6",
        "",
        "RTX-PRO-6000",
        *[(36, 132, 256, 1 / 4), (72, 264, 512, 1 / 2), (144, 516, 1024, 1), (288, 1032, 2048, 2)],
        driver="grid",
    ),
    *_series(
        "NC{}lds_xl_RTXPRO6000BSE_v6",
        "",
        "RTX-PRO-6000",
        *[(24, 72, 256, 1 / 4), (36, 72, 256, 1 / 4), (72, 132, 512, 1 / 2)],
        *[(144, 264, 1024, 1), (288, 516, 2048, 2)],
        driver="grid",
    ),
    *_series("ND{}rs_v2", "standardNDSv2Family", "V100-32GB", (40, 672, 2900, 8)),
    *_series("ND{}asr_v4", "Standard NDASv4_A100 Family", "A100-40GB", (96, 900, 2900, 8)),
    *_series("ND{}amsr_A100_v4", "standard NDAMSv4_A100Family", "A100-80GB", (96, 1900, 2900, 8)),
    *_series("ND{}isr_H100_v5", "standardNDSH100v5Family", "H100-80GB", (96, 1900, 1000, 8)),
    *_series("ND{}isr_H200_v5", "standardNDISRH200V5Family", "H200", (96, 1850, 1000, 8)),
    *_series("ND{}isr_MI300X_v5", "standardNDISv5MI300XFamily", "MI300X", (96, 1850, 1000, 8)),
    *_series(
        "NC{}s_v3",
        "standardNCSv3Family",
        "V100-16GB",
        *[(6, 112, 736, 1), (12, 224, 1474, 2), (24, 448, 2948, 4)],
        retired="September 2025",
    ),
]
SIZES = {size.name: size for size in _ALL}
_BY_LOWER_CASE = {name.lower(): size for name, size in SIZES.items()}
