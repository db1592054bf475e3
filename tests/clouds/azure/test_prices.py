"""Offers and quotas."""

import json

import pytest

from gpud.clouds.errors import Invalid, Throttled
from tests.clouds.azure.shortcuts import REGION, T4, finding, pick
from tests.clouds.driving import launch_running, stop_fully
from tests.emulators.azure.access import OWNER
from tests.emulators.azure.catalog import Size
from tests.emulators.vm import Hardware
from tests.support.needs import reference_file

T4_FAMILY = "Standard NCASv3_T4 Family"
EIGHT_CPUS = "Standard_NC8as_T4_v3"


def shortfalls(cloud, offer):
    return {
        n.quota.id: n.shortfall
        for n in cloud.quotas.needs(offer, cloud.quotas.read_quotas(offer.region))
    }


def test_the_real_list_of_sizes_gives_zones_slices_and_restrictions(azure, cloud):
    real = json.loads(reference_file("azure_api/vm_list_skus_northeurope_gpu.json").read_text())
    azure.catalog.real_skus["northeurope"] = real
    azure.catalog.sizes["Standard_NC6s_v3"] = Size("standardNCSv3Family", 6, 3.0)
    offers = {(o.instance_type, o.zone): o for o in cloud.pricing.offers("northeurope")}
    assert T4 not in {name for name, _ in offers}  # priced, but not sold there
    assert {zone for name, zone in offers if "A10" in name} == {"northeurope-2", "northeurope-3"}
    sixth = offers["Standard_NV6ads_A10_v5", "northeurope-2"]
    assert (sixth.gpu_count, sixth.vram_gb, sixth.driver) == (1 / 6, 4, "grid")
    assert (sixth.generations, sixth.unfit) == (("V1", "V2"), None)
    assert "NotAvailableForSubscription" in offers["Standard_NC6s_v3", "northeurope-1"].unfit
    assert "retired" in offers["Standard_NC6s_v3", "northeurope"].unfit


def test_a_size_closed_in_every_zone_launches_outside_them(azure, cloud):
    azure.catalog.restricted[REGION, T4] = ["1", "2", "3"]
    [offer] = [each for each in cloud.pricing.reprice(pick(cloud)) if not each.unfit]
    assert launch_running(cloud, offer).zone == REGION


def test_an_unpriced_size_is_no_offer_and_is_named(azure, cloud):
    azure.catalog.sizes[T4].price = None
    assert T4 not in {each.instance_type for each in cloud.pricing.offers(REGION)}
    assert T4 in finding(cloud, "prices").detail


def test_a_feed_that_is_down_is_an_error_and_a_missing_risk_is_not(azure, cloud, open_cloud):
    assert (pick(cloud).risk, pick(cloud).risk_note) == (0.25, "5-10% an hour")
    assert pick(cloud, market="on-demand").risk is None
    azure.fail("resources/action")
    assert pick(open_cloud()).risk is None
    azure.fail("prices")
    with pytest.raises(Throttled, match="price feed"):
        cloud.pricing.offers(REGION)


def test_what_regions_share_is_fetched_once(azure, cloud):
    for region in cloud.regions():
        cloud.pricing.offers(region)
    assert azure.operations().count("resources/action") == 1


def test_reprice_sees_a_new_price(azure, cloud, offer):
    azure.catalog.set_price(REGION, T4, spot=1.4)
    assert {each.price_per_hour for each in cloud.pricing.reprice(offer)} == {1.4}


def test_scenario_18_headroom_is_limit_less_use_and_stopped_vms_hold_it(azure, cloud):
    empty, half_used, restricted, free = regions = azure.catalog.regions
    for region, limit in zip(regions, (0, 8, 32, 32), strict=True):
        azure.conditions.quotas[region, "lowPriorityCores"] = limit
    azure.catalog.restricted[restricted, EIGHT_CPUS] = None
    stop_fully(cloud, launch_running(cloud, pick(cloud, region=half_used)))
    offers = {region: pick(cloud, EIGHT_CPUS, region=region) for region in regions}
    short = {r: shortfalls(cloud, each)["lowPriorityCores"] for r, each in offers.items()}
    assert short == {empty: 8, half_used: 4, restricted: 0, free: 0}
    assert [region for region, each in offers.items() if each.unfit] == [restricted]
    assert cloud.quotas.read_quotas(half_used)[0].holders == ("lab (stopped): 4 vCPUs",)
    assert launch_running(cloud, offers[free])


