import csv
import gzip
import json
import math
import random
from datetime import datetime
from urllib.request import build_opener

import msgspec
import pytest
from msgspec.structs import replace

from pricing import azure as retail
from pricing import azure_pace, azure_sizes
from pricing.azure_sizes import SIZES, listed_size
from pricing.errors import PricingError
from pricing.gpus import variants
from tests.clouds.azure.shortcuts import Clock
from tests.emulators.azure.fixtures import azure  # noqa: F401
from tests.support.needs import reference_file

SIZE = "Standard_NC4as_T4_v3"


def row(price, **changes):
    return {
        "armSkuName": SIZE,
        "armRegionName": "eastus",
        "skuName": "NC4as T4 v3",
        "productName": "Virtual Machines NCasT4 v3 Series",
        "serviceName": "Virtual Machines",
        "type": "Consumption",
        "unitOfMeasure": "1 Hour",
        "currencyCode": "USD",
        "retailPrice": price,
        "effectiveStartDate": "2024-01-01T00:00:00Z",
        **changes,
    }


def prices(rows, region, on="2026-08-22"):
    now = datetime.fromisoformat(f"{on}T00:00:00Z").timestamp()
    return retail.linux_prices(msgspec.convert(rows, list[retail.Item]), region, now)


def public(emulator):
    return retail.public_offers(emulator.settings().prices_url, "eastus")


def test_scenario_14_a_noisy_feed_gives_the_same_prices_in_any_order(azure):  # noqa: F811
    spot = {"skuName": "NC4as T4 v3 Spot"}
    rows = [
        row(0.526),
        row(0.15, **spot),
        row(0.9, **spot, effectiveStartDate="2023-01-01T00:00:00Z"),
        row(0.9, **spot, effectiveStartDate="2999-01-01T00:00:00Z"),
        row(0, **spot, effectiveStartDate="2025-01-01T00:00:00Z"),
        row(0.9, **spot, productName="Virtual Machines NCasT4 v3 Series Windows"),
        row(0.9, productName="Virtual Machines NCasT4 Srs Win"),
        row(0.9, productName="NCasT4 v3 Series Cloud Services"),
        row(0.9, productName="NCasT4 v3 Series CloudServices"),
        row(0.9, productName="NCasT4 v3 Series Dedicated Host"),
        row(0.9, skuName="NC4as T4 v3 Low Priority"),
        row(2700, type="Reservation"),
    ]
    azure.conditions.page_size = 3
    for seed in range(5):
        azure.catalog.real_items = random.Random(seed).sample(rows, len(rows))
        assert {o.market: o.price_per_hour for o in public(azure)} == {
            "spot": 0.15,
            "on-demand": 0.526,
        }


def test_offers_need_no_account_and_outlast_a_throttle(azure):  # noqa: F811
    azure.throttle("prices", times=1, retry_after_s=0)
    offers = {(each.instance_type, each.market): each for each in public(azure)}
    t4 = offers[SIZE, "spot"]
    assert (t4.gpu, t4.gpu_count, t4.vram_gb, t4.cpus, t4.zone) == ("T4", 1, 16, 4, "eastus")
    assert offers["Standard_D2s_v4", "on-demand"].gpu is None
    assert set(azure.operations()) == {"prices"}


@pytest.mark.parametrize(
    ("items", "words"),
    [(None, "could not be read"), ([], "no price"), ([row("0.5")], "changed in shape")],
)
def test_a_feed_that_is_down_empty_or_changed_is_an_error(azure, items, words):  # noqa: F811
    azure.catalog.real_items = items
    if items is None:
        azure.fail("prices")
    with pytest.raises(PricingError, match=words):
        public(azure)


def test_a_url_that_is_none_names_the_setting():
    with pytest.raises(PricingError, match="prices_url"):
        retail.public_offers("/prices", "eastus")


def test_the_real_rows_of_a_region():
    text = reference_file("azure_api/retail_items_francecentral_nseries.json").read_text()
    found = prices(json.loads(text)["items"], "francecentral")
    assert len(found) == 14
    assert found["Standard_NC6s_v3", "on-demand"] == 3.58
    assert found["Standard_NC6s_v3", "spot"] == 0.761108


