import math
from contextlib import suppress

import pytest

from gpud.clouds.errors import Invalid, NotFound, Throttled
from tests.clouds.driving import delete_all, launch_running, saved_image
from tests.clouds.gcp.shortcuts import REGION
from tests.clouds.specs import OWNER, new_tags

_UBUNTU = "projects/ubuntu-os-cloud/global/images/ubuntu-2404-lts-amd64-v20260101"


def kinds(cloud):
    return sorted(each.kind for each in cloud.resources(REGION, OWNER) if each.kind != "firewall")


@pytest.mark.parametrize(
    "reference",
    [
        "ubuntu-os-cloud/ubuntu-2404-lts-amd64",
        "ubuntu-os-cloud/ubuntu-2404-lts-amd64-v20260101",
        "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64",
        f"https://www.googleapis.com/compute/v1/{_UBUNTU}",
    ],
)
def test_the_ways_to_name_an_image(cloud, reference):
    assert cloud.images.find_image(REGION, reference).id == _UBUNTU


def test_a_snapshot_boots_with_nothing_made_from_it(gcp, cloud, offer):
    source = launch_running(cloud, offer)
    (gcp.instance(source.id).guest.home / "note").write_text("kept")
    gcp.delays.snapshot = 0
    disk = f"zones/{source.disk_id.replace('/', '/disks/')}"
    gcp.console("POST", "global/snapshots", {"name": "mine", "sourceDisk": disk})
    image = cloud.images.find_image(REGION, "mine")
    new = launch_running(cloud, offer, image_id=image.id)
    assert (gcp.instance(new.id).guest.home / "note").read_text() == "kept"
    delete_all(cloud, REGION)
    assert gcp.leftovers() == [image.id]


def test_an_image_holds_the_disk_as_it_was_at_the_first_call(gcp, cloud, offer):
    source, tags = launch_running(cloud, offer), new_tags()
    note = gcp.instance(source.id).guest.home / "note"
    note.write_text("first")
    cloud.images.save_disk(REGION, source.disk_id, offer.arch, tags)
    note.write_text("later")
    image = saved_image(cloud, source, offer.arch, tags)
    assert kinds(cloud) == ["disk", "image", "instance"]  # the snapshot would bill a second time
    new = launch_running(cloud, offer, image_id=image.id)
    assert (gcp.instance(new.id).guest.home / "note").read_text() == "first"


@pytest.mark.parametrize("step", ["snapshots", "images"])
def test_scenario_30_a_failed_save_keeps_the_disk_and_the_earlier_image(gcp, cloud, offer, step):
    source = launch_running(cloud, offer)
    earlier = saved_image(cloud, source, offer.arch, new_tags())
    gcp.conditions.failing.add(step)
    with pytest.raises(Invalid, match="could not be made"):
        saved_image(cloud, source, offer.arch, new_tags())
    assert cloud.images.find_image(REGION, earlier.id).ready and source.disk_id in gcp.leftovers()
    assert {each.id for each in cloud.resources(REGION, OWNER)} == set(gcp.leftovers())


def test_scenario_30_a_save_that_hangs_is_never_ready_and_is_begun_once(gcp, cloud, offer):
    source, tags = launch_running(cloud, offer), new_tags()
    gcp.delays.snapshot = math.inf
    assert not any(
        cloud.images.save_disk(REGION, source.disk_id, offer.arch, tags).ready for _ in "ab"
    )
    assert kinds(cloud) == ["disk", "instance", "snapshot"]


def test_a_deleted_image_is_not_waited_for(cloud, offer):
    source, tags = launch_running(cloud, offer), new_tags()
    saved_image(cloud, source, offer.arch, tags)
    delete_all(cloud, REGION, kinds=["image"])
    with pytest.raises(NotFound):
        cloud.images.save_disk(REGION, source.disk_id, offer.arch, tags)


def test_a_snapshot_that_came_too_soon_is_asked_for_again(gcp, cloud, open_cloud, offer):
    source, tags = launch_running(cloud, offer), new_tags()
    gcp.delays.snapshot, gcp.storage.throttled_snapshots = 0, 3
    for each in (cloud, open_cloud()):  # the second as after a restart
        for _ in range(4):
            with suppress(Throttled):
                each.images.save_disk(REGION, source.disk_id, offer.arch, tags)
    assert saved_image(each, source, offer.arch, tags).ready
    assert kinds(cloud) == ["disk", "image", "instance"]
