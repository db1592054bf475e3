"""What the emulated cloud sells, and the SKUs that price it."""

import json
import re

from tests.emulators.gcp.errors import GcpError

# vCPUs, GiB, the built-in accelerator and its count, and local SSDs.
MACHINE_TYPES = {
    "e2-standard-2": (2, 8, None, 0, 0),
    "e2-standard-4": (4, 16, None, 0, 0),
    "n2-standard-4": (4, 16, None, 0, 0),
    **{f"n1-standard-{n}": (n, 3.75 * n, None, 0, 0) for n in (1, 4, 8, 16, 32, 64)},
    **{f"g2-standard-{n}": (n, 4 * n, "nvidia-l4", 1, 0) for n in (4, 8, 12, 16, 32)},
    **{f"g2-standard-{12 * n}": (12 * n, 48 * n, "nvidia-l4", n, 0) for n in (2, 4, 8)},
    "a2-highgpu-1g": (12, 85, "nvidia-tesla-a100", 1, 0),
    "a2-ultragpu-1g": (12, 170, "nvidia-a100-80gb", 1, 1),
    "a3-highgpu-1g": (26, 234, "nvidia-h100-80gb", 1, 2),
    "a3-highgpu-8g": (208, 1872, "nvidia-h100-80gb", 8, 16),
    "a4-highgpu-8g": (224, 3968, "nvidia-b200", 8, 32),
    "g4-standard-6": (6, 22, "nvidia-rtx-pro-6000", 1, 0),
    "g4-standard-48": (48, 180, "nvidia-rtx-pro-6000", 1, 0),
}
# The name that nvidia-smi gives, MiB, and what stands for it in quotas.
GPUS = {
    "nvidia-tesla-t4": ("Tesla T4", 15360, "NVIDIA_T4"),
    "nvidia-tesla-p4": ("Tesla P4", 7680, "NVIDIA_P4"),
    "nvidia-tesla-p100": ("Tesla P100-PCIE-16GB", 16384, "NVIDIA_P100"),  # listed, but withdrawn
    "nvidia-tesla-v100": ("Tesla V100-SXM2-16GB", 16384, "NVIDIA_V100"),
    "nvidia-l4": ("NVIDIA L4", 23034, "NVIDIA_L4"),
    "nvidia-tesla-a100": ("NVIDIA A100-SXM4-40GB", 40960, "NVIDIA_A100"),
    "nvidia-a100-80gb": ("NVIDIA A100-SXM4-80GB", 81920, "NVIDIA_A100_80GB"),
    "nvidia-h100-80gb": ("NVIDIA H100 80GB HBM3", 81559, "NVIDIA_H100"),
    "nvidia-b200": ("NVIDIA B200", 183359, "NVIDIA_B200"),
    "nvidia-rtx-pro-6000": ("NVIDIA RTX PRO 6000", 97887, "NVIDIA_RTX_PRO_6000"),
}
# Dollars on demand and as spot, near those of us-central1 in 2025.
_PARTS = {
    "E2 Instance Core": (0.021811, 0.0087),
    "E2 Instance Ram": (0.002923, 0.00117),
    "N1 Predefined Instance Core": (0.031611, 0.00733),
    "N1 Predefined Instance Ram": (0.004237, 0.000983),
    "G2 Instance Core": (0.024988212, 0.01),
    "G2 Instance Ram": (0.002927448, 0.001171),
    "A2 Instance Core": (0.031611, 0.01264),
    "A2 Instance Ram": (0.004237, 0.001695),
    "A3 Instance Core": (0.025498, 0.00586),
    "A3 Instance Ram": (0.00222, 0.000511),
    "G4 Instance Core": (0.04891, 0.01956),
    "G4 Instance Ram": (0.00587, 0.002348),
    "Nvidia Tesla T4 GPU": (0.35, 0.14),
    "Nvidia Tesla P4 GPU": (0.6, 0.24),
    "Nvidia Tesla P100 GPU": (1.46, 0.584),
    "Nvidia Tesla V100 GPU": (2.48, 0.992),
    "Nvidia L4 GPU": (0.560040239, 0.2231),
    "Nvidia Tesla A100 GPU": (2.933908, 1.1472),
    "Nvidia Tesla A100 80GB GPU": (3.92808, 1.5712),
    "Nvidia H100 80GB GPU": (9.796550569, 2.253),
    "RTX 6000 96GB": (1.09565, 0.4383),
    "A4 Nvidia B200 (1 gpu slice)": (16.11, 4.9542),
    "SSD backed Local Storage": (0.08, 0.032),
}


