import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
import psutil
import pytest
from msgspec import structs

from gpud.clouds import errors
from gpud.clouds.sandbox import controls
from gpud.clouds.sandbox.cloud import SandboxCloud
from gpud.clouds.sandbox.settings import SandboxSettings
from tests.clouds.sandbox.rig import OWNER, REGION, is_running, new_tags
from tests.support.waiting import eventually

CATALOG = (
    "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region,"
    "AvailabilityZone\ng6.xlarge,L4,1,4,16,0.9,0.25,us-east-2,use2-az3\n"
)
# Dies as by kill -9 just before, or just after, a launch puts its Nth file in place.
KILLED_LAUNCH = """
import itertools, os, pathlib, sys
import msgspec
from gpud.clouds.interface import LaunchSpec
from gpud.clouds.sandbox.cloud import SandboxCloud
from gpud.clouds.sandbox.settings import SandboxSettings

folder, spec, fatal = sys.argv[1:]
moments, replace = itertools.count(), os.replace
def pass_moment():
    if next(moments) == int(fatal):
        os.kill(os.getpid(), 9)
os.replace = lambda *paths: (pass_moment(), replace(*paths), pass_moment())
SandboxCloud(SandboxSettings(), pathlib.Path(folder)).launch(
    msgspec.json.decode(spec, type=LaunchSpec)
)
"""


def vm_processes(rig):
    pids = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_vm = {"gpud.clouds.sandbox.vm", str(rig.folder.resolve())} <= set(process.cmdline())
            pids += [process.pid] * is_vm
    return pids


def kinds(rig):
    return [resource.kind for resource in rig.cloud.resources(REGION, OWNER)]


def test_its_own_prices_say_that_they_are_invented(rig):
    offers = [offer for region in rig.cloud.regions() for offer in rig.cloud.pricing.offers(region)]
    assert all("invented" in offer.source for offer in offers)
    assert {offer.gpu for offer in offers} >= {None, "T4", "L4", "A10G", "A100-80GB", "H100-80GB"}
    assert len({offer.key for offer in offers}) == len(offers)
    repriced = [
        (offer.zone, offer.price_per_hour) for offer in rig.cloud.pricing.reprice(rig.offer())
    ]
    assert repriced == [("sim-east-a", 0.256), ("sim-east-b", 0.264)]


def test_a_catalog_is_read_again_when_it_changes_and_a_bad_one_is_invalid(rig):
    path = rig.base / "prices.csv"
    cloud = SandboxCloud(SandboxSettings(catalog=str(path)), rig.folder)
    with pytest.raises(errors.Invalid, match="cannot be read"):
        cloud.regions()
    path.write_text(CATALOG)
    assert cloud.regions() == ["us-east-2"]
    version, spot = cloud.pricing.prices_version(), cloud.pricing.offers("us-east-2")[1]
    assert (spot.cloud, spot.price_per_hour, spot.scratch_gb) == ("sandbox", 0.25, 0)
    path.write_text(CATALOG.replace("0.25", "0.375"))
    assert cloud.pricing.prices_version() != version
    assert [offer.price_per_hour for offer in cloud.pricing.reprice(spot)] == [0.375]
    path.write_text(CATALOG.replace("0.25", "cheap"))
    with pytest.raises(errors.Invalid, match="line 2: SpotPrice is 'cheap'"):
        cloud.pricing.offers("us-east-2")


def test_looking_creates_nothing(rig):
    assert rig.cloud.instances(REGION, OWNER) == kinds(rig) == controls.list_vms(rig.folder) == []
    controls.destroy_all(rig.folder)
    assert not rig.home.exists()


def test_launches_with_one_token_at_once_make_one_vm(rig):
    with ThreadPoolExecutor(6) as threads:
        launched = list(threads.map(rig.cloud.launch, [rig.spec()] * 6))
    assert len({instance.id for instance in launched}) == 1
    vm = rig.wait(launched[0], "running")
    eventually(lambda: vm_processes(rig) == [rig.view(vm).pid])
    assert rig.cloud.instances(REGION, "someone-else") == []
    assert rig.cloud.instances("sim-west", OWNER) == rig.cloud.resources("sim-west", OWNER) == []


@pytest.mark.parametrize("moment", [0, 1, 3, 4, 5])
async def test_a_launch_whose_caller_is_killed_gives_one_vm_when_repeated(rig, moment):
    spec = rig.spec()
    arguments = [rig.folder, msgspec.json.encode(spec), str(moment)]
    killed = subprocess.run([sys.executable, "-c", KILLED_LAUNCH, *arguments])
    assert killed.returncode == -signal.SIGKILL
    assert len(rig.cloud.instances(REGION, OWNER)) == (moment == 5)
    vm = rig.wait(rig.cloud.launch(spec), "running")
    assert await rig.run(vm, "echo up") == "up\n"
    assert kinds(rig) == ["instance", "disk"]
    eventually(lambda: vm_processes(rig) == [rig.view(vm).pid])


