"""The machines that Compute Engine sells: accelerator types, N1 with GPUs attached, and E2."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping

from msgspec import Struct

LOCAL_SSD_GIB = 375  # in one partition


class Accelerator(Struct, frozen=True):
    gpu: str  # as the GPU table spells it
    skus: tuple[str, ...]  # each way in which the billing catalog spells it
    quota: str  # what stands for it in the names of quotas
    has_family_quota: bool = False  # which only Cloud Quotas reports


# The P100 has been withdrawn, though catalogs may still list it.
ACCELERATORS = {
    "nvidia-tesla-p4": Accelerator("P4", ("Nvidia Tesla P4 GPU",), "NVIDIA_P4"),
    "nvidia-tesla-v100": Accelerator("V100-16GB", ("Nvidia Tesla V100 GPU",), "NVIDIA_V100"),
    "nvidia-tesla-t4": Accelerator("T4", ("Nvidia Tesla T4 GPU",), "NVIDIA_T4"),
    "nvidia-l4": Accelerator("L4", ("Nvidia L4 GPU",), "NVIDIA_L4"),
    "nvidia-tesla-a100": Accelerator("A100-40GB", ("Nvidia Tesla A100 GPU",), "NVIDIA_A100"),
    "nvidia-a100-80gb": Accelerator(
        "A100-80GB", ("Nvidia Tesla A100 80GB GPU",), "NVIDIA_A100_80GB"
    ),
    "nvidia-h100-80gb": Accelerator("H100-80GB", ("Nvidia H100 80GB GPU",), "NVIDIA_H100", True),
    "nvidia-h100-mega-80gb": Accelerator(
        "H100-80GB",
        ("Nvidia H100 80GB Mega GPU", "Nvidia H100 Mega 80GB GPU", "Nvidia H100 80GB Plus GPU"),
        "NVIDIA_H100_MEGA",
        True,
    ),
    "nvidia-h200-141gb": Accelerator("H200", ("H200 141GB GPU",), "NVIDIA_H200", True),
    "nvidia-b200": Accelerator("B200", ("A4 Nvidia B200 (1 gpu slice)",), "NVIDIA_B200", True),
    "nvidia-rtx-pro-6000": Accelerator(
        "RTX-PRO-6000", ("RTX 6000 96GB",), "NVIDIA_RTX_PRO_6000", True
    ),
}


class Series(Struct, frozen=True):
    pattern: str  # of the names of its machine types
    sku: str | None  # how its core and RAM SKUs begin; None if the GPU's SKU covers the machine
    accelerator: str | None = None  # the one that is built in
    ssds_per_gpu: int = 0
    is_sold_on_demand: bool = True
    disk_type: str = "pd-balanced"
    needs_gvnic: bool = False


_H100, HYPERDISK = "nvidia-h100-80gb", "hyperdisk-balanced"
SERIES = (
    Series("e2-standard-[24]", "E2"),
    Series("n1-standard-(4|8|16|32|64)", "N1 Predefined"),
    Series("g2-standard-[0-9]+", "G2", "nvidia-l4"),
    Series("a2-(high|mega)gpu-[0-9]+g", "A2", "nvidia-tesla-a100"),
    Series("a2-ultragpu-[0-9]g", "A2", "nvidia-a100-80gb", 1),
    Series("a3-highgpu-[124]g", "A3", _H100, 2, False, needs_gvnic=True),
    Series("a3-highgpu-8g", "A3", _H100, 2, needs_gvnic=True),
    Series("a3-megagpu-8g", "A3Plus", "nvidia-h100-mega-80gb", 2, needs_gvnic=True),
    Series("a3-ultragpu-8g", "A3Ultra", "nvidia-h200-141gb", 4, False, HYPERDISK, True),
    Series("a4-highgpu-8g", None, "nvidia-b200", 4, False, HYPERDISK, True),
    # The smaller G4 types are slices of a GPU, which Compute Engine also lists as one GPU.
    Series("g4-standard-(48|96|192|384)", "G4", "nvidia-rtx-pro-6000", 0, True, HYPERDISK, True),
)
MACHINE_TYPES = "|".join(series.pattern for series in SERIES)

# The vCPU counts that are offered with each number of GPUs, within what N1 allows for it.
_ATTACHED: dict[str, Mapping[int, Container[int]]] = {
    "nvidia-tesla-t4": {1: (4, 8, 16, 32), 2: (8, 16, 32), 4: (16, 32, 64)},
    "nvidia-tesla-p4": {1: (4, 8, 16), 2: (8, 16, 32), 4: (16, 32, 64)},
    "nvidia-tesla-v100": {1: (4, 8), 2: (8, 16), 4: (16, 32), 8: (32, 64)},
}
_ATTACHED_PREFIX = "nvidia-tesla-"
_NAME = re.compile(r"(?P<type>[^+]+)(\+(?P<count>[0-9]+)x(?P<gpu>[a-z0-9]+))?")


class BuiltIn(Struct, rename="camel"):
    guest_accelerator_type: str
    guest_accelerator_count: int


class BundledSsds(Struct, rename="camel"):
    partition_count: int = 0


class Deprecation(Struct):
    state: str = "ACTIVE"


class MachineType(Struct, rename="camel"):
    name: str
    guest_cpus: int
    memory_mb: int
    accelerators: tuple[BuiltIn, ...] = ()
    bundled_local_ssds: BundledSsds | None = None
    deprecated: Deprecation | None = None


class AcceleratorType(Struct, rename="camel"):
    name: str
    maximum_cards_per_instance: int = 8
    deprecated: Deprecation | None = None


class Shape(Struct, frozen=True):
    name: str  # the machine type, or "n1-standard-8+2xt4"
    series: Series
    cpus: int
    memory_gib: float
    accelerator: str | None = None
    gpu_count: int = 0
    ssd_gib: int = 0


class Recipe(Struct, frozen=True):
    """What the name of a shape says about how to launch it."""

    machine_type: str
    series: Series
    accelerator: str | None
    attached_count: int  # 0 unless the GPUs must be asked for


def series_of(machine_type: str) -> Series | None:
    return next((each for each in SERIES if re.fullmatch(each.pattern, machine_type)), None)


def shape_name(machine_type: str, accelerator: str, attached_count: int) -> str:
    return f"{machine_type}+{attached_count}x{accelerator.removeprefix(_ATTACHED_PREFIX)}"


def recipe_for(name: str) -> Recipe | None:
    parts = _NAME.fullmatch(name)
    if not parts or not (series := series_of(parts["type"])):
        return None
    if not parts["gpu"]:
        return Recipe(parts["type"], series, series.accelerator, 0)
    accelerator = _ATTACHED_PREFIX + parts["gpu"]
    if accelerator not in _ATTACHED:
        return None
    return Recipe(parts["type"], series, accelerator, int(parts["count"]))


def shapes_in_zone(
    machine_types: Iterable[MachineType], accelerators: Iterable[AcceleratorType]
) -> Iterator[Shape]:
    most = {each.name: each.maximum_cards_per_instance for each in accelerators if _is_sold(each)}
    for each in filter(_is_sold, machine_types):
        series = series_of(each.name)
        if series is None:
            continue
        if each.name.startswith("n1-"):
            yield from _with_gpus_attached(each, series, most)
            continue
        count = sum(built_in.guest_accelerator_count for built_in in each.accelerators)
        if bool(count) != bool(series.accelerator):
            continue  # it would be priced without its GPUs
        bundled = each.bundled_local_ssds
        ssds = bundled.partition_count if bundled else series.ssds_per_gpu * count
        size = each.guest_cpus, each.memory_mb / 1024
        yield Shape(each.name, series, *size, series.accelerator, count, ssds * LOCAL_SSD_GIB)


def _with_gpus_attached(
    host: MachineType, series: Series, most: Mapping[str, int]
) -> Iterator[Shape]:
    for accelerator, sizes in _ATTACHED.items():
        for count, cpus in sizes.items():
            if host.guest_cpus in cpus and count <= most.get(accelerator, 0):
                name = shape_name(host.name, accelerator, count)
                size = host.guest_cpus, host.memory_mb / 1024
                yield Shape(name, series, *size, accelerator, count)


def _is_sold(listed: MachineType | AcceleratorType) -> bool:
    return listed.deprecated is None or listed.deprecated.state not in ("OBSOLETE", "DELETED")
