import math

import pytest

from gpud.clouds.errors import Invalid, NoCapacity, OutcomeUnknown, QuotaExceeded, Throttled
from gpud.clouds.gcp import instances
from tests.clouds.driving import delete_all, find, launch_running, stop_fully, wait_for
from tests.clouds.gcp.shortcuts import REGION, last_call, offer_of
from tests.clouds.specs import OWNER, new_spec, new_tags


def test_every_kind_of_offer_is_accepted_with_the_gpus_that_it_names(gcp, cloud):
    offers = cloud.pricing.offers(REGION)
    kinds = {(o.instance_type[:2], o.gpu, o.market): o for o in reversed(offers)}
    assert len(kinds) == 19
    gcp.delays.transition = 0
    gcp.conditions.quotas[REGION, "CPUS"] = 200
    for offer in [*kinds.values(), offer_of(cloud, "n1-standard-32+4xt4")]:
        launched = cloud.launch(new_spec(offer))
        assert (launched.instance_type, launched.market) == (offer.instance_type, offer.market)
        record = gcp.instance(launched.id).record
        attached = record.get("guestAccelerators", ())
        assert sum(each["acceleratorCount"] for each in attached) == offer.gpu_count
        assert (record["scheduling"]["provisioningModel"] == "SPOT") == (offer.market == "spot")
        gcp.console("DELETE", record["selfLink"])


def test_a_vm_has_an_identity_only_if_one_is_named(gcp, cloud, open_cloud, offer):
    assert "serviceAccounts" not in gcp.instance(cloud.launch(new_spec(offer)).id).record
    email = "lab@example-project.iam.gserviceaccount.com"
    named = open_cloud(service_account=email).launch(new_spec(offer))
    assert [each["email"] for each in gcp.instance(named.id).record["serviceAccounts"]] == [email]


def test_the_longest_machine_name_makes_valid_names(cloud, offer):
    tags = new_tags(machine="0_" * 30)
    assert launch_running(cloud, offer, tags).tags == tags


@pytest.mark.parametrize("error", [NoCapacity, QuotaExceeded])
def test_scenario_10_a_refusal_leaves_only_a_listed_firewall_rule(gcp, cloud, offer, error):
    if error is NoCapacity:
        gcp.conditions.full.add(REGION)
    else:
        gcp.conditions.quotas[REGION, "SSD_TOTAL_GB"] = 10
    with pytest.raises(error):
        cloud.launch(new_spec(offer))
    assert gcp.operations().count("instances.insert") == 1
    [left] = cloud.resources(REGION, OWNER)
    assert (left.kind, [left.id]) == ("firewall", gcp.leftovers())
    delete_all(cloud, REGION)
    assert gcp.leftovers() == []


def test_a_type_withdrawn_from_a_zone_is_no_capacity_there(gcp, cloud, offer):
    attached = offer_of(cloud, "n1-standard-4+1xt4")
    gcp.catalog.unsold |= {(offer.zone, "g2-standard-4"), (attached.zone, "nvidia-tesla-t4")}
    for each in (offer, attached):
        with pytest.raises(NoCapacity):
            cloud.launch(new_spec(each))


def test_a_verdict_that_comes_late_shows_in_the_listing(gcp, cloud, offer, monkeypatch):
    monkeypatch.setattr(instances, "VERDICT_WAIT_S", 0)
    gcp.delays.transition = math.inf
    launched = cloud.launch(new_spec(offer))
    assert launched.state == find(cloud, launched).state == "starting"
    gcp.conditions.full.add(REGION)
    gcp.delays.transition = 0
    assert wait_for(cloud, launched, "gone").cause == "no_capacity"


def test_only_trouble_after_the_request_leaves_the_outcome_in_doubt(gcp, cloud, offer):
    spec = new_spec(offer)
    gcp.fail("routes.list", times=1)
    with pytest.raises(Throttled):
        cloud.launch(spec)
    gcp.throttle("zoneOperations.get", times=1)
    with pytest.raises(OutcomeUnknown):
        cloud.launch(spec)
    assert [cloud.launch(spec).id] == [each.id for each in gcp.instances()]


def test_a_reply_that_is_no_operation_leaves_the_outcome_in_doubt(gcp, cloud, offer):
    gcp.reply_with("instances.insert", "<html>")
    with pytest.raises(OutcomeUnknown):
        cloud.launch(new_spec(offer))


def test_image_families_are_tried_in_order(open_cloud, offer):
    deep = "deeplearning-platform-release/common-cu129-ubuntu-2404-nvidia-580"
    cloud = open_cloud(image_families=("ubuntu-os-cloud/retired", deep))
    assert cloud.images.find_image(REGION, "default").driver_version == "580"
    assert launch_running(cloud, offer, free_disk_gb=30).disk_gb == 50 + 30
    with pytest.raises(Invalid, match="image_families"):
        open_cloud(image_families=("ubuntu-os-cloud/retired",)).launch(new_spec(offer))


def test_a_stop_says_that_local_ssd_is_discarded(gcp, cloud):
    running = launch_running(cloud, offer_of(cloud, "a2-ultragpu-1g"))
    assert "/mnt/scratch" in gcp.instance(running.id).metadata["user-data"]
    stop_fully(cloud, running)
    assert last_call(gcp, "instances.stop").query["discardLocalSsd"] == "true"


@pytest.mark.parametrize("gpu", ["v100", "p4"])
def test_a_gpu_that_the_open_module_cannot_drive_boots_an_image_without_it(gcp, cloud, gpu):
    instance = launch_running(cloud, offer_of(cloud, f"n1-standard-4+1x{gpu}"))
    assert gcp.instance(instance.id).disk["id"] not in gcp.storage.with_open_module


def test_the_withdrawn_p100_is_not_offered(cloud):
    assert "P100" not in {offer.gpu for offer in cloud.pricing.offers(REGION)}


def test_a_hyperdisk_has_no_performance_that_is_billed(gcp, cloud):
    disk = gcp.instance(launch_running(cloud, offer_of(cloud, "g4-standard-48")).id).disk
    assert (disk["provisionedIops"], disk["provisionedThroughput"]) == ("3000", "140")


def test_a_token_whose_operations_have_often_failed_gets_a_new_one(gcp, cloud, offer):
    spec, gcp.delays.transition = new_spec(offer), 0
    gcp.conditions.full.add(REGION)
    for _ in range(6):
        with pytest.raises(NoCapacity):
            cloud.launch(spec)
    gcp.conditions.full.clear()
    assert cloud.launch(spec).state == "running"


@pytest.mark.parametrize("is_taken", [True, False])
def test_a_spot_vm_gets_two_minutes_of_notice_and_is_told_so(gcp, cloud, offer, is_taken):
    gcp.conditions.takes_notice_duration, gcp.delays.notice = is_taken, math.inf
    instance = launch_running(cloud, offer)
    gcp.interrupt(instance.id)
    emulated = gcp.instance(instance.id)
    assert emulated.is_preempted and (emulated.state == "running") == is_taken
    assert emulated.metadata.get("gpud-notice-s") == ("120" if is_taken else None)
    gcp.delays.notice = 0
    assert wait_for(cloud, instance, "stopped").cause == "preempted"
