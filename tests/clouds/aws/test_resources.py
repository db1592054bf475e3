import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpud.clouds.errors import Invalid, OutcomeUnknown, Throttled
from tests.clouds.aws.shortcuts import REGION, cheapest, launch_by_hand, sent
from tests.clouds.driving import delete_all, launch_running, retire, saved_image, stop_fully
from tests.clouds.specs import OWNER, new_tags
from tests.support.waiting import eventually


def only(cloud, kind):
    [resource] = [each for each in cloud.resources(REGION, OWNER) if each.kind == kind]
    return resource


def replacement_of(aws, instance):
    """What EC2 launches when someone terminates a spot instance and not its request."""
    aws.console(REGION, "TerminateInstances", InstanceIds=[instance.id])
    return eventually(
        lambda: [i for i in aws.instances() if i.id != instance.id and i.state == "running"]
    )[0]


def test_the_request_is_cancelled_before_the_instance_is_terminated(aws, cloud, offer):
    launch_running(cloud, offer)
    instance = only(cloud, "instance")
    aws.fail("CancelSpotInstanceRequests", times=1)
    with pytest.raises(OutcomeUnknown):
        cloud.delete(instance)
    assert sent(aws, "TerminateInstances") == []
    cloud.delete(instance)
    assert aws.operations()[-2:] == ["CancelSpotInstanceRequests", "TerminateInstances"]
    eventually(lambda: aws.instances() == [])


@pytest.mark.parametrize("is_stopped", [False, True])
def test_an_untagged_replacement_and_its_disk_are_listed_and_removed(aws, cloud, offer, is_stopped):
    original = launch_running(cloud, offer)
    replacement = replacement_of(aws, original)
    [listed] = [each for each in cloud.instances(REGION, OWNER) if each.state != "gone"]
    assert (listed.id, listed.tags) == (replacement.id, original.tags)
    if is_stopped:
        stop_fully(cloud, listed)

    retire(cloud, REGION)
    disks = {each.id for each in cloud.resources(REGION, OWNER) if each.kind == "disk"}
    assert disks == {original.disk_id, replacement.volume_id}
    delete_all(cloud, REGION)
    assert aws.leftovers() == []


def test_a_disk_that_goes_while_it_is_tagged_does_not_save_the_request(aws, cloud, offer):
    replacement = replacement_of(aws, launch_running(cloud, offer))
    request = only(cloud, "request")
    aws.fail("CreateTags", "InvalidVolume.NotFound", 400)
    with pytest.raises(Throttled):
        cloud.delete(request)
    assert sent(aws, "CancelSpotInstanceRequests") == []

    aws.conditions.full.add(REGION)
    with ThreadPoolExecutor() as pool:
        with aws.holding_reply("DescribeVolumes") as has_looked:
            deleting = pool.submit(cloud.delete, request)
            has_looked.wait()
            aws.console(REGION, "TerminateInstances", InstanceIds=[replacement.id])
        deleting.result()
    assert len(sent(aws, "CancelSpotInstanceRequests")) == 1


def test_a_request_that_waits_for_room_is_listed_and_never_fulfilled(aws, cloud, offer):
    running = launch_running(cloud, offer)
    aws.conditions.full.add(REGION)
    aws.console(REGION, "TerminateInstances", InstanceIds=[running.id])
    eventually(lambda: aws.instances() == [])
    cloud.delete(only(cloud, "request"))
    aws.conditions.full.clear()
    assert aws.instances() == []


@pytest.mark.parametrize(
    ("spot_type", "kind"), [(None, "instance"), ("one-time", "instance"), ("persistent", "request")]
)
def test_a_disk_that_was_set_to_go_with_its_instance_is_kept(aws, cloud, offer, spot_type, kind):
    instance = launch_by_hand(aws, offer, new_tags(), spot_type)
    eventually(lambda: instance.state == "running")
    if kind == "request":
        stop_fully(cloud, cloud.instances(REGION, OWNER)[0])
    cloud.delete(only(cloud, kind))
    eventually(lambda: aws.instances() == [])
    assert instance.volume_id in aws.leftovers()
    assert only(cloud, "disk").id == instance.volume_id


