"""What the sandbox sells: its own invented prices, or a real list that the settings name."""

import os
import threading
import time
from collections import defaultdict

from gpud.clouds.errors import Invalid, converting
from pricing.catalog import read_catalog
from pricing.errors import PricingError
from pricing.gpus import variants
from pricing.offers import InstanceType, Market, Offer

NAME = "sandbox"
INVENTED = "invented sandbox prices"

# Type: GPU, count, vCPUs, memory, scratch disk, and the on-demand price in the cheapest region.
_TYPES = {
    "cpu.small": (None, 0, 4, 16, 0, 0.16),
    "t4.small": ("T4", 1, 4, 16, 0, 0.50),
    "l4.small": ("L4", 1, 4, 16, 0, 0.80),
    "l4.quad": ("L4", 4, 48, 192, 0, 4.40),
    "a10g.small": ("A10G", 1, 4, 16, 0, 1.00),
    "a10g.scratch": ("A10G", 1, 16, 64, 600, 1.60),
    "a100.medium": ("A100-40GB", 1, 12, 85, 0, 3.20),
    "a100.large": ("A100-80GB", 1, 24, 170, 0, 4.20),
    "h100.large": ("H100-80GB", 1, 26, 234, 0, 7.00),
    "h100.octo": ("H100-80GB", 8, 208, 1872, 6000, 56.00),
}
# Close enough together that a fallback to any zone stays within what a user has accepted.
_REGION_MARKUP = {"sim-east": 1.00, "sim-west": 1.06, "sim-north": 1.12}
_ZONE_SPOT_SHARE = {"a": 0.32, "b": 0.33}


class PriceList:
    def __init__(self, catalog: str) -> None:
        self._catalog = catalog
        self._lock = threading.Lock()
        self._version = ""
        self._by_region: dict[str, list[Offer]] = {}

    def version(self) -> str:
        if not self._catalog:
            return INVENTED
        try:
            status = os.stat(self._catalog)
        except OSError:
            return f"{self._catalog} unreadable"
        return f"{self._catalog} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_size}"

    def by_region(self) -> dict[str, list[Offer]]:
        if not self._catalog:
            return {region: _invent(region) for region in _REGION_MARKUP}
        with self._lock:
            if (version := self.version()) != self._version:
                self._by_region, self._version = self._read(), version
            return self._by_region

    def _read(self) -> dict[str, list[Offer]]:
        with converting(PricingError, Invalid):
            offers = read_catalog(self._catalog, NAME)
        by_region = defaultdict(list)
        for offer in offers:
            by_region[offer.region].append(offer)
        return dict(by_region)


def _invent(region: str) -> list[Offer]:
    offers = []
    now = time.time()
    for name, (gpu, count, cpus, memory_gb, scratch_gb, price) in _TYPES.items():
        vram_gb = variants(gpu)[0].memory_gb if gpu else 0
        specs = InstanceType(name, gpu, count, vram_gb, cpus, memory_gb, scratch_gb=scratch_gb)
        for zone, spot_share in _ZONE_SPOT_SHARE.items():
            place = NAME, region, f"{region}-{zone}"
            shares: dict[Market, float] = {"spot": spot_share, "on-demand": 1}
            for market, share in shares.items():
                per_hour = round(price * _REGION_MARKUP[region] * share, 4)
                offers.append(specs.offer(place, market, per_hour, now, INVENTED))
    return offers
