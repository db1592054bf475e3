"""One zone that no call can reach."""

import pytest
from msgspec.structs import replace

from gpud.clouds.errors import Throttled
from tests.clouds.driving import find, launch_running
from tests.clouds.gcp.shortcuts import REGION
from tests.clouds.specs import OWNER, new_spec, new_tags


@pytest.mark.parametrize("knows_api_versions", [True, False])
def test_a_zone_elsewhere_fails_no_listing(gcp, open_cloud, offer, knows_api_versions):
    gcp.conditions.knows_api_versions = knows_api_versions
    gcp.conditions.unreachable.add("asia-east1-a")
    cloud = open_cloud()
    instance = launch_running(cloud, offer)
    assert find(cloud, instance) == instance
    assert {each.id for each in cloud.resources(REGION, OWNER)} == set(gcp.leftovers())
    assert {each.zone[-1] for each in cloud.pricing.offers("asia-east1")} == {"b", "c"}
    assert any(each.holders for each in cloud.quotas.read_quotas(REGION))


def test_a_zone_of_the_region_is_named_beside_what_the_others_hold(gcp, cloud, offer):
    hidden = launch_running(cloud, offer)
    seen = launch_running(cloud, replace(offer, zone=f"{REGION}-c"), new_tags(machine="other"))
    gcp.add_stranger("box", f"{REGION}-c")
    gcp.conditions.unreachable.add(hidden.zone)
    for listing, ids in ((cloud.instances, {seen.id}), (cloud.resources, {seen.id, seen.disk_id})):
        with pytest.raises(Throttled, match=hidden.zone) as partly:
            listing(REGION, OWNER)
        assert partly.value.zones == {hidden.zone}
        assert {each.id for each in partly.value.found if "/" in each.id} == ids
    assert [each.name for each in cloud.adoption.unmanaged_vms(REGION, OWNER)] == ["box"]


def test_a_launch_into_it_is_not_left_in_doubt(gcp, cloud, offer):
    gcp.conditions.unreachable.add(offer.zone)
    with pytest.raises(Throttled, match=offer.zone):
        cloud.launch(new_spec(offer))
    assert gcp.leftovers() == []
