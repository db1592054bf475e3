import pytest

from gpud.clouds.errors import Invalid, NotFound
from gpud.clouds.sandbox import disk
from gpud.clouds.sandbox.disk import copy_disk
from tests.clouds.sandbox.rig import OWNER, REGION, new_tags

WEST = "sim-west"


async def test_a_disk_in_use_is_saved_as_it_was_and_boots_elsewhere_once_copied(rig):
    vm, tags = rig.up(rig.offer("a10g.scratch")), new_tags()
    await rig.run(vm, 'echo before >notes; touch "$GPUD_ROOT/scratch/cache"')
    image = rig.cloud.images.save_disk(REGION, vm.disk_id, "x86_64", tags)
    await rig.run(vm, "echo after >notes")
    assert rig.cloud.images.save_disk(REGION, vm.disk_id, "x86_64", tags) == image
    assert rig.cloud.images.find_image(REGION, image.id) == image
    with pytest.raises(NotFound):
        rig.cloud.images.find_image(WEST, image.id)

    copy = rig.cloud.images.copy_image(image, REGION, WEST, tags)
    rig.cloud.delete(rig.resource("image"))
    assert rig.cloud.images.copy_image(image, REGION, WEST, tags) == copy
    assert [each.id for each in rig.cloud.resources(WEST, OWNER)] == [copy.id]
    assert (copy.size_gb, copy.arch, copy.driver) == (50, "x86_64", "standard")
    restored = rig.up(rig.offer(region=WEST), "copy", copy.id, disk_gb=80)
    assert restored.disk_gb == 80
    assert await rig.run(restored, "cat notes") == "before\n"
    assert not (rig.root(restored) / "scratch/cache").exists()


async def test_plain_ubuntu_has_no_driver_until_its_disk_is_given_one(rig):
    image = rig.cloud.images.find_image(WEST, "ubuntu")
    assert rig.cloud.images.copy_image(image, WEST, REGION, new_tags()) == image
    vm = rig.up(image_id=image.id)
    assert (image.driver, vm.disk_gb) == ("none", image.size_gb)
    assert not (rig.root(vm) / "usr/bin/nvidia-smi").exists()
    assert rig.cloud.images.save_disk(REGION, vm.disk_id, "x86_64", new_tags()).driver == "none"
    (rig.root(vm) / "etc/nvidia-driver").write_text("570.86.15\n")
    vm = rig.start(rig.stop(vm))
    query = "nvidia-smi --query-gpu=driver_version --format=csv,noheader"
    assert await rig.run(vm, query) == "570.86.15\n"
    saved = rig.cloud.images.save_disk(REGION, vm.disk_id, "x86_64", new_tags())
    assert (saved.driver, saved.driver_version) == ("standard", "570.86.15")


def test_a_disk_grows_and_never_shrinks(rig):
    vm = rig.up()
    for _ in range(2):
        rig.cloud.disks.grow_disk(vm, 70)
    with pytest.raises(Invalid, match="cannot shrink"):
        rig.cloud.disks.grow_disk(vm, 60)
    assert rig.wait(vm, "running").disk_gb == 70
    assert rig.cloud.images.save_disk(REGION, vm.disk_id, "x86_64", new_tags()).size_gb == 70


def test_a_file_that_is_deleted_during_a_copy_does_not_fail_it(tmp_path, monkeypatch):
    source, copy_file = tmp_path / "disk", disk.copy_bytes
    source.mkdir()
    for name in ("kept", "passing"):
        (source / name).touch()

    def deleting_first(*arguments, **options):
        (source / "passing").unlink(missing_ok=True)
        copy_file(*arguments, **options)

    monkeypatch.setattr(disk, "copy_bytes", deleting_first)
    copy_disk(source, tmp_path / "image")
    assert [path.name for path in (tmp_path / "image").iterdir()] == ["kept"]
