import pytest

from gpud.clouds.aws.connection import Connection
from tests.clouds.aws.shortcuts import REGION, cheapest
from tests.support.waiting import eventually


def risk(cloud):
    return cheapest(cloud.pricing.offers(REGION), "g5.xlarge").risk


def test_prices_do_not_wait_for_the_ratings_which_then_outlast_the_daemon(aws, open_cloud):
    cloud = open_cloud(advisor_url=aws.advisor_url)
    with aws.holding_reply("Advisor") as asked:
        assert risk(cloud) is None
        eventually(asked.is_set)
    rated = eventually(lambda: risk(cloud))
    aws.advisor_data = None
    assert risk(open_cloud(advisor_url=aws.advisor_url)) == rated


@pytest.mark.parametrize("data", [None, b"<html>"])
def test_a_missing_or_broken_file_leaves_offers_unrated(aws, open_cloud, caplog, data):
    aws.advisor_data = data
    cloud = open_cloud(advisor_url=aws.advisor_url)
    cloud.pricing.offers(REGION)
    eventually(lambda: "ratings were not refreshed" in caplog.text)
    assert risk(cloud) is None


def test_with_a_custom_endpoint_only_a_url_in_the_settings_is_fetched(aws, open_cloud, monkeypatch):
    fetched = []
    monkeypatch.setattr(Connection, "download", lambda _, url: fetched.append(url) or b"")
    open_cloud().pricing.offers(REGION)
    open_cloud(aws.keys.variables, endpoint_url=aws.url).pricing.offers(REGION)
    open_cloud(advisor_url=aws.advisor_url).pricing.offers(REGION)
    assert eventually(lambda: fetched) == [aws.advisor_url]