def test_the_user_s_own_volume_and_instance_are_left_alone(aws, cloud, offer):
    running = launch_running(cloud, offer)
    other = launch_by_hand(aws, offer, spot_type="persistent")
    volume_id = aws.console(REGION, "CreateVolume", AvailabilityZone=offer.zone, Size=9)["VolumeId"]
    aws.console(
        REGION, "AttachVolume", InstanceId=running.id, VolumeId=volume_id, Device="/dev/sdf"
    )
    delete_all(cloud, REGION)
    assert set(aws.leftovers()) == {volume_id, *other.parts}


@pytest.mark.parametrize("kind", ["snapshot", "disk", "interface", "firewall"])
def test_what_is_still_in_use_is_throttled(cloud, offer, kind):
    saved_image(cloud, stop_fully(cloud, launch_running(cloud, offer)), "x86_64", new_tags())
    with pytest.raises(Throttled):
        cloud.delete(only(cloud, kind))


@pytest.mark.parametrize(
    ("instance_type", "arch", "boot_mode", "next_type"),
    [
        ("g6.xlarge", "x86_64", "uefi-preferred", "p4d.24xlarge"),  # which has no UEFI
        ("m6g.large", "arm64", "uefi", "g5g.xlarge"),
    ],
)
def test_a_saved_disk_boots_on_other_types_of_its_architecture(
    aws, cloud, instance_type, arch, boot_mode, next_type
):
    aws.catalog.set_price(REGION, next_type, spot=9)
    offers = cloud.pricing.offers(REGION)
    old = launch_running(cloud, cheapest(offers, instance_type))
    (aws.instance(old.id).guest.home / "note").write_text("kept")
    retire(cloud, REGION)
    image = saved_image(cloud, old, arch, new_tags())

    [registered] = sent(aws, "RegisterImage")
    assert (registered["Architecture"], registered["BootMode"]) == (arch, boot_mode)
    new = launch_running(cloud, cheapest(offers, next_type), image_id=image.id)
    assert (aws.instance(new.id).guest.home / "note").read_text() == "kept"
    assert new.disk_outlives


def test_an_image_is_not_ready_while_its_snapshot_is_pending(aws, cloud, offer):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    aws.delays.snapshot = math.inf
    tags = new_tags()
    assert not any(
        cloud.images.save_disk(REGION, stopped.disk_id, "x86_64", tags).ready for _ in "123"
    )
    assert (len(sent(aws, "CreateSnapshot")), sent(aws, "RegisterImage")) == (1, [])


@pytest.mark.parametrize("operation", ["CreateSnapshot", "RegisterImage"])
def test_a_lost_reply_while_saving_makes_nothing_twice(aws, cloud, offer, operation):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    tags = new_tags()
    aws.lose_reply(operation)
    with pytest.raises(OutcomeUnknown):
        saved_image(cloud, stopped, "x86_64", tags)
    assert saved_image(cloud, stopped, "x86_64", tags).id == only(cloud, "image").id
    assert only(cloud, "snapshot").tags == tags


def test_a_listing_that_is_behind_while_saving_makes_nothing_twice(aws, cloud, offer):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    tags = new_tags()
    aws.delays.snapshot = 0
    aws.list_nothing("DescribeSnapshots", times=2)
    aws.list_nothing("DescribeImages", times=5)
    assert saved_image(cloud, stopped, "x86_64", tags).id == only(cloud, "image").id
    assert len(sent(aws, "CreateSnapshot")) == 1
    assert "InvalidAMIName.Duplicate" in {call.error for call in aws.calls}


def test_a_failed_snapshot_is_reported_and_the_disk_stays(aws, cloud, offer):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    aws.conditions.snapshots_fail = True
    with pytest.raises(Invalid, match="failed: Given key ID"):
        saved_image(cloud, stopped, "x86_64", new_tags())
    assert {stopped.disk_id, only(cloud, "snapshot").id} <= set(aws.leftovers())
