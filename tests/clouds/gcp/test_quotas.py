import json

import pytest

from gpud.clouds.errors import Invalid
from tests.clouds.driving import launch_running, stop_fully
from tests.clouds.gcp.shortcuts import REGION, finding, last_call, offer_of
from tests.clouds.specs import new_spec
from tests.support.needs import reference_file

_GLOBAL = "", "GPUS_ALL_REGIONS"
_SPOT_L4, _SPOT_H100 = "PREEMPTIBLE_NVIDIA_L4_GPUS", "PREEMPTIBLE_NVIDIA_H100_GPUS"
_H100 = "GPUS_PER_GPU_FAMILY:NVIDIA_H100"


def needs_of(cloud, offer):
    return {
        need.quota.id: need
        for need in cloud.quotas.needs(offer, cloud.quotas.read_quotas(offer.region))
    }


def shortfalls(cloud, offer):
    return {name: need.shortfall for name, need in needs_of(cloud, offer).items()}


def test_scenario_19_a_global_limit_of_zero_blocks_gpus_alone(gcp, cloud, offer):
    gcp.conditions.quotas[_GLOBAL] = 0
    assert shortfalls(cloud, offer) == {_SPOT_L4: 0, "GPUS_ALL_REGIONS": 1}
    assert shortfalls(cloud, offer_of(cloud, "e2-standard-2")) == {"CPUS": 0, "CPUS_ALL_REGIONS": 0}


def test_scenario_19_no_global_limit_and_only_standard_quota_do_not_block(gcp, cloud, offer):
    gcp.conditions.quotas |= {_GLOBAL: None, (REGION, _SPOT_L4): 0}
    assert shortfalls(cloud, offer) == {"NVIDIA_L4_GPUS": 0}
    cloud.launch(new_spec(offer))
    assert needs_of(cloud, offer)["NVIDIA_L4_GPUS"].quota.holders == ("lab: 1 GPU",)
    [preemptible] = [each for each in cloud.quotas.read_quotas(REGION) if each.id == _SPOT_L4]
    assert "never again" in preemptible.caution


def test_scenario_19_denied_reads_are_unknown(gcp, cloud, offer):
    gcp.conditions.denied |= {
        "compute.regions.list",
        "compute.projects.get",
        "cloudquotas.quotas.get",
    }
    assert {quota.limit for quota in cloud.quotas.read_quotas(REGION)} == {None}
    assert shortfalls(cloud, offer) == {_SPOT_L4: 0, "GPUS_ALL_REGIONS": 0}


def test_a_real_region(gcp, cloud):
    region = json.loads(reference_file("gcp_api/region_us-central1.json").read_text())
    gcp.reply_with("regions.list", {"items": [region]})
    gcp.conditions.quotas |= {_GLOBAL: None, ("", "CPUS_ALL_REGIONS"): None}
    expected = {
        ("g2-standard-4", "spot"): {_SPOT_L4: 0},
        ("g2-standard-4", "on-demand"): {"NVIDIA_L4_GPUS": 1},
        ("n1-standard-8+2xt4", "spot"): {"PREEMPTIBLE_NVIDIA_T4_GPUS": 1, "CPUS": 0},
        ("a2-highgpu-1g", "spot"): {"NVIDIA_A100_GPUS": 1},
        ("a3-highgpu-8g", "on-demand"): {_H100: 0},
    }
    assert {kind: shortfalls(cloud, offer_of(cloud, *kind)) for kind in expected} == expected
    disks = finding(cloud, "quota")
    assert disks.is_fine is False and "50 GB" in disks.detail


def test_the_use_of_a_newer_gpu_is_counted_from_running_instances(gcp, cloud):
    offer = offer_of(cloud, "a3-highgpu-8g", "on-demand")
    running = launch_running(cloud, offer)
    assert shortfalls(cloud, offer)[_H100] == 8
    assert shortfalls(cloud, offer_of(cloud, "a3-highgpu-8g", "on-demand", "us-east1"))[_H100] == 0
    stop_fully(cloud, running)
    assert shortfalls(cloud, offer)[_H100] == 0


def test_with_no_quota_for_a_newer_gpu_spot_needs_the_preemptible_one(gcp, cloud):
    gcp.conditions.quotas |= {(REGION, _H100): 0, (REGION, _SPOT_H100): 0}
    assert shortfalls(cloud, offer_of(cloud, "a3-highgpu-1g"))[_SPOT_H100] == 1


@pytest.mark.parametrize("quota_id", [_H100, _SPOT_H100, "GPUS_ALL_REGIONS", "CPUS"])
def test_a_request_can_be_denied_and_filed_again(gcp, cloud, quota_id):
    def quota():
        return next(each for each in cloud.quotas.read_quotas(REGION) if each.id == quota_id)

    request = cloud.quotas.request_quota(quota(), 200)
    assert last_call(gcp, "quotaPreferences.patch").body["contactEmail"] == gcp.identity.email
    gcp.quotas.decide(request.id, is_granted=False)
    assert cloud.quotas.follow_quota_request(request).status == "denied"
    again = cloud.quotas.request_quota(quota(), 100)
    gcp.quotas.decide(again.id)
    assert (cloud.quotas.follow_quota_request(again).status, quota().limit) == ("granted", 100)
    with pytest.raises(Invalid, match="already 100"):
        cloud.quotas.request_quota(quota(), 4)


@pytest.mark.parametrize(
    ("reason", "named"),
    [("NOT_ENOUGH_USAGE_HISTORY", "too new"), ("NO_VALID_BILLING_ACCOUNT", "billing account")],
)
def test_a_request_that_is_sure_to_be_denied_is_not_filed(gcp, cloud, reason, named):
    gcp.conditions.quota_ineligibility = reason
    with pytest.raises(Invalid, match=named):
        cloud.quotas.request_quota(cloud.quotas.read_quotas(REGION)[-1], 500)
    assert gcp.quotas.preferences == {}
