"""What is for sale: sizes, the retail feed and marketplace images. The prices are invented."""

import json
import re
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import urlencode

from pricing.azure import PUBLIC_REGIONS
from tests.emulators.azure.wire import ArmError, Reply
from tests.emulators.vm import Hardware


@dataclass
class Size:
    family: str
    cpus: int
    price: float | None
    hardware: Hardware = field(default_factory=Hardware)
    generations: str = "V1,V2"
    controllers: str = "SCSI"
    takes_premium_disk: bool = True
    memory_gb: float = 28
    capabilities: dict = field(default_factory=dict)  # any others
    grid_branches: tuple = ()  # of the GRID drivers that run on it


def _sizes():
    t4, a10 = "Standard NCASv3_T4 Family", "StandardNVADSA10v5Family"
    on_a10 = {"grid_branches": ("580", "595"), "memory_gb": 55}
    sizes = {
        "D2s_v4": Size("standardDSv4Family", 2, 0.096, memory_gb=8),
        "NC4as_T4_v3": Size(t4, 4, 0.526, Hardware("Tesla T4", 1, 15360, "/mnt")),
        "NC8as_T4_v3": Size(t4, 8, 0.752, Hardware("Tesla T4", 1, 15360, "/mnt"), memory_gb=56),
        "NV6ads_A10_v5": Size(a10, 6, 0.854, Hardware("NVIDIA A10-4Q", 1, 4096, "/mnt"), **on_a10),
        "NV36ads_A10_v5": Size(
            a10, 36, 3.2, Hardware("NVIDIA A10-24Q", 1, 24512, "/mnt"), **on_a10
        ),
        "NC24ads_A100_v4": Size(
            "StandardNCADSA100v4Family",
            24,
            3.673,
            Hardware("NVIDIA A100 80GB PCIe", 1, 81920),
            "V2",
            memory_gb=220,
        ),
        "NC144ds_xl_RTXPRO6000BSE_v6": Size(
            "StandardNCdsxlRTXPRO6000BSEv6Family",
            144,
            6.4,
            Hardware("NVIDIA RTX Pro 6000 Blackwell", 1, 98304),
            "V2",
            "NVMe",
            memory_gb=516,
            grid_branches=("595",),
        ),
    }
    return {f"Standard_{name}": size for name, size in sizes.items()}


# By publisher, offer and SKU: the size of the disk, the generation, and the disk controllers.
IMAGES = {
    "microsoft-dsvm:ubuntu-hpc:2404": (64, "V2", "SCSI, NVMe"),
    "microsoft-dsvm:ubuntu-hpc:2204-v100": (64, "V2", "SCSI, NVMe"),
    "microsoft-dsvm:ubuntu-2204:2204-gen2": (150, "V2", "SCSI"),
    "canonical:ubuntu-24_04-lts:server": (30, "V2", "SCSI, NVMe"),
    "canonical:ubuntu-24_04-lts:server-gen1": (30, "V1", "SCSI"),
}
IMAGE_VERSIONS = ("24.04.202610010", "24.04.99")
_FEED_FIELDS = {"serviceName": "serviceName", "priceType": "type"}
_TERM = re.compile(r"(\w+) eq '([^']*)'|contains\((\w+), '([^']*)'\)")


