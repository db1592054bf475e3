"""A saved disk must start in the firmware that it has a loader for."""

import pytest

from gpud.offers.compatibility import incompatibility
from tests.clouds.aws.shortcuts import REGION, cheapest, launch_by_hand
from tests.clouds.driving import launch_running, once_ready, retire, saved_image, wait_for
from tests.clouds.specs import OWNER, new_tags


def publish(aws, boot_mode):
    return aws.region(REGION).storage.publish("our own", 8, BootMode=boot_mode)


def boots(aws, cloud, offer, image_id):
    return aws.instance(launch_running(cloud, offer, image_id=image_id).id).is_bootable


@pytest.mark.parametrize("boot_mode", [None, "uefi", "uefi-preferred"])
def test_a_disk_that_has_outlived_its_instance_keeps_its_boot_mode(aws, cloud, offer, boot_mode):
    running = launch_running(cloud, offer, image_id=publish(aws, boot_mode))
    aws.console(REGION, "TerminateInstances", InstanceIds=[running.id])
    retire(cloud, REGION)
    image = saved_image(cloud, running, offer.arch, new_tags())
    assert boots(aws, cloud, offer, image.id)
    assert aws.region(REGION).storage.image(image.id)["BootMode"] == (boot_mode or "legacy-bios")


@pytest.mark.parametrize(("boot_mode", "is_retired"), [(None, False), ("uefi", True)])
def test_a_disk_with_no_tag_takes_its_instance_s_mode(aws, cloud, offer, boot_mode, is_retired):
    """gpud 0.2.0 launched such disks, and an adopted one is the same."""
    launch_by_hand(aws, offer, new_tags(), ImageId=publish(aws, boot_mode))
    running = wait_for(cloud, *cloud.instances(REGION, OWNER), "running")
    if is_retired:
        retire(cloud, REGION)
    assert boots(aws, cloud, offer, saved_image(cloud, running, offer.arch, new_tags()).id)


@pytest.mark.parametrize("boot_mode", [None, "uefi"])
def test_someone_s_snapshot_boots_as_their_image_of_it_does_or_else_by_default(
    aws, cloud, offer, boot_mode
):
    vm = launch_by_hand(aws, offer, ImageId=publish(aws, boot_mode))
    snapshot_id = aws.console(REGION, "CreateSnapshot", VolumeId=vm.volume_id)["SnapshotId"]
    once_ready(lambda: cloud.images.find_image(REGION, snapshot_id))
    if boot_mode:
        devices = [{"DeviceName": "/dev/sda1", "Ebs": {"SnapshotId": snapshot_id}}]
        theirs = {"Name": "theirs", "RootDeviceName": "/dev/sda1", "BootMode": boot_mode}
        aws.console(REGION, "RegisterImage", **theirs, BlockDeviceMappings=devices)
    assert boots(aws, cloud, offer, snapshot_id)


def test_a_type_with_only_a_bios_is_passed_over_for_an_image_that_needs_uefi(aws, cloud, offer):
    aws.catalog.sell(REGION, "p4d.24xlarge", [offer.zone])
    aws.catalog.set_price(REGION, "p4d.24xlarge", spot=9)
    bios_only = cheapest(cloud.pricing.offers(REGION), "p4d.24xlarge")
    needs_uefi = cloud.images.find_image(REGION, publish(aws, "uefi"))
    assert "uefi" in (incompatibility(needs_uefi, bios_only, None, "its disk") or "")
    assert incompatibility(needs_uefi, offer, None, "its disk") is None
    assert (
        incompatibility(cloud.images.find_image(REGION, "default"), bios_only, None, "its disk")
        is None
    )