def test_scenario_19_a_family_quota_of_zero_leaves_spot_open(azure, cloud, offer):
    azure.conditions.quotas[REGION, T4_FAMILY] = 0
    assert shortfalls(cloud, offer) == {"lowPriorityCores": 0}
    assert shortfalls(cloud, pick(cloud, market="on-demand")) == {"cores": 0, T4_FAMILY: 4}
    assert launch_running(cloud, offer)


def test_scenario_19_a_quota_that_cannot_be_read_is_unknown_and_still_tried(azure, cloud, offer):
    azure.confine("gpud", OWNER)
    [need] = cloud.quotas.needs(offer, cloud.quotas.read_quotas(REGION))
    assert (need.quota.limit, need.shortfall) == (None, 0)
    assert launch_running(cloud, offer)


def test_the_real_quotas_are_matched_however_azure_spells_them(azure, cloud, offer, open_cloud):
    azure.quotas.real_usages = json.loads(
        reference_file("azure_api/vm_list_usage.json").read_text()
    )
    assert shortfalls(open_cloud(), offer) == {"lowPriorityCores": 1}
    a100 = pick(cloud, "Standard_NC24ads_A100_v4", "on-demand")
    assert shortfalls(open_cloud(), a100) == {"cores": 14, "StandardNCADSA100v4Family": 24}
    assert "NCASv3_T4 on-demand" in {each.name for each in cloud.quotas.read_quotas(REGION)}


def test_a_refused_request_says_why_and_support_can_still_grant_it(azure, cloud):
    quota = next(each for each in cloud.quotas.read_quotas(REGION) if each.id == T4_FAMILY)
    request = cloud.quotas.request_quota(quota, 500)
    azure.decide_quota(request.id, refusal="ContactSupport")
    denied = cloud.quotas.follow_quota_request(request)
    assert denied.status == "denied" and "ContactSupport" in denied.detail
    azure.conditions.quotas[REGION, T4_FAMILY] = 500
    assert cloud.quotas.follow_quota_request(denied).status == "granted"


def test_a_family_with_spaces_in_its_name_is_asked_for_or_sent_to_the_portal(azure, cloud):
    quota = next(each for each in cloud.quotas.read_quotas(REGION) if each.id == T4_FAMILY)
    request = cloud.quotas.request_quota(quota, 500)
    assert cloud.quotas.request_quota(quota, 500).id == request.id
    azure.decide_quota(request.id)
    assert cloud.quotas.follow_quota_request(request).status == "granted"
    azure.conditions.refuses_compact_quota_names = True
    with pytest.raises(Invalid, match=f"Azure portal.*{T4_FAMILY}.*600"):
        cloud.quotas.request_quota(quota, 600)


def test_a_size_that_only_azure_s_list_has_is_offered_as_that_describes_it(
    azure, cloud, open_cloud
):
    for name, cpus, gpus in (
        ("ND96is_noIB_H100_v5", 96, 8),
        ("ND96is_MI300X_v5", 96, 8),
        ("NC64ds_xl_RTXPRO6000BSE_v6", 64, 1),
        ("NC8ads_Unheard_v9", 8, 1),
    ):
        size = Size(f"standard{name}Family", cpus, 50, Hardware("", gpus), memory_gb=1234)
        azure.catalog.sizes[f"Standard_{name}"] = size
    offers = {
        each.instance_type: each for each in cloud.pricing.offers(REGION) if each.market != "spot"
    }
    h100 = offers["Standard_ND96is_noIB_H100_v5"]
    assert (h100.gpu, h100.gpu_count, h100.memory_gb, h100.unfit) == ("H100-80GB", 8, 1234, None)
    assert launch_running(cloud, h100)
    assert "standardND96is_noIB_H100_v5Family" in shortfalls(open_cloud(), h100)
    half = offers["Standard_NC64ds_xl_RTXPRO6000BSE_v6"]
    assert (half.gpu_count, half.vram_gb, half.driver) == (0.5, 48, "grid")
    amd = offers["Standard_ND96is_MI300X_v5"]
    assert (amd.gpu, amd.vram_gb) == ("MI300X", 192) and "AMD" in amd.unfit
    assert "Standard_NC8ads_Unheard_v9" not in offers
