import pytest

from gpud.clouds.errors import Invalid, NotFound, QuotaExceeded, Throttled
from tests.clouds.azure.shortcuts import REGION, T4, company_images, kinds, pick, writes
from tests.clouds.driving import find, launch_running, once_ready, saved_image, stop_fully, wait_for
from tests.clouds.specs import new_spec, new_tags


def test_scenario_30_a_failed_snapshot_spares_the_source_and_the_last_one(azure, cloud, offer):
    source = stop_fully(cloud, launch_running(cloud, offer))
    previous = saved_image(cloud, source, offer.arch, new_tags())
    azure.conditions.snapshots_fail = True
    with pytest.raises(Invalid, match="source is unchanged"):
        saved_image(cloud, source, offer.arch, new_tags())
    assert cloud.images.find_image(REGION, previous.id) == previous
    cloud.start(source)
    assert wait_for(cloud, source, "running").disk_id == source.disk_id


def test_a_snapshot_is_not_ready_until_all_its_data_is_there(azure, cloud, offer):
    source, tags = launch_running(cloud, offer), new_tags()
    azure.delays.copy = 3600
    image = cloud.images.save_disk(REGION, source.disk_id, offer.arch, tags)
    assert not image.ready and find(cloud, source) == source
    with pytest.raises(Throttled):
        cloud.launch(new_spec(offer, image_id=image.id))
    azure.hurry()
    image = cloud.images.save_disk(REGION, source.disk_id, offer.arch, tags)
    assert (image.ready, image.generation, image.driver) == (True, "V2", "standard")
    with pytest.raises(NotFound, match="not in westus2"):
        cloud.images.find_image("westus2", image.id)
    assert not cloud.images.copy_image(image, REGION, "westus2", tags).ready


def test_a_refused_restore_leaves_no_new_disk(azure, cloud, offer):
    source = launch_running(cloud, offer)
    image = saved_image(cloud, source, offer.arch, new_tags())
    azure.conditions.quotas[REGION, "lowPriorityCores"] = 4
    with pytest.raises(QuotaExceeded):
        cloud.launch(new_spec(offer, image_id=image.id))
    assert kinds(azure.leftovers()).count("disks") == 1 and source.disk_id in azure.leftovers()


def test_a_restore_that_was_throttled_goes_on_from_its_disk(azure, cloud, offer):
    image = saved_image(cloud, launch_running(cloud, offer), offer.arch, new_tags())
    spec = new_spec(offer, image_id=image.id)
    azure.throttle("virtualMachines/write", times=1)
    with pytest.raises(Throttled):
        cloud.launch(spec)
    assert wait_for(cloud, cloud.launch(spec), "running").disk_gb == image.size_gb


def test_latest_is_the_highest_version_by_number(cloud):
    image = cloud.images.find_image(REGION, "microsoft-dsvm:ubuntu-2204:2204-gen2:latest")
    assert (image.id.rpartition(":")[2], image.size_gb) == ("24.04.202610010", 150)


def test_a_company_s_own_images_are_found_and_boot(azure, cloud, offer):
    for reference in company_images(azure):
        image = cloud.images.find_image(REGION, reference)
        assert (image.size_gb, image.generation) == (500, "V2")
        assert launch_running(cloud, offer, image_id=image.id).disk_gb == 500
        with pytest.raises(NotFound):
            cloud.images.find_image("westus2", reference)


@pytest.mark.parametrize("state", ["Generalized", "Specialized"])
def test_a_gallery_image_that_needs_trusted_launch_boots_with_it(azure, cloud, offer, state):
    _, reference = company_images(azure, state, "TrustedLaunch")
    running = launch_running(cloud, offer, image_id=reference)
    security = azure.instance(running.id).record["properties"]["securityProfile"]
    assert security["uefiSettings"]["secureBootEnabled"] is False  # for the NVIDIA driver


def test_a_trusted_launch_disk_is_saved_and_keeps_its_type_in_another_region(azure, cloud, offer):
    _, reference = company_images(azure, security="TrustedLaunch")
    source, tags = launch_running(cloud, offer, image_id=reference), new_tags()
    image = saved_image(cloud, source, offer.arch, new_tags())
    copy = once_ready(lambda: cloud.images.copy_image(image, REGION, "westus2", tags))
    restored = launch_running(cloud, pick(cloud, region="westus2"), image_id=copy.id)
    security = azure.instance(restored.id).record["properties"]["securityProfile"]
    assert security["securityType"] == "TrustedLaunch"


def test_an_image_whose_security_the_size_lacks_is_refused_first(azure, cloud):
    azure.catalog.sizes[T4].capabilities["TrustedLaunchDisabled"] = True
    for security, words in (
        ("TrustedLaunch", "Trusted Launch"),
        ("ConfidentialVM", "confidential"),
    ):
        _, reference = company_images(azure, security=security)
        with pytest.raises(Invalid, match=words):
            cloud.launch(new_spec(pick(cloud), image_id=reference))
    assert writes(azure) == []


def test_one_disk_s_snapshots_are_copied_singly_and_oldest_first(azure, cloud, offer):
    source, tags = launch_running(cloud, offer), [new_tags() for _ in range(4)]
    images = [saved_image(cloud, source, offer.arch, new_tags()) for _ in tags]

    def copy(number):
        return cloud.images.copy_image(images[number], REGION, "westus2", tags[number]).ready

    azure.delays.copy = 3600
    assert [copy(1), copy(3), copy(2)] == [False] * 3
    for done in ([False, False], [False, True], [True, True]):
        azure.hurry()
        assert [copy(3), copy(2)] == done
    with pytest.raises(Invalid, match=r"in the order.*save it again"):
        copy(0)
