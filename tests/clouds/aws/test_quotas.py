import pytest
from msgspec.structs import replace

from gpud.clouds.errors import Invalid, LoginFailed
from tests.clouds.aws.shortcuts import REGION, cheapest, launch_by_hand, sent
from tests.clouds.driving import launch_running, stop_fully
from tests.clouds.specs import new_spec, new_tags
from tests.support.waiting import eventually

G_SPOT = "L-3819A6DF"


def by_name(cloud, region=REGION):
    return {quota.name: quota for quota in cloud.quotas.read_quotas(region)}


def test_a_real_account_s_limits_are_read_as_vcpus(aws, cloud):
    aws.region("us-east-2").quotas.serve_real_listing()
    quotas = by_name(cloud, "us-east-2")
    assert {name: (each.id, each.limit) for name, each in quotas.items()} == {
        "G and VT spot": (G_SPOT, 0),
        "G and VT on-demand": ("L-DB2E81BA", 0),
        "P spot": ("L-7212CCBC", 0),
        "P5 spot": ("L-C4BD4855", 0),
        "P on-demand": ("L-417A185B", 0),
        "Standard spot": ("L-34B43A08", 32),
        "Standard on-demand": ("L-1216C47A", 32),
    }
    assert {each.unit for each in quotas.values()} == {"vCPUs"}


def test_a_quota_that_was_never_applied_has_its_default(aws, cloud):
    aws.region(REGION).quotas.are_defaults = True
    aws.conditions.quotas[REGION, G_SPOT] = 8
    assert by_name(cloud)["G and VT spot"].limit == 8


@pytest.mark.parametrize(
    ("has_p5_pool", "pools"),
    [(True, [["P spot"], ["P5 spot"], []]), (False, [["P spot"]] * 3)],
)
def test_p5_is_apart_only_where_it_has_a_quota(aws, cloud, offer, has_p5_pool, pools):
    aws.region(REGION).quotas.has_p5_pool = has_p5_pool
    quotas = cloud.quotas.read_quotas(REGION)
    types = ("p4d.24xlarge", "p5en.48xlarge", "p6-b200.48xlarge")
    needs = [cloud.quotas.needs(replace(offer, instance_type=name), quotas) for name in types]
    assert [[need.quota.name for need in each] for each in needs] == pools


def test_use_counts_everyone_s_running_instances_and_open_requests(aws, cloud, offer):
    aws.conditions.quotas[REGION, G_SPOT] = 10
    stop_fully(cloud, launch_running(cloud, offer, new_tags(machine="stopped")))
    launch_running(cloud, offer)
    cpu = launch_by_hand(aws, cheapest(cloud.pricing.offers(REGION), "m5.large"))
    ended = launch_by_hand(aws, offer, spot_type="persistent")
    aws.conditions.full.add(REGION)
    aws.console(REGION, "TerminateInstances", InstanceIds=[ended.id])
    eventually(lambda: ended.request.state == "open")

    quotas = by_name(cloud)

    assert {name: set(each.holders) for name, each in quotas.items() if each.used} == {
        "G and VT spot": {"lab of ada: 4 vCPUs", f"{ended.request.id} (requested): 4 vCPUs"},
        "Standard on-demand": {f"{cpu.id}: 2 vCPUs"},
    }
    [need] = cloud.quotas.needs(offer, list(quotas.values()))
    assert (need.quota.used, need.amount, need.shortfall) == (8, 4, 2)


@pytest.mark.parametrize(
    ("operation", "code", "status"),
    [
        ("GetServiceQuota", "AccessDeniedException", 400),
        ("GetServiceQuota", "TooManyRequestsException", 429),
        ("GetServiceQuota", "InternalError", 500),
        ("DescribeInstances", "UnauthorizedOperation", 403),
    ],
)
def test_an_unreadable_quota_is_unknown_and_in_no_launch_s_way(
    aws, cloud, offer, operation, code, status
):
    aws.fail(operation, code, status)
    quotas = cloud.quotas.read_quotas(REGION)
    assert {each.limit for each in quotas} == {None}
    assert len(sent(aws, operation)) == 1
    assert [need.shortfall for need in cloud.quotas.needs(offer, quotas)] == [0]
    assert cloud.launch(new_spec(offer)).state == "starting"


def test_an_expired_login_is_not_taken_for_unknown_quotas(aws, cloud):
    aws.keys.is_expired = True
    with pytest.raises(LoginFailed):
        cloud.quotas.read_quotas(REGION)


def test_an_open_request_serves_a_smaller_one_and_bars_a_larger(aws, cloud):
    aws.conditions.quotas[REGION, G_SPOT] = 0
    quota = by_name(cloud)["G and VT spot"]
    first = cloud.quotas.request_quota(quota, 8)
    assert cloud.quotas.request_quota(quota, 4) == first
    with pytest.raises(Invalid, match="8 vCPUs of G and VT spot in us-east-1 is still open"):
        cloud.quotas.request_quota(quota, 16)
    aws.decide_quota_request(first.id, "DENIED")
    assert cloud.quotas.request_quota(quota, 16).id != first.id


def test_a_request_s_status_follows_aws_and_a_closed_case_goes_by_the_limit(aws, cloud):
    aws.conditions.quotas[REGION, G_SPOT] = 0
    request = cloud.quotas.request_quota(by_name(cloud)["G and VT spot"], 8)
    for status, limit, expected in [
        ("CASE_OPENED", None, ("pending", "case opened")),
        ("NOT_APPROVED", None, ("denied", "not approved")),
        ("CASE_CLOSED", 4, ("denied", "case closed; the limit is 4")),
        ("CASE_CLOSED", 8, ("granted", "case closed; the limit is 8")),
    ]:
        aws.decide_quota_request(request.id, status, limit)
        followed = cloud.quotas.follow_quota_request(request)
        assert (followed.status, followed.detail) == expected
