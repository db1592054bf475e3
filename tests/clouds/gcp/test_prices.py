import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpud.clouds.errors import CloudError
from tests.clouds.gcp.shortcuts import REGION, finding, offer_of
from tests.support.needs import reference_file


def test_scenario_13_parts_a_bundle_and_a_missing_part(gcp, cloud):
    gcp.catalog.set_price(REGION, "SSD backed Local Storage", spot=None)
    parts = 4 * 0.01 + 16 * 0.001171 + 0.2231
    assert offer_of(cloud, "g2-standard-4").price_per_hour == pytest.approx(parts)
    assert offer_of(cloud, "a4-highgpu-8g").price_per_hour == pytest.approx(8 * 4.9542)
    markets = {
        o.market for o in cloud.pricing.offers(REGION) if o.instance_type == "a2-ultragpu-1g"
    }
    assert markets == {"on-demand"}
    assert "a2-ultragpu-1g spot (SSD backed Local Storage)" in finding(cloud, "prices").detail


def test_a_price_where_the_type_is_not_sold_is_no_offer(gcp, cloud):
    gcp.catalog.unsold |= {("us-central1-a", "g2-standard-4"), ("us-central1-b", "nvidia-tesla-t4")}
    gcp.conditions.page_size = 40

    def zones(name):
        return {
            offer.zone[-1] for offer in cloud.pricing.offers(REGION) if offer.instance_type == name
        }

    assert (zones("g2-standard-4"), zones("n1-standard-4+1xt4")) == ({"b", "c"}, {"a", "c"})
    assert zones("g4-standard-6") == set()  # an eighth of a GPU, which is listed as a whole one


def test_forty_regions_share_one_reading(gcp, cloud):
    gcp.catalog.grow_to(regions=40, skus=5001)

    def read(region):
        return cloud.pricing.offers(region) and cloud.quotas.needs(
            cloud.pricing.offers(region)[0], cloud.quotas.read_quotas(region)
        )

    with ThreadPoolExecutor(12) as pool:
        assert sum(map(bool, pool.map(read, cloud.regions()))) == 40
    assert gcp.operations().count("services.skus.list") == 2


@pytest.mark.parametrize(
    ("operation", "reply"),
    [
        ("services.skus.list", None),
        ("services.skus.list", {}),
        ("services.skus.list", {"skus": [{"title": "Nvidia L4 GPU"}]}),
        ("machineTypes.aggregatedList", {}),
        ("acceleratorTypes.aggregatedList", None),
    ],
)
def test_a_feed_that_is_down_empty_or_changed_raises_and_recovers(gcp, cloud, operation, reply):
    gcp.fail(operation) if reply is None else gcp.reply_with(operation, reply)
    with pytest.raises(CloudError):
        cloud.pricing.offers(REGION)
    gcp.heal()
    assert cloud.pricing.offers(REGION)


def test_a_real_listing_in_which_most_zones_hold_a_warning(gcp, cloud):
    path = reference_file("gcp_api/machine_types_aggregated_2018.json.gz")
    reply = json.loads(gzip.decompress(path.read_bytes()))
    gcp.reply_with("machineTypes.aggregatedList", {**reply, "nextPageToken": ""})
    offer = offer_of(cloud, "n1-standard-8+2xv100", "on-demand")
    assert (offer.gpu, offer.gpu_count, offer.cpus, offer.memory_gb) == ("V100-16GB", 2, 8, 30)
    assert offer.price_per_hour == pytest.approx(0.379998 + 2 * 2.48)
