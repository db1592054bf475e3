"""Reads a price list in the form of SkyPilot's public catalog: one CSV row to a type and zone."""

import re
import stat
import sys
from pathlib import Path
from typing import TextIO

from pricing.catalog_gcp import BUILT_IN_GPUS, whole_machines
from pricing.catalog_table import PRICE_COLUMNS, SHAPE_COLUMNS, CatalogTable
from pricing.errors import PricingError
from pricing.gpus import identify
from pricing.offers import InstanceType, Offer

LARGEST_FILE_BYTES = 20_000_000  # the whole AWS catalog is about 4 MB

_GPU_NAME = re.compile(r"[A-Za-z0-9][\w .+/()-]{0,62}", re.ASCII)
_ARCHES = {"x86_64": "x86_64", "i386": "x86_64", "arm64": "arm64"}  # i386 types run both widths

_NOT_A_GPU = re.compile(r"inferentia|trainium|gaudi|tpu|qualcomm|fpga|xilinx", re.IGNORECASE)
# Families that always have accelerators. GCP's catalog prices these hosts without theirs.
_HOST_WITHOUT_ITS_GPUS = re.compile(r"(a[234]x?|g[24])-|standard_n", re.IGNORECASE)
# For a list with no Arch column: Graviton on AWS, a "p" on Azure, Ampere and Axion on GCP.
_ARM_TYPE = re.compile(r"a1\.|[a-z]+\d+g[a-z]*\.|p6e-gb|standard_[a-z]+\d+p|(t2|c4|n4)a-", re.I)


def read_catalog(path: Path | str, cloud: str) -> list[Offer]:
    """The list's whole, priced instances as offers of `cloud`, as old as the file."""
    path = Path(path)
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise PricingError("it is not a file. Name the CSV file itself.")
        if status.st_size > LARGEST_FILE_BYTES:
            raise PricingError(
                f"it is over the limit of {LARGEST_FILE_BYTES // 10**6} MB. "
                "Keep only the rows that you need."
            )
        with path.open(encoding="utf-8-sig", newline="") as file:
            return read_offers(file, cloud, f"the price list {path.name}", status.st_mtime)
    except UnicodeDecodeError:
        raise PricingError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except OSError as error:
        raise PricingError(f"{path} cannot be read: {error.strerror}.") from None
    except PricingError as error:
        raise PricingError(f"{path}: {error}") from None


def read_offers(file: TextIO, cloud: str, source: str, priced_at: float) -> list[Offer]:
    offers: dict[tuple[object, ...], Offer] = {}
    shapes: dict[tuple[str, ...], InstanceType | None] = {}
    for row in CatalogTable(file).rows():
        described = tuple(map(row.text, SHAPE_COLUMNS))
        if described not in shapes:
            shapes[described] = _shape(row)
        if (shape := shapes[described]) is None:
            continue
        for column, market in PRICE_COLUMNS.items():
            if not (price := row.number(column)):
                continue
            region = sys.intern(row.name("Region").lower())
            zone = row.name("AvailabilityZone") if row.text("AvailabilityZone") else region
            place = cloud, region, sys.intern(zone.lower())
            offer = shape.offer(place, market, price, priced_at, source)
            key = offer.key if shape.name else (*offer.key, shape.gpu, shape.gpu_count)
            # The public lists repeat some rows. The higher price is kept, to understate no cost.
            if offers.setdefault(key, offer).price_per_hour < price:
                offers[key] = offer
    if not (whole := list(whole_machines(offers.values()))):
        raise PricingError("no row has a whole instance with a Price or SpotPrice above zero.")
    return whole


def _shape(row: CatalogTable) -> InstanceType | None:
    """Reads a row's instance type. None unless it runs Linux, or is a part of a GCP machine."""
    if not row.text("vCPUs") and not row.text("MemoryGiB"):
        return _gpus_alone(row)
    instance_type = row.name("InstanceType")
    if not instance_type.lower().startswith("standard_"):  # only Azure's have capitals
        instance_type = instance_type.lower()
    accelerator = row.text("AcceleratorName")
    arch = row.text("Arch").lower() or ("arm64" if _ARM_TYPE.match(instance_type) else "x86_64")
    if arch.endswith("_mac") or _NOT_A_GPU.match(accelerator):
        return None
    if arch not in _ARCHES:
        raise row.error("Arch", "Write x86_64 or arm64")
    gpu, gpu_count, vram_gb = None, 0.0, 0.0
    if accelerator:
        if not (gpu_count := row.required_number("AcceleratorCount")):
            return None  # a slice of a GPU, of a size that the list does not give
        gpu, whole_gb = _gpu(row, gpu_count)
        vram_gb = round(whole_gb * min(gpu_count, 1), 1)
    elif _HOST_WITHOUT_ITS_GPUS.match(instance_type) and instance_type not in BUILT_IN_GPUS:
        return None
    elif row.number("AcceleratorCount"):
        raise row.error("AcceleratorName", "Name the GPU, or empty AcceleratorCount")
    return InstanceType(
        sys.intern(instance_type),
        gpu,
        gpu_count,
        vram_gb,
        row.required_number("vCPUs"),
        row.required_number("MemoryGiB"),
        _ARCHES[arch],
        (row.number("LocalDiskSize") or 0) * (row.number("LocalDiskCount") or 1),
    )


def _gpus_alone(row: CatalogTable) -> InstanceType | None:
    gpu = identify(row.text("AcceleratorName"))
    if gpu is None or not (count := row.number("AcceleratorCount")):
        return None
    return InstanceType("", gpu.name, count, gpu.memory_gb, cpus=0, memory_gb=0)


def _gpu(row: CatalogTable, count: float) -> tuple[str, float]:
    """Returns the GPU's name and the memory of a whole one, which is 0 if it is unknown."""
    name = row.text("AcceleratorName")
    listed = re.search(r"SizeInMiB\W+(\d{1,7})", row.text("GpuInfo"), re.IGNORECASE)
    memory_mib = int(listed[1]) / min(count, 1) if listed else None
    if gpu := identify(name, memory_mib):
        return gpu.name, gpu.memory_gb
    if not _GPU_NAME.fullmatch(name):
        raise row.error("AcceleratorName", "Write the name of a GPU, such as L4")
    return sys.intern(name), (memory_mib or 0) / 1024
