import csv
import gzip
import json

import msgspec
import pytest

from pricing import gcp
from pricing.errors import PricingError
from pricing.gcp_shapes import (
    AcceleratorType,
    BuiltIn,
    MachineType,
    recipe_for,
    shapes_in_zone,
)
from tests.emulators.gcp.catalog import sku
from tests.support.needs import reference_file

REGION = "us-central1"


def rates_of(skus):
    return gcp.read_rates(msgspec.convert(skus, list[gcp.Sku]))


def real_skus(name):
    data = reference_file(f"gcp_api/billing_skus_{name}").read_bytes()
    skus = json.loads(gzip.decompress(data) if name.endswith(".gz") else data)
    return skus["skus"] if isinstance(skus, dict) else skus


def real_gpu_skus():
    """The file has no regions, so the place in each description stands for one."""
    skus = real_skus("gpu_2025-06.json.gz")
    for each in skus:
        place = each["description"].rpartition(" in ")[2]
        each["serviceRegions"] = [REGION if place == "Americas" else place]
    return skus


def prices(machine_type, rates):
    offers, _ = gcp.offers(REGION, {"a": shapes_in_zone([machine_type], [])}, rates, 0)
    return {offer.market: offer.price_per_hour for offer in offers}


def published_price(name):
    path = reference_file("prices/gcp_gpu_vm_price_history.csv.gz")
    with gzip.open(path, "rt") as rows:
        row = next(r for r in csv.reader(rows) if (r[0], *r[2:4]) == ("2025-06-19", name, REGION))
    return float(row[4])


@pytest.mark.parametrize(
    "machine_type",
    [
        MachineType("a2-highgpu-1g", 12, 85 * 1024, (BuiltIn("nvidia-tesla-a100", 1),)),
        MachineType("a2-ultragpu-1g", 12, 170 * 1024, (BuiltIn("nvidia-a100-80gb", 1),)),
    ],
)
def test_real_skus_add_up_to_the_price_that_others_publish(machine_type):
    ssd = sku("SSD backed Local Storage", [REGION], 0.08, "GiBy.mo")
    rates = rates_of([*real_skus("page_a2.json"), *real_gpu_skus(), ssd])
    expected = pytest.approx(published_price(machine_type.name), abs=1e-6)
    assert prices(machine_type, rates) == {"on-demand": expected}


def test_only_plain_gpu_rows_are_read_in_all_their_spellings():
    skus = real_gpu_skus()
    rates = rates_of(skus)
    assert rates[REGION, "on-demand", "Nvidia Tesla A100 80GB GPU"] == pytest.approx(3.92808)
    assert rates[REGION, "spot", "Nvidia H100 80GB GPU"] == pytest.approx(2.253)
    assert rates[REGION, "spot", "H200 141GB GPU"] == pytest.approx(3.7247)
    assert rates[REGION, "spot", "Nvidia H100 80GB Mega GPU"] == pytest.approx(2.3791)
    assert rates["Tokyo", "spot", "Nvidia H100 80GB Mega GPU"] == pytest.approx(2.3914)
    signs = ("Licens", "Reserved", "Commitment", "DWS")
    lookalikes = [each for each in skus if any(sign in each["description"] for sign in signs)]
    assert rates_of([each for each in skus if each not in lookalikes]) == rates
    with pytest.raises(PricingError):
        rates_of(lookalikes)


def test_a_real_price_in_another_currency_is_no_price():
    assert not [key for key in rates_of(real_skus("page_a2.json")) if key[2].startswith("E2")]


def test_real_core_and_ram_names_are_told_from_their_neighbours():
    names = ("h100_mega", "n1_standard", "preemptible_n1_custom_ext", "disk_hour")
    skus = [each for name in names for each in real_skus(f"{name}.json")]
    for each in skus:  # the files' authors trimmed the unit away
        unit = "GiBy.h" if " Ram " in each["description"] else "h"
        each["pricingInfo"][0]["pricingExpression"]["usageUnit"] = unit
    rates = rates_of(skus)
    assert {k[2]: v for k, v in rates.items() if k[0] == REGION and "Instance" in k[2]} == {
        "A3 Instance Core": 0.01402,
        "A3 Instance Ram": 0.001221,
        "A3Plus Instance Core": 0.01481,
        "A3Plus Instance Ram": 0.001289,
        "N1 Predefined Instance Core": 0.0088,
        "N1 Predefined Instance Ram": 0.001128,
    }


@pytest.mark.parametrize(("dollars", "unit"), [(0, "GiBy.h"), (0.003, "TiBy.d")])
def test_a_part_at_zero_or_in_an_unknown_unit_leaves_the_machine_unpriced(dollars, unit):
    core = sku("E2 Instance Core running in Americas", [REGION], 0.02)
    ram = sku("E2 Instance Ram running in Americas", [REGION], dollars, unit)
    assert prices(MachineType("e2-standard-2", 2, 8192), rates_of([core, ram])) == {}


def test_the_name_of_each_attached_shape_says_how_to_launch_it():
    path = reference_file("gcp_api/accelerator_type_zones_2023-05.csv")
    names = {row["NAME"] for row in csv.DictReader(path.read_text().splitlines(), delimiter=";")}
    hosts = [MachineType(f"n1-standard-{cpus}", cpus, cpus * 3840) for cpus in (4, 8, 16, 32, 64)]
    shapes = list(shapes_in_zone(hosts, [AcceleratorType(name, 4) for name in names]))
    assert len({shape.name for shape in shapes}) == len(shapes)
    assert {shape.accelerator.rpartition("-")[2] for shape in shapes} == {"t4", "p4", "v100"}
    for shape in shapes:
        recipe = recipe_for(shape.name)
        assert (recipe.accelerator, recipe.attached_count) == (shape.accelerator, shape.gpu_count)
        assert recipe.machine_type == f"n1-standard-{shape.cpus}" and shape.gpu_count <= 4