class Catalog:
    def __init__(self):
        self.regions = ["eastus", "northeurope", "westus2", "westcentralus"]
        self.without_zones = {"westcentralus"}
        self.sizes = _sizes()
        self.restricted = {}  # by region and size: zone numbers, or None for the whole region
        self.eviction_rate = "5-10"
        self.other_sizes = 0  # how many sizes of no interest each region lists
        self.real_skus = {}  # by region: records to serve in place of the made-up ones
        self.real_items = None  # the whole feed
        self._prices = {}

    def serve_all_regions(self):
        """40 regions, each listing as many sizes as a real one."""
        self.regions, self.other_sizes = list(PUBLIC_REGIONS), 1000

    def set_price(self, region, size, spot):
        self._prices[region, size] = spot

    def zones(self, region):
        return [] if region in self.without_zones else ["2", "3", "1"]

    def skus(self, call):
        region = re.fullmatch(r"location eq '(\w+)'", call.query["$filter"])[1]
        if region in self.real_skus:
            return {"value": self.real_skus[region]}
        sizes = self.sizes.items() if region in self.regions else ()
        records = [json.dumps(self._sku(region, name, size)) for name, size in sizes]
        records += [_filler(self.other_sizes)] if self.other_sizes else []
        return Reply(f'{{"value": [{",".join(records)}]}}'.encode())

    def _sku(self, region, name, size):
        capabilities = {
            "vCPUs": size.cpus,
            "MemoryGB": size.memory_gb,
            **({"GPUs": size.hardware.gpu_count} if size.hardware.gpu_count else {}),
            **size.capabilities,
            "MaxResourceVolumeMB": 180224 if size.hardware.scratch_path else 0,
            "HyperVGenerations": size.generations,
            "LowPriorityCapable": True,
            "PremiumIO": size.takes_premium_disk,
        }
        if size.controllers != "SCSI":
            capabilities["DiskControllerTypes"] = size.controllers
        restrictions = []
        if (region, name) in self.restricted:
            zones = self.restricted[region, name]
            restrictions.append(
                {
                    "type": "Zone" if zones else "Location",
                    "values": [region],
                    "restrictionInfo": {
                        "locations": [region],
                        **({"zones": zones} if zones else {}),
                    },
                    "reasonCode": "NotAvailableForSubscription",
                }
            )
        return {
            "resourceType": "virtualMachines",
            "name": name,
            "family": size.family,
            "locations": [region],
            "locationInfo": [{"location": region.title(), "zones": self.zones(region)}],
            "capabilities": [{"name": k, "value": str(v)} for k, v in capabilities.items()],
            "restrictions": restrictions,
        }

    def feed(self, call, url, page_size):
        """Takes terms joined by `and`, of which one may be terms joined by `or`, in brackets."""
        clauses = [_TERM.findall(clause) for clause in call.query["$filter"].split(" and ")]
        if not all(clauses):
            raise ArmError("BadRequest", "Invalid OData parameters supplied")
        regions = [each for each in self.regions if f"'{each}'" in call.query["$filter"]]
        items = self.real_items
        if items is None:
            items = [item for region in regions for item in self._items(region)]
        items = [
            item
            for item in items
            if all(any(_matches(item, *term) for term in clause) for clause in clauses)
        ]
        start = int(call.query.get("$skip", 0))
        end = start + page_size
        link = f"{url}?{urlencode({**call.query, '$skip': end})}" if end < len(items) else None
        page = items[start:end]
        return {"BillingCurrency": "USD", "Items": page, "NextPageLink": link, "Count": len(page)}

    def _items(self, region):
        for name, size in self.sizes.items():
            if size.price is None:
                continue
            regular = size.price * (1 + self.regions.index(region) / 20)
            spot = self._prices.get((region, name), regular * 0.3)
            for suffix, product, price in (
                (" Low Priority", "", regular * 0.2),
                (" Spot", "", spot),
                ("", "", regular),
                (" Spot", " Windows", spot * 2),
            ):
                yield {
                    "currencyCode": "USD",
                    "retailPrice": round(price, 6),
                    "armRegionName": region,
                    "effectiveStartDate": "2024-01-01T00:00:00Z",
                    "productName": f"Virtual Machines Series{product}",
                    "skuName": name + suffix,
                    "serviceName": "Virtual Machines",
                    "unitOfMeasure": "1 Hour",
                    "type": "Consumption",
                    "armSkuName": name,
                }

    def evictions(self, call):
        assert "microsoft.compute/skuspotevictionrate/location" in call.body["query"]
        rows = [
            {"skuName": name.lower(), "location": region, "rate": self.eviction_rate}
            for region in self.regions
            for name in self.sizes
        ]
        return {"count": len(rows), "data": rows}

    def marketplace(self, call, publisher, offer, sku, version):
        image = IMAGES.get(f"{publisher}:{offer}:{sku}")
        if image is None or (version and version not in IMAGE_VERSIONS):
            raise ArmError("NotFound", "Artifact: VMImage was not found.", 404)
        if not version:
            return [{"name": each, "location": "eastus"} for each in IMAGE_VERSIONS]
        size_gb, generation, controllers = image
        properties = {
            "hyperVGeneration": generation,
            "architecture": "x64",
            "osDiskImage": {"operatingSystem": "Linux", "sizeInGb": size_gb},
            "features": [{"name": "DiskControllerTypes", "value": controllers}],
        }
        return {"name": version, "location": "eastus", "properties": properties}


def _matches(item, field_name, value, searched, part):
    if searched:
        return part in item[searched]
    return item[_FEED_FIELDS.get(field_name, field_name)] == value


@cache
def _filler(count):
    capabilities = [{"name": f"SomeCapability{n}", "value": "False"} for n in range(30)]
    return ",".join(
        json.dumps({"name": f"Standard_E{n}_v5", "capabilities": capabilities})
        for n in range(count)
    )
