"""What every cloud must do, with no exceptions for any of them."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import asyncssh
import pytest
from msgspec.structs import replace

from gpud.clouds.errors import (
    Invalid,
    LoginFailed,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    QuotaExceeded,
    Throttled,
)
from gpud.machines.gc import first_to_go
from gpud.remote.bundle import guard_bundle
from tests.clouds.driving import (
    cheapest,
    delete_all,
    find,
    ids,
    launch_running,
    once_ready,
    over_ssh,
    patiently,
    retire,
    saved_image,
    stop_fully,
    wait_for,
)
from tests.clouds.specs import OWNER, new_spec, new_tags
from tests.support.waiting import eventually

both_markets = pytest.mark.parametrize("market", ["spot", "on-demand"])


def test_the_account_and_the_version_of_its_prices_hold_across_daemons(harness, cloud):
    assert cloud.account() == harness.open().account() != ""
    assert cloud.pricing.prices_version() == harness.open().pricing.prices_version()


def test_offers_are_distinct_priced_and_in_the_region(harness, cloud):
    offers = cloud.pricing.offers(harness.region)
    assert harness.region in cloud.regions()
    assert {(offer.cloud, offer.region) for offer in offers} == {(cloud.name, harness.region)}
    assert len({offer.key for offer in offers}) == len(offers)
    assert min(offer.price_per_hour for offer in offers) > 0
    assert {offer.gpu for offer in offers} >= {harness.gpu, None}
    assert all(offer.risk is None or 0 <= offer.risk <= 1 for offer in offers)


@both_markets
def test_reprice_gives_the_type_and_market_in_every_zone(harness, cloud, offer):
    listed = {
        each.key: each.price_per_hour
        for each in cloud.pricing.offers(harness.region)
        if (each.instance_type, each.market) == (offer.instance_type, offer.market)
    }
    assert len(listed) > 1
    assert {
        each.key: each.price_per_hour for each in harness.open().pricing.reprice(offer)
    } == listed


@both_markets
def test_a_launch_becomes_a_running_instance_with_its_tags_and_disk(cloud, offer):
    spec = new_spec(offer, free_disk_gb=30)
    launched = cloud.launch(spec)
    running = wait_for(cloud, launched, "running")
    for instance in (launched, running):
        assert (instance.tags, instance.region) == (spec.tags, offer.region)
        assert instance.zone == offer.zone
        assert instance.can_stop and instance.can_start and instance.disk_outlives
    assert running.address and running.cause is None and running.stopped_at is None
    wanted_gb = cloud.traits.fees.image_gb + 30
    assert wanted_gb <= running.disk_gb < 2 * wanted_gb  # a size may be rounded up to a tier
    resources = cloud.resources(offer.region, OWNER)
    assert {(each.kind, each.id) for each in resources} >= {
        ("instance", running.id),
        ("disk", running.disk_id),
    }
    assert {each.tags for each in resources} == {spec.tags}


def test_a_repeat_with_the_same_token_gives_the_same_instance(harness, cloud, offer):
    spec = new_spec(offer)
    with ThreadPoolExecutor(3) as pool:
        launched = list(pool.map(cloud.launch, [spec] * 3))
    harness.set_capacity(offer, False)
    launched.append(harness.open().launch(spec))
    assert set(ids(launched)) == {launched[0].id}
    assert ids(cloud.instances(offer.region, OWNER)) == [launched[0].id]


def test_a_repeat_does_not_bring_back_a_deleted_instance(cloud, offer):
    spec = new_spec(offer)
    first = wait_for(cloud, cloud.launch(spec), "running")
    retire(cloud, offer.region)
    repeated = cloud.launch(spec)
    assert (repeated.id, repeated.state) == (first.id, "gone")


def test_one_owner_neither_sees_nor_removes_what_is_another_s(cloud, offer):
    ours = launch_running(cloud, offer)
    theirs = launch_running(cloud, offer, new_tags(owner=f"{OWNER}-2"))
    their_resources = cloud.resources(offer.region, theirs.tags.owner)
    assert ids(cloud.instances(offer.region, OWNER)) == [ours.id]
    assert not set(ids(cloud.resources(offer.region, OWNER))) & set(ids(their_resources))

    delete_all(cloud, offer.region)

    assert cloud.resources(offer.region, theirs.tags.owner) == their_resources
    assert find(cloud, theirs) == theirs


def test_another_region_lists_nothing(harness, cloud, offer):
    cloud.launch(new_spec(offer))
    elsewhere = harness.other_region
    assert cloud.instances(elsewhere, OWNER) == cloud.resources(elsewhere, OWNER) == []


@both_markets
def test_stop_and_start_keep_the_disk_and_can_be_repeated(cloud, offer):
    running = launch_running(cloud, offer)
    asked_at = int(time.time())
    stopped = stop_fully(cloud, running)
    cloud.stop(stopped)
    assert stopped.cause in ("api", None)
    assert (stopped.address, stopped.can_start) == (None, True)
    assert asked_at <= stopped.stopped_at <= time.time()
    assert cloud.stop_record(stopped) is None

    patiently(lambda: cloud.start(stopped))
    cloud.start(stopped)

    again = wait_for(cloud, stopped, "running")
    assert (again.disk_id, again.cause, again.stopped_at) == (running.disk_id, None, None)
    assert again.address


def test_a_preempted_instance_says_so_and_keeps_its_disk(harness, cloud, offer):
    running = launch_running(cloud, offer)
    harness.preempt(running)
    stopped = wait_for(cloud, running, "stopped")
    assert (stopped.cause, stopped.disk_id) == ("preempted", running.disk_id)
    retire(cloud, offer.region)
    assert running.disk_id in ids(cloud.resources(offer.region, OWNER))


def test_a_guest_power_off_stops_it_and_its_files_and_host_keys_last(harness, cloud, offer):
    harness.need_ssh()
    running = launch_running(cloud, offer)
    keys = eventually(lambda: cloud.host_keys(running))
    assert harness.gpu in over_ssh(cloud, running, "echo kept >note && nvidia-smi").stdout

    over_ssh(cloud, running, '"$GPUD_ROOT/usr/sbin/poweroff"')

    eventually(lambda: find(cloud, running).state in ("halted", "stopped"))
    assert find(cloud, running).cause == "guest"
    stopped = stop_fully(cloud, running)
    patiently(lambda: cloud.start(stopped))
    again = wait_for(cloud, stopped, "running")
    assert over_ssh(cloud, again, "cat note").stdout == "kept\n"
    assert cloud.host_keys(again) == keys


def test_the_guard_ends_the_billing_of_an_idle_instance_and_says_why(harness, cloud, offer):
    harness.need_ssh()
    began_at = int(time.time())
    policy = new_spec(offer).policy
    running = launch_running(cloud, offer, policy=policy.with_idle(1, policy))

    over_ssh(cloud, running, "gpud-guard install", input=guard_bundle().data, encoding=None)

    stopped = wait_for(cloud, running, "stopped")
    farewell = eventually(lambda: harness.open().stop_record(stopped))
    assert farewell.reason and began_at <= farewell.at <= time.time()
    assert stopped.cause != "preempted" and stopped.can_start


def test_each_instance_has_host_keys_of_its_own(cloud, offer):
    instances = [launch_running(cloud, offer, new_tags(machine=name)) for name in ("a", "b")]
    first, second = (eventually(lambda i=each: cloud.host_keys(i)) for each in instances)
    assert not set(first) & set(second)
    for line in first:
        assert asyncssh.import_public_key(line).export_public_key().decode().strip() == line


def test_a_saved_disk_boots_in_another_zone_with_its_files_and_new_keys(harness, cloud, offer):
    harness.need_ssh()
    old = launch_running(cloud, offer)
    old_keys = eventually(lambda: cloud.host_keys(old))
    over_ssh(cloud, old, "echo kept >note", check=True)
    retire(cloud, offer.region)

    image = saved_image(cloud, old, offer.arch, new_tags())
    elsewhere = next(each for each in cloud.pricing.reprice(offer) if each.zone != offer.zone)
    new = launch_running(cloud, elsewhere, new_tags(generation=2), image_id=image.id)

    assert over_ssh(cloud, new, "cat note").stdout == "kept\n"
    assert not set(cloud.host_keys(new)) & set(old_keys)
    assert new.disk_gb == old.disk_gb and new.disk_id != old.disk_id


def test_a_disk_in_use_is_saved_undisturbed_and_boots_in_another_region(harness, cloud, offer):
    harness.need_ssh()
    source = launch_running(cloud, offer)
    source_keys = eventually(lambda: cloud.host_keys(source))
    over_ssh(cloud, source, 'echo kept >note && echo same >"$GPUD_ROOT/run/boot"', check=True)

    image = saved_image(cloud, source, offer.arch, new_tags(machine="image"))

    assert find(cloud, source) == source
    assert over_ssh(cloud, source, 'echo later >note; cat "$GPUD_ROOT/run/boot"').stdout == "same\n"

    there, tags = harness.other_region, new_tags(machine="image")
    cloud.images.copy_image(image, offer.region, there, tags)
    copy = once_ready(lambda: harness.open().images.copy_image(image, offer.region, there, tags))
    assert cloud.images.copy_image(image, offer.region, there, tags) == copy
    copies = [each for each in cloud.resources(there, OWNER) if each.kind == "image"]
    assert len(copies) <= 1 and {each.tags for each in cloud.resources(there, OWNER)} <= {tags}

    abroad = cheapest(cloud.pricing.offers(there), harness.gpu)
    new = launch_running(cloud, abroad, new_tags(machine="twin"), image_id=copy.id)

    assert over_ssh(cloud, new, "cat note").stdout == "kept\n"
    assert not set(cloud.host_keys(new)) & set(source_keys)
    for region in (there, offer.region):
        delete_all(cloud, region)
    assert harness.leftovers() == []


def test_a_saved_image_is_found_by_its_id_and_boots_on_a_larger_disk(harness, cloud, offer):
    old = stop_fully(cloud, launch_running(cloud, offer))
    saved = saved_image(cloud, old, offer.arch, new_tags())
    retire(cloud, offer.region)

    found = harness.open().images.find_image(offer.region, saved.id)

    assert (found.id, found.ready, found.size_gb) == (saved.id, True, old.disk_gb)
    assert found.arch in (offer.arch, None) and saved.size_gb == old.disk_gb
    new = launch_running(cloud, offer, new_tags(generation=2), image_id=found.id, disk_gb=512)
    assert new.disk_gb == 512


@pytest.mark.parametrize("reference", ["default", "ubuntu"])
def test_the_named_images_are_found_and_boot(harness, cloud, offer, reference):
    image = cloud.images.find_image(offer.region, reference)
    assert (image.ready, image.arch) == (True, "x86_64")
    assert (image.driver == "none") == (reference == "ubuntu")
    assert harness.leftovers() == []
    assert launch_running(cloud, offer, image_id=image.id, disk_gb=256).disk_gb == 256


def test_a_reference_that_means_nothing_is_not_found(harness, cloud):
    for reference in ("no-such-image", "../a b?c=*"):
        with pytest.raises(NotFound):
            cloud.images.find_image(harness.region, reference)


def test_a_disk_grows_and_never_shrinks(cloud, offer):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    cloud.disks.grow_disk(stopped, 512)
    patiently(lambda: cloud.disks.grow_disk(stopped, 512))
    eventually(lambda: find(cloud, stopped).disk_gb == 512)
    with pytest.raises(Invalid):
        cloud.disks.grow_disk(find(cloud, stopped), 256)
    assert (find(cloud, stopped).disk_id, find(cloud, stopped).disk_gb) == (stopped.disk_id, 512)


def test_saving_again_with_the_same_token_gives_the_same_image(harness, cloud, offer):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    tags = new_tags()
    cloud.images.save_disk(offer.region, stopped.disk_id, offer.arch, tags)
    image = saved_image(harness.open(), stopped, offer.arch, tags)
    assert cloud.images.save_disk(offer.region, stopped.disk_id, offer.arch, tags) == image
    made = [each for each in cloud.resources(offer.region, OWNER) if each.tags == tags]
    assert [each.id for each in made if each.kind == "image"] == [image.id]
    assert len({each.kind for each in made}) == len(made)


def test_an_image_is_found_by_its_token_after_its_disk_has_gone(harness, cloud, offer):
    """A record from a backup repeats the save, and an error would discard the only copy."""
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    image = saved_image(cloud, stopped, offer.arch, tags := new_tags())

    def is_gone():
        own = [x for x in cloud.resources(offer.region, OWNER) if x.tags == stopped.tags]
        for each in first_to_go(own):
            patiently(partial(cloud.delete, each))
        return not any(each.kind == "disk" for each in own)

    eventually(is_gone)
    assert harness.open().images.save_disk(offer.region, stopped.disk_id, offer.arch, tags) == image


@both_markets
@pytest.mark.parametrize("state", ["starting", "running", "stopped"])
def test_removal_leaves_nothing(harness, cloud, offer, state):
    instance = cloud.launch(new_spec(offer))
    if state != "starting":
        instance = wait_for(cloud, instance, "running")
    if state == "stopped":
        saved_image(cloud, stop_fully(cloud, instance), offer.arch, new_tags())
    resources = cloud.resources(offer.region, OWNER)
    assert set(harness.leftovers()) == set(ids(resources))

    delete_all(cloud, offer.region)

    assert harness.leftovers() == []
    assert [each for each in cloud.instances(offer.region, OWNER) if each.state != "gone"] == []
    for resource in resources:
        cloud.delete(resource)  # deleting what is gone is no error


def test_deleting_just_the_instance_keeps_its_disk_and_brings_no_other(harness, cloud, offer):
    running = launch_running(cloud, offer)
    delete_all(cloud, offer.region, kinds=["instance"])
    left = cloud.resources(offer.region, OWNER)
    assert set(ids(left)) == set(harness.leftovers())
    lasting = ("network", "firewall", "identity")
    assert [each.id for each in left if each.kind not in lasting] == [running.disk_id]


def test_a_disk_that_is_in_use_cannot_be_deleted_yet(cloud, offer):
    launch_running(cloud, offer)
    [disk] = [each for each in cloud.resources(offer.region, OWNER) if each.kind == "disk"]
    with pytest.raises(Throttled):
        cloud.delete(disk)


def test_a_full_zone_refuses_a_launch_and_its_neighbour_does_not(harness, cloud, offer):
    harness.set_capacity(offer, False)
    with pytest.raises(NoCapacity):
        cloud.launch(new_spec(offer))
    assert cloud.instances(offer.region, OWNER) == []
    neighbour = next(each for each in cloud.pricing.reprice(offer) if each.zone != offer.zone)
    assert launch_running(cloud, neighbour).zone == neighbour.zone


@both_markets
def test_a_full_zone_refuses_a_start_and_the_instance_stays_stopped(harness, cloud, offer):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    harness.set_capacity(offer, False)
    with pytest.raises(NoCapacity):
        patiently(lambda: cloud.start(stopped))
    assert find(cloud, stopped) == stopped


@pytest.mark.parametrize("error", [QuotaExceeded, LoginFailed, Throttled, Invalid])
def test_a_refused_launch_starts_nothing_and_works_later(harness, cloud, offer, error):
    spec = new_spec(offer)
    with harness.launch_meeting(error), pytest.raises(error):
        cloud.launch(spec)
    assert cloud.instances(offer.region, OWNER) == []
    assert cloud.launch(spec).tags == spec.tags


def test_a_launch_whose_reply_is_lost_is_settled_by_repeating_it(harness, cloud, offer):
    spec = new_spec(offer)
    with harness.launch_meeting(OutcomeUnknown), pytest.raises(OutcomeUnknown):
        cloud.launch(spec)
    [listed] = cloud.instances(offer.region, OWNER)
    assert harness.open().launch(spec).id == listed.id
    assert ids(cloud.instances(offer.region, OWNER)) == [listed.id]


def test_what_is_gone_is_not_found(cloud, offer):
    instance = stop_fully(cloud, launch_running(cloud, offer))
    image = saved_image(cloud, instance, offer.arch, new_tags())
    delete_all(cloud, offer.region)
    for gone in (instance, replace(instance, id=instance.id[:-4] + "0000")):
        with pytest.raises(NotFound):
            cloud.start(gone)
        with pytest.raises(NotFound):
            cloud.stop(gone)
    with pytest.raises(NotFound):
        cloud.images.save_disk(offer.region, instance.disk_id, offer.arch, new_tags())
    with pytest.raises(NotFound):
        cloud.launch(new_spec(offer, image_id=image.id))


@both_markets
def test_a_launch_takes_from_its_quotas_what_was_foretold(harness, cloud, offer):
    before = cloud.quotas.needs(offer, cloud.quotas.read_quotas(offer.region))
    assert before
    for need in before:
        assert need.quota.cloud == cloud.name and need.quota.region in (offer.region, "")
        assert need.quota.used == 0 < need.amount <= need.quota.limit

    launch_running(cloud, offer)

    after = cloud.quotas.needs(offer, harness.open().quotas.read_quotas(offer.region))
    assert {n.quota.id: n.quota.used for n in after} == {n.quota.id: n.amount for n in before}
    assert any("lab" in holder for need in after for holder in need.quota.holders)


def test_a_quota_request_is_filed_once_and_followed_until_granted(harness, cloud, offer):
    quota = cloud.quotas.needs(offer, cloud.quotas.read_quotas(offer.region))[0].quota
    new_limit = quota.limit + 8

    request = cloud.quotas.request_quota(quota, new_limit)

    assert (request.quota.id, request.new_limit, request.status) == (quota.id, new_limit, "pending")
    assert harness.open().quotas.request_quota(quota, new_limit).id == request.id
    assert harness.open().quotas.follow_quota_request(request).status == "pending"
    harness.grant(request)
    eventually(lambda: cloud.quotas.follow_quota_request(request).status == "granted")
    now = {
        (each.region, each.id): each.limit
        for each in harness.open().quotas.read_quotas(offer.region)
    }
    assert now[quota.region, quota.id] == new_limit


def test_a_healthy_account_is_examined_with_no_fault_and_nothing_created(harness, cloud):
    findings = cloud.checks.run_checks(harness.region, OWNER)
    assert [each for each in findings if each.is_fine is False and each.topic != "prices"] == []
    fine = {each.topic for each in findings if each.is_fine}
    assert fine >= {"permissions", "network", "image", "self-stop"}
    assert all(each.detail for each in findings)
    assert harness.leftovers() == []