def sku(description, regions, dollars, unit="h"):
    units, nanos = divmod(round(dollars * 1e9), 10**9)
    price = {"currencyCode": "USD", "units": str(units), "nanos": nanos}
    expression = {
        "usageUnit": unit,
        "displayQuantity": 1,
        "tieredRates": [{"startUsageAmount": 0, "unitPrice": price}],
        "usageUnitDescription": "hour",
        "baseUnit": "s",
        "baseUnitDescription": "second",
        "baseUnitConversionFactor": 3600,
    }
    return {
        "name": "services/6F81-5844-456A/skus/0000-0000-0000",
        "skuId": "0000-0000-0000",
        "description": description,
        "category": {"serviceDisplayName": "Compute Engine", "resourceFamily": "Compute"},
        "serviceRegions": regions,
        "pricingInfo": [{"pricingExpression": expression, "effectiveTime": "2025-06-16T20:08:26Z"}],
        "serviceProviderName": "Google",
        "geoTaxonomy": {"type": "REGIONAL", "regions": regions},
    }


class Catalog:
    def __init__(self):
        self.zones = {}  # by region
        self.unsold = set()  # (zone, machine or accelerator type)
        self._prices = {}  # by region, part and whether spot
        self._others = []
        self._pages = {}
        for region in ("us-central1", "us-east1", "europe-west4", "asia-east1"):
            self.add_region(region)

    @property
    def regions(self):
        return list(self.zones)

    def add_region(self, region):
        """Each is 2% dearer than the first, for every region before it."""
        factor = 1 + 0.02 * len(self.zones)
        self.zones[region] = [f"{region}-{letter}" for letter in "abc"]
        for part, (on_demand, spot) in _PARTS.items():
            self.set_price(region, part, on_demand=on_demand * factor, spot=spot * factor)

    def grow_to(self, regions=40, skus=32_000):
        """To the size of the real one, most of whose SKUs are of no use to gpud."""
        for number in range(len(self.zones), regions):
            self.add_region(f"{('us-west', 'europe-north', 'asia-south')[number % 3]}{number}")
        for number in range(skus - len(self._prices)):
            name = f"Spot Preemptible M{number} Instance Core running in Iowa"
            self.add_skus([sku(name, ["us-central1"], 0.01)])

    def set_price(self, region, part, **markets):
        """As in `set_price("us-east1", "Nvidia L4 GPU", spot=1.4)`. None removes the SKU."""
        for market, dollars in markets.items():
            self._prices[region, part, {"spot": True, "on_demand": False}[market]] = dollars
        self._pages = {}

    def add_skus(self, skus, alone=False):
        """Serves these as they are, beside the others or alone."""
        if alone:
            self._prices, self._others = {}, []
        self._others += skus
        self._pages = {}

    def list_skus(self, call):
        if call.places["servicesId"] != "6F81-5844-456A":
            raise GcpError(404, "NOT_FOUND", "Service not found.")
        start, size = int(call.query.get("pageToken") or 0), int(call.query.get("pageSize", 5000))
        size = min(size, 5000)
        if (start, size) not in self._pages:
            skus = [*self._others, *self._own_skus()]
            token = str(start + size) if start + size < len(skus) else ""
            page = {"skus": skus[start : start + size], "nextPageToken": token}
            self._pages[start, size] = json.dumps(page).encode()
        return self._pages[start, size]

    def _own_skus(self):
        for (region, part, is_spot), dollars in self._prices.items():
            if dollars is None:
                continue
            unit = "GiBy.h" if part.endswith("Ram") else "GiBy.mo" if "Storage" in part else "h"
            if is_spot and re.search("Instance|slice", part):
                part = f"Spot Preemptible {part}"
            elif is_spot:
                part += " attached to Spot Preemptible VMs"
            where = f"in {region}" if "Storage" in part else f"running in {region}"
            yield sku(f"{part} {where}", [region], dollars, unit)

    def all_zones(self):
        return [zone for zones in self.zones.values() for zone in zones]

    def sells(self, zone, name):
        is_known = name in MACHINE_TYPES or (name in GPUS and name != "nvidia-tesla-p100")
        return is_known and zone in self.all_zones() and (zone, name) not in self.unsold

    def machine_types(self):
        for zone in self.all_zones():
            for name, (cpus, gib, gpu, count, ssds) in MACHINE_TYPES.items():
                record = {
                    "name": name,
                    "zone": zone,
                    "guestCpus": cpus,
                    "memoryMb": int(gib * 1024),
                }
                if gpu:
                    built_in = {"guestAcceleratorType": gpu, "guestAcceleratorCount": count}
                    record["accelerators"] = [built_in]
                if ssds:
                    record["bundledLocalSsds"] = {
                        "partitionCount": ssds,
                        "defaultInterface": "NVME",
                    }
                if (zone, name) not in self.unsold:
                    yield record

    def accelerator_types(self):
        for zone in self.all_zones():
            for name in GPUS:
                most = 4 if name.endswith(("t4", "p4", "p100")) else 8
                if (zone, name) not in self.unsold:
                    yield {"name": name, "zone": zone, "maximumCardsPerInstance": most}
