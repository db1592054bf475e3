import math
from types import SimpleNamespace

import pytest

from gpud.clouds.aws import launch
from gpud.clouds.errors import Invalid, NotFound, OutcomeUnknown
from tests.clouds.aws.shortcuts import REGION, cheapest, sent
from tests.clouds.driving import delete_all, launch_running, once_ready, saved_image, stop_fully
from tests.clouds.specs import OWNER, new_spec, new_tags

ABROAD = "us-west-2"


@pytest.fixture
def storage(aws):
    return aws.region(REGION).storage


@pytest.fixture
def snapshot_id(aws):
    """Someone's own, which is not gpud's to delete."""
    volume = aws.console(REGION, "CreateVolume", AvailabilityZone=f"{REGION}a", Size=500)
    made = aws.console(REGION, "CreateSnapshot", VolumeId=volume["VolumeId"])
    aws.console(REGION, "DeleteVolume", VolumeId=volume["VolumeId"])
    return made["SnapshotId"]


@pytest.fixture
def pauses(aws, monkeypatch):
    """A launch's pauses take no time, and EC2 knows of every image after the second."""
    taken = []

    def sleep(seconds):
        taken.append(seconds)
        if len(taken) == 2:
            aws.delays.new_image = 0

    monkeypatch.setattr(launch, "time", SimpleNamespace(sleep=sleep))
    return taken


def test_a_vendor_s_image_gives_its_size_login_and_driver(cloud, storage):
    amazon = "Deep Learning OSS Nvidia Driver AMI GPU PyTorch 2.7 (Amazon Linux 2023) 20260101"
    storage.publish(amazon, 30, "/lab/image")
    for reference, facts in {
        "deep-learning": (75, "x86_64", "ubuntu", "standard"),
        "deep-learning-arm": (75, "arm64", "ubuntu", "standard"),
        "ubuntu-arm": (8, "arm64", "ubuntu", "none"),
        "ssm:/lab/image": (30, "x86_64", "ec2-user", "standard"),
        storage.publish("debian-12-amd64-20260101", 8): (8, "x86_64", "admin", "none"),
        storage.publish("our own", 500): (500, "x86_64", None, None),
    }.items():
        image = cloud.images.find_image(REGION, reference)
        assert (image.size_gb, image.arch, image.user, image.driver) == facts, reference


def test_an_image_that_cannot_serve_is_refused_with_the_cause(aws, cloud, storage, offer):
    for reference in ("ami-0123456789abcdef0", "snap-0123456789abcdef0", "ssm:/none"):
        with pytest.raises(NotFound):
            cloud.images.find_image(REGION, reference)
    with pytest.raises(Invalid, match="Windows"):
        cloud.images.find_image(REGION, storage.publish("server", 30, Platform="windows"))
    with pytest.raises(Invalid, match="a stop would erase it"):
        cloud.images.find_image(REGION, storage.publish("local", 30, BlockDeviceMappings=[]))
    with pytest.raises(Invalid, match="needs a disk of 500 GB"):
        cloud.launch(new_spec(offer, image_id=storage.publish("large", 500), disk_gb=100))
    assert aws.leftovers() == []


def test_a_snapshot_boots_here_and_abroad_and_only_it_remains(aws, cloud, offer, snapshot_id):
    image = once_ready(lambda: cloud.images.find_image(REGION, snapshot_id))
    assert launch_running(cloud, offer, image_id=image.id).disk_gb == image.size_gb == 500
    tags = new_tags()
    copy = once_ready(lambda: cloud.images.copy_image(image, REGION, ABROAD, tags))
    there = cheapest(cloud.pricing.offers(ABROAD), "g6.xlarge")
    assert launch_running(cloud, there, image_id=copy.id).disk_gb == 500
    for region in (REGION, ABROAD):
        delete_all(cloud, region)
    assert aws.leftovers() == [snapshot_id]


def test_the_image_that_booted_a_snapshot_is_not_taken_for_a_save(cloud, offer, snapshot_id):
    once_ready(lambda: cloud.images.find_image(REGION, snapshot_id))
    running = launch_running(cloud, offer, image_id=snapshot_id)
    [booted] = [each.id for each in cloud.resources(REGION, OWNER) if each.kind == "image"]
    assert saved_image(cloud, running, offer.arch, running.tags).id != booted


def test_a_launch_from_a_snapshot_waits_until_ec2_knows_the_image_that_it_registered(
    aws, cloud, offer, snapshot_id, pauses
):
    once_ready(lambda: cloud.images.find_image(REGION, snapshot_id))
    aws.delays.new_image = math.inf
    assert cloud.launch(new_spec(offer, image_id=snapshot_id)).disk_gb == 500
    assert len(sent(aws, "RegisterImage")) == 1


def test_a_saved_disk_that_ec2_denies_after_listing_it_is_not_called_gone(
    aws, cloud, offer, pauses
):
    image = saved_image(cloud, launch_running(cloud, offer), offer.arch, new_tags())
    aws.delays.new_image = math.inf
    aws.fail("RunInstances", "InvalidAMIID.Unavailable", 400, times=1)
    restored = cloud.launch(new_spec(offer, new_tags(generation=2), image_id=image.id))
    assert aws.instance(restored.id).params["ImageId"] == image.id


def test_an_image_that_is_really_gone_ends_the_wait(aws, cloud, offer, pauses):
    with pytest.raises(NotFound):
        cloud.launch(new_spec(offer, image_id="ami-0123456789abcdef0"))
    assert pauses == []
    image = saved_image(cloud, launch_running(cloud, offer), offer.arch, new_tags())
    aws.console(REGION, "DeregisterImage", ImageId=image.id)
    with pytest.raises(NotFound):
        cloud.launch(new_spec(offer, new_tags(generation=2), image_id=image.id))
    assert 0 < sum(pauses) < 60


def test_a_copy_whose_reply_is_lost_is_made_once_and_its_failure_is_told(aws, cloud, offer):
    image = saved_image(cloud, launch_running(cloud, offer), offer.arch, new_tags())
    tags = new_tags()
    aws.conditions.snapshots_fail, aws.delays.snapshot = True, 0
    aws.lose_reply("CopyImage")
    with pytest.raises(OutcomeUnknown):
        cloud.images.copy_image(image, REGION, ABROAD, tags)
    aws.delays.snapshot = math.inf
    assert not cloud.images.copy_image(image, REGION, ABROAD, tags).ready
    aws.delays.snapshot = 0
    with pytest.raises(Invalid, match="failed"):
        cloud.images.copy_image(image, REGION, ABROAD, tags)
    assert [each.kind for each in cloud.resources(ABROAD, OWNER)] == ["image", "snapshot"]
    assert cloud.images.find_image(REGION, image.id).ready


def test_a_running_instance_s_disk_grows_in_one_modification(aws, cloud, offer):
    running = launch_running(cloud, offer)
    for _ in range(2):
        cloud.disks.grow_disk(running, 300)
    assert len(sent(aws, "ModifyVolume")) == 1
    assert stop_fully(cloud, running).disk_gb == 300