def test_the_real_unfiltered_feed_with_its_other_services_and_end_dates():
    with gzip.open(reference_file("azure_api/retail_items_first1000_2026-08-22.json.gz")) as file:
        rows = json.load(file)
    assert prices(rows, "eastus2")["Standard_NC48ads_A100_v4", "on-demand"] == 7.346
    ending = "Standard_ND96ams_A100_v4", "spot"
    assert prices(rows, "switzerlandwest")[ending] == 15.83894
    assert ending not in prices(rows, "switzerlandwest", on="2026-09-02")


def test_the_real_envelope():
    text = reference_file("azure_api/retail_prices_page_2021.json").read_bytes()
    page = msgspec.json.decode(text, type=retail.Page)
    assert len(page.items) == 100 and page.next_page_link.endswith("$skip=100")


def test_the_disk_tiers_are_the_real_ones():
    with gzip.open(reference_file("prices/azure_managed_disks_2026-08.csv.gz"), "rt") as file:
        monthly = {
            each["meterName"]: float(each["retailPrice"])
            for each in csv.DictReader(file)
            if (each["armRegionName"], each["type"]) == ("northeurope", "Consumption")
            and each["productName"] == "Premium SSD Managed Disks"
        }
    for size_gb, tier in ((64, 6), (65, 10), (164, 15), (512, 20), (1000, 30), (4095, 50)):
        assert retail.FEES.disk_per_hour(size_gb) * 730 == pytest.approx(
            monthly[f"P{tier} LRS Disk"]
        )


def test_the_table_agrees_with_azure_s_own_lists():
    skus = json.loads(reference_file("azure_api/vm_list_skus_northeurope_gpu.json").read_text())
    known = [each for each in skus if each["name"] in SIZES]
    assert len(known) == 9
    for sku in known:
        size, can = SIZES[sku["name"]], {c["name"]: c["value"] for c in sku["capabilities"]}
        assert (size.cpus, size.memory_gb) == (int(can["vCPUs"]), int(can["MemoryGB"]))
        assert size.scratch_gb == int(can["MaxResourceVolumeMB"]) / 1024
    usages = json.loads(reference_file("azure_api/vm_list_usage.json").read_text())
    assert {each.family for each in SIZES.values()} <= {"", *(u["name"]["value"] for u in usages)}


def test_every_gpu_is_one_row_of_the_gpu_table():
    for gpu in {size.gpu for size in SIZES.values()} - {None}:
        assert variants(gpu)[0].name == gpu


@pytest.fixture
def clock(azure, monkeypatch):  # noqa: F811
    clock = Clock()
    monkeypatch.setattr(azure_pace, "time", clock)
    azure.limits.clock = clock.monotonic
    azure_pace.pace_of.cache_clear()
    yield clock
    azure_pace.pace_of.cache_clear()


def test_every_region_is_read_within_the_feed_s_rate(azure, clock):  # noqa: F811
    azure.catalog.serve_all_regions()
    assert all(retail.public_offers(azure.settings().prices_url, r) for r in retail.PUBLIC_REGIONS)
    assert azure.limits.refused == [] and clock.now < 10


def test_a_refusal_is_waited_out_but_holds_up_no_check_of_one_price(azure, clock):  # noqa: F811
    azure.limits.close_feed()
    for _ in range(2):
        with pytest.raises(PricingError, match="60 s"):
            retail.read_prices(azure.settings().prices_url, "eastus", build_opener(), SIZE)
    assert clock.now == 0
    assert public(azure)
    assert azure.limits.refused == ["prices"] and 60 <= clock.now < 62


def test_a_name_tells_the_same_gpu_as_the_table():
    named = [each for each in SIZES.values() if each.gpu and "V100" not in each.gpu]
    for size in (each for each in named if each.name != "Standard_ND96asr_v4"):
        gpus = math.ceil(size.gpu_count)
        assert listed_size(size.name, size.family, size.cpus, 1, 0, gpus) == replace(
            size, memory_gb=1, scratch_gb=0
        )
        assert azure_sizes._gpus_by_name(size.name, size.cpus, gpus) == (
            size.gpu,
            size.gpu_count,
            size.driver,
        )
