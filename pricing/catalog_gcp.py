"""Puts GCP's GPU machines together, as the public catalog prices hosts and GPUs apart."""

import re
from collections.abc import Iterable, Iterator

from msgspec import structs

from pricing.offers import Offer

# Types with GPUs of their own. Those that also come with local SSD (a2-ultragpu, A3, A4, G4) are
# not here, because the catalog leaves its price out.
BUILT_IN_GPUS = {
    **{f"a2-highgpu-{count}g": ("A100-40GB", count) for count in (1, 2, 4, 8)},
    "a2-megagpu-16g": ("A100-40GB", 16),
    **{f"g2-standard-{cpus}": ("L4", 1) for cpus in (4, 8, 12, 16, 32)},
    **{f"g2-standard-{12 * count}": ("L4", count) for count in (2, 4, 8)},
}
_N1 = re.compile(r"n1-standard-\d+")
_FOR_N1 = {"T4": "t4", "P4": "p4", "V100-16GB": "v100"}  # and GCP's names
_N1_CPUS_PER_GPU = (4, 8)  # which every one of those GPUs allows


def whole_machines(listed: Iterable[Offer]) -> Iterator[Offer]:
    """The listed instances, with each part joined to the others of its zone and market, or dropped.

    A row of GPUs alone is one with no instance type.
    """
    listed = list(listed)
    gpus = {(o.zone, o.market, o.gpu, o.gpu_count): o for o in listed if not o.instance_type}
    for host in listed:
        place = host.zone, host.market
        if host.gpu is None and host.instance_type in BUILT_IN_GPUS:
            if part := gpus.get((*place, *BUILT_IN_GPUS[host.instance_type])):
                yield _joined(host, part, host.instance_type)
        elif host.instance_type:
            yield host
            if gpus and host.gpu is None and _N1.fullmatch(host.instance_type):
                for gpu, its_name in _FOR_N1.items():
                    for cpus in _N1_CPUS_PER_GPU:
                        if part := gpus.get((*place, gpu, host.cpus / cpus)):
                            name = f"{host.instance_type}+{part.gpu_count:g}x{its_name}"
                            yield _joined(host, part, name)


def _joined(host: Offer, gpus: Offer, instance_type: str) -> Offer:
    return structs.replace(
        host,
        instance_type=instance_type,
        price_per_hour=round(host.price_per_hour + gpus.price_per_hour, 6),
        gpu=gpus.gpu,
        gpu_count=gpus.gpu_count,
        vram_gb=gpus.vram_gb,
    )