def test_deleting_an_instance_keeps_its_disk_and_spends_its_token(rig):
    spec = rig.spec()
    vm = rig.wait(rig.cloud.launch(spec), "running")
    view, instance, disk = rig.view(vm), rig.resource("instance"), rig.resource("disk")
    with pytest.raises(errors.Throttled, match="attached"):
        rig.cloud.delete(disk)
    for _ in range(2):
        rig.cloud.delete(instance)
    assert (kinds(rig), is_running(view.pid)) == (["disk"], False)
    assert rig.cloud.launch(spec).state == "gone"
    for call in (rig.cloud.start, rig.cloud.stop, rig.cloud.host_keys):
        with pytest.raises(errors.NotFound):
            call(vm)
    for _ in range(2):
        rig.cloud.delete(disk)
    assert (kinds(rig), os.path.exists(view.root)) == ([], False)


async def test_an_image_carries_the_files_to_a_vm_with_keys_of_its_own(rig):
    outside = rig.base / "outside"
    outside.mkdir()
    (outside / "file").touch()
    vm = rig.up()
    old_keys, tags = rig.host_keys(vm), new_tags()
    await rig.run(vm, f"mkdir ro; echo work >ro/notes; chmod 500 ro; mkfifo p; ln -s {outside} out")
    rig.cloud.delete(rig.resource("instance"))
    image = rig.cloud.images.save_disk(REGION, vm.disk_id, "x86_64", tags)
    rig.cloud.delete(rig.resource("disk"))
    assert image.ready
    assert rig.cloud.images.save_disk(REGION, vm.disk_id, "x86_64", tags) == image
    with pytest.raises(errors.NotFound):
        rig.cloud.launch(rig.spec(rig.offer(region="sim-west"), image_id=image.id))

    spec = structs.replace(rig.spec(rig.offer("t4.small"), image_id=image.id), free_disk_gb=1)
    restored = rig.cloud.launch(spec)
    assert rig.cloud.host_keys(restored) != old_keys
    restored = rig.wait(restored, "running")
    rig.cloud.delete(rig.resource("image"))
    assert (restored.disk_gb, rig.host_keys(restored) != old_keys) == (50, True)
    command = "cat ro/notes; readlink out; nvidia-smi --query-gpu=name --format=csv,noheader"
    assert await rig.run(restored, command) == f"work\n{outside}\nNVIDIA T4\n"
    assert (outside / "file").exists()


def test_what_cannot_be_launched_leaves_nothing(rig):
    with pytest.raises(errors.Invalid, match="does not sell"):
        rig.cloud.launch(rig.spec(structs.replace(rig.offer(), instance_type="x")))
    with pytest.raises(errors.NotFound):
        rig.cloud.launch(rig.spec(image_id="../elsewhere"))
    with pytest.raises(errors.NotFound):
        rig.cloud.images.save_disk(REGION, "disk-0", "x86_64", new_tags())
    assert kinds(rig) == []


@pytest.mark.parametrize(("folder", "message"), [("a:b", "PATH"), ("key/below", "cannot work in")])
def test_an_unusable_folder_is_invalid(rig, folder, message):
    with pytest.raises(errors.Invalid, match=message):
        SandboxCloud(SandboxSettings(), rig.base / folder).launch(rig.spec())


def test_a_full_zone_or_region_refuses_launches_and_starts(rig):
    first, second = rig.cloud.pricing.reprice(rig.offer())
    controls.set_capacity(rig.folder, first.zone, False)
    with pytest.raises(errors.NoCapacity):
        rig.cloud.launch(rig.spec(first))
    assert kinds(rig) == []
    spec = rig.spec(second)
    vm = rig.cloud.launch(spec)
    controls.set_capacity(rig.folder, REGION, False)
    assert rig.cloud.launch(spec).id == vm.id
    rig.stop(vm)
    with pytest.raises(errors.NoCapacity):
        rig.cloud.start(vm)
    controls.set_capacity(rig.folder, REGION, True)
    assert rig.start(vm).zone == second.zone


@pytest.mark.parametrize("error", [errors.QuotaExceeded, errors.LoginFailed, errors.Throttled])
def test_an_arranged_refusal_hits_only_its_calls_and_has_no_effect(rig, error):
    controls.fail_next(rig.folder, error, "launch", times=2)
    for _ in range(2):
        assert kinds(rig) == []
        with pytest.raises(error):
            rig.cloud.launch(rig.spec())
    controls.fail_next(rig.folder, error)
    with pytest.raises(error):
        rig.cloud.account()
    assert rig.cloud.launch(rig.spec()).state == "starting"


def test_an_unknown_outcome_comes_after_the_effect(rig):
    spec = rig.spec()
    controls.fail_next(rig.folder, errors.OutcomeUnknown)
    with pytest.raises(errors.OutcomeUnknown):
        rig.cloud.launch(spec)
    assert [vm.tags for vm in rig.cloud.instances(REGION, OWNER)] == [spec.tags]


def test_destroy_all_ends_running_and_booting_vms(rig):
    rig.up()
    rig.cloud.launch(rig.spec(name="booting"))
    controls.destroy_all(rig.folder)
    assert vm_processes(rig) == kinds(rig) == []


def test_examining_creates_nothing_and_names_a_folder_that_will_not_do(rig):
    assert {finding.is_fine for finding in rig.cloud.checks.run_checks(REGION, OWNER)} == {True}
    assert not rig.folder.exists()
    (rig.base / "file").touch()
    for folder in ("a:b", "file"):
        cloud = SandboxCloud(SandboxSettings(), rig.base / folder / "sandbox")
        [fault] = [
            finding for finding in cloud.checks.run_checks(REGION, OWNER) if not finding.is_fine
        ]
        assert folder in fault.detail
        assert "GPUD_HOME" in fault.fix
