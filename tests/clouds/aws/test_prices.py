import csv
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpud.clouds.aws import prices
from gpud.clouds.errors import CloudError, Invalid, OutcomeUnknown, Throttled
from pricing.aws import CPU_TYPES
from tests.clouds.aws.shortcuts import REGION, cheapest
from tests.support.needs import reference_file


def in_market(offers, market):
    return [offer for offer in offers if offer.market == market]


def test_every_region_gives_the_real_prices_when_asked_side_by_side(cloud):
    with reference_file("prices/aws_skypilot_catalog_excerpt.csv").open() as file:
        rows = list(csv.DictReader(file))
    regions = cloud.regions()
    with ThreadPoolExecutor(len(regions)) as pool:
        offers = [offer for listed in pool.map(cloud.pricing.offers, regions) for offer in listed]

    real = {
        (row["Region"], row["InstanceType"], market, float(row[column]), row["AcceleratorName"])
        for row in rows
        for market, column in (("spot", "SpotPrice"), ("on-demand", "Price"))
    }
    found = {
        (o.region, o.instance_type, o.market, o.price_per_hour, o.gpu) for o in offers if o.gpu
    }
    assert len(regions) == 17 and "af-south-1" not in regions
    assert found <= real
    assert {each[0] for each in found} == set(regions) & {row["Region"] for row in rows}
    l4_rows = [r for r in rows if r["AcceleratorName"] == "L4" and r["Region"] in regions]
    best = min(float(row["SpotPrice"]) for row in l4_rows)
    assert cheapest(offers, "g6.xlarge").price_per_hour == best
    assert {offer.instance_type for offer in offers if not offer.gpu} <= set(CPU_TYPES)


def test_a_region_s_offers_take_five_calls(aws, cloud):
    cloud.pricing.offers(REGION)
    assert aws.operations() == [
        "DescribeInstanceTypes",
        "DescribeInstanceTypeOfferings",
        "DescribeSpotPriceHistory",
        "GetProducts",
        "GetProducts",
    ]


def test_regions_named_in_the_settings_take_no_call(aws, open_cloud):
    assert open_cloud(regions=("eu-west-1", "us-east-1", "eu-west-1")).regions() == [
        "eu-west-1",
        "us-east-1",
    ]
    assert aws.calls == []


def test_a_misspelt_region_is_named_with_the_nearest(aws, open_cloud):
    cloud = open_cloud(regions=("us-east1", "eu-west-1"))
    with pytest.raises(Invalid, match=r"no region 'us-east1'\. Did you mean .us-east-1"):
        cloud.pricing.offers("us-east1")
    assert aws.calls == []
    assert cloud.account() == aws.account
    assert cloud.pricing.offers("eu-west-1")


def test_a_region_that_is_not_enabled_is_not_taken_for_a_bad_login(cloud):
    with pytest.raises(Invalid, match="aws account enable-region --region-name af-south-1"):
        cloud.pricing.offers("af-south-1")


@pytest.mark.parametrize("trouble", ["denied", "down", "empty"])
def test_without_the_price_list_spot_is_fresh_and_on_demand_keeps_its_age(
    aws, cloud, open_cloud, trouble
):
    before = cloud.pricing.offers(REGION)
    aws.catalog.set_price(REGION, "g6.xlarge", spot=0.123)
    if trouble == "denied":
        aws.fail("GetProducts", "AccessDeniedException", 400)
    elif trouble == "down":
        aws.fail("GetProducts")
    else:
        aws.catalog.on_demand(REGION).clear()

    after = open_cloud().pricing.offers(REGION)

    assert in_market(after, "on-demand") == in_market(before, "on-demand") != []
    assert cheapest(after, "g6.xlarge").price_per_hour == 0.123
    with pytest.raises(CloudError):
        cloud.pricing.reprice(cheapest(before, "g6.xlarge", "on-demand"))


def test_a_price_list_that_never_worked_leaves_only_spot(aws, cloud):
    aws.fail("GetProducts", "AccessDeniedException", 400)
    assert {offer.market for offer in cloud.pricing.offers(REGION)} == {"spot"}


def test_a_spot_feed_that_is_down_is_an_error_and_not_an_empty_region(aws, cloud):
    aws.fail("DescribeSpotPriceHistory")
    with pytest.raises(OutcomeUnknown):
        cloud.pricing.offers(REGION)


@pytest.mark.parametrize("market", ["spot", "on-demand"])
def test_reprice_sees_a_new_price_in_one_call_and_only_where_the_type_is_sold(
    aws, open_cloud, offer
):
    aws.catalog.set_price(REGION, "g6.xlarge", spot=1.4, on_demand=1.4)
    aws.calls.clear()
    repriced = open_cloud().pricing.reprice(offer)
    assert len(aws.calls) == 1
    assert {each.price_per_hour for each in repriced} == {1.4}
    assert min(each.priced_at for each in repriced) > offer.priced_at
    zones = {each.zone for each in repriced}
    assert zones == set(aws.catalog.sold(REGION)["g6.xlarge"]) and "us-east-1e" not in zones


@pytest.mark.parametrize("content", [b"", b"\xff{", b'{"version": 1}'])
def test_a_damaged_cache_costs_nothing_but_calls(cloud, offer, tmp_path, content):
    [path] = (tmp_path / "aws").iterdir()
    path.write_bytes(content)
    assert [each.key for each in cloud.pricing.reprice(offer)] == [offer.key]
    assert offer.key in {each.key for each in cloud.pricing.offers(REGION)}


def test_the_version_follows_the_profile_and_the_endpoint_but_not_the_keys(aws, cloud, open_cloud):
    renewed = {**aws.login, **aws.identity.issue(aws.account).variables}
    assert open_cloud(renewed).pricing.prices_version() == cloud.pricing.prices_version()
    others = [
        cloud,
        open_cloud(profile="lab"),
        open_cloud(regions=("us-west-2",)),
        open_cloud({**aws.login, "AWS_PROFILE": "lab"}),
        open_cloud({**aws.login, "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}),
    ]
    assert len({each.pricing.prices_version() for each in others}) == len(others)
    assert aws.calls == []


def test_a_group_in_the_settings_gives_the_enabled_regions(aws, open_cloud):
    assert open_cloud(regions=("us-east-1", "EU")).regions() == aws.catalog.regions


def test_an_empty_spot_feed_is_an_error(aws, cloud):
    aws.catalog.spot_history(REGION).clear()
    with pytest.raises(Throttled, match="no spot prices"):
        cloud.pricing.offers(REGION)


def test_only_a_slice_of_a_gpu_needs_the_grid_driver(aws, cloud):
    aws.catalog.set_price(REGION, "g6f.large", spot=0.05)
    grid = {offer.instance_type for offer in cloud.pricing.offers(REGION) if offer.driver == "grid"}
    assert grid == {"g6f.large"}


def test_a_region_that_does_not_answer_holds_up_no_other(aws, open_cloud, monkeypatch):
    monkeypatch.setattr(prices, "_READERS", 1)
    monkeypatch.setattr(prices, "_LONGEST_WAIT_S", 0.2)
    cloud = open_cloud()
    with ThreadPoolExecutor(1) as pool, aws.holding_reply("DescribeInstanceTypes") as asked:
        held = pool.submit(cloud.pricing.offers, "eu-west-1")
        assert asked.wait(30)
        assert cloud.pricing.offers(REGION) and not held.done()
