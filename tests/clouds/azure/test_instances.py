import time

import pytest
from msgspec.structs import replace

from gpud.clouds.azure import instances, launch
from gpud.clouds.errors import Invalid, OutcomeUnknown, Throttled
from gpud.remote.bundle import guard_bundle
from tests.clouds.azure.shortcuts import REGION, kinds, pick
from tests.clouds.driving import (
    delete_all,
    find,
    launch_running,
    over_ssh,
    retire,
    stop_fully,
    wait_for,
)
from tests.clouds.specs import OWNER, new_spec, new_tags
from tests.emulators.azure.wire import timestamp
from tests.support.waiting import eventually


def test_scenario_11_a_vm_that_powered_off_is_billing_until_it_is_deallocated(azure, cloud, offer):
    running = launch_running(cloud, offer)
    azure.power_off(running.id)
    halted = find(cloud, running)
    assert (halted.state, halted.stopped_at) == ("halted", None)
    azure.delays.operation = 3600
    cloud.stop(halted)
    assert find(cloud, running).state == "stopping"
    azure.hurry()
    assert find(cloud, running).state == "stopped"
    assert azure.instance(running.id).power == "deallocated"


def test_the_cause_of_a_stop_is_unknown_until_the_activity_log_has_it(azure, cloud, offer):
    running = launch_running(cloud, offer)
    azure.interrupt(running.id)
    assert wait_for(cloud, running, "stopped").cause == "preempted"
    cloud.start(running)
    wait_for(cloud, running, "running")
    azure.delays.activity_log = 3600
    azure.deallocate(running.id)
    assert find(cloud, running).cause is None
    azure.hurry()
    assert find(cloud, running).cause == "api"
    reads = azure.operations().count("eventtypes/values/read")
    find(cloud, running)
    assert azure.operations().count("eventtypes/values/read") == reads


def test_an_eviction_is_known_from_the_guard_while_the_log_is_behind(azure, cloud, offer):
    azure.run_vms()
    running = launch_running(cloud, offer)
    over_ssh(cloud, running, "gpud-guard install", input=guard_bundle().data, encoding=None)
    azure.delays.activity_log = 3600
    azure.interrupt(running.id, notice_s=60)
    eventually(lambda: cloud.stop_record(running))
    azure.hurry()
    assert wait_for(cloud, running, "stopped").cause == "preempted"
    assert azure.account.events == []


def test_a_listing_survives_an_unreadable_log_and_many_pages(azure, cloud, offer):
    azure.conditions.page_size = 1
    azure.fail("eventtypes/values/read", "AuthorizationFailed", 403)
    for name in "ab":
        stop_fully(cloud, launch_running(cloud, offer, new_tags(machine=name)))
    assert [each.state for each in cloud.instances(REGION, OWNER)] == ["stopped"] * 2
    assert {each.id for each in cloud.resources(REGION, OWNER)} == set(azure.leftovers())


def test_a_disk_set_to_go_with_its_vm_is_kept(azure, cloud, offer):
    running = launch_running(cloud, offer)
    storage = azure.instance(running.id).record["properties"]["storageProfile"]
    storage["osDisk"]["deleteOption"] = "delete"
    assert not find(cloud, running).disk_outlives
    retire(cloud, REGION)
    assert kinds(azure.leftovers()) == ["disks", "networksecuritygroups", "virtualnetworks"]


def test_a_running_machine_s_disk_does_not_grow_and_its_network_stays(cloud, offer):
    running = launch_running(cloud, offer)
    with pytest.raises(Invalid, match="stopped"):
        cloud.disks.grow_disk(running, 512)
    for each in cloud.resources(REGION, OWNER):
        if each.kind != "instance":
            with pytest.raises(Throttled):
                cloud.delete(each)


def test_a_new_memo_does_not_hide_why_a_vm_stopped_an_hour_ago(azure, cloud, open_cloud, offer):
    running = launch_running(cloud, offer)
    azure.interrupt(running.id)
    wait_for(cloud, running, "stopped")
    azure.account.events[0]["eventTimestamp"] = timestamp(time.time() - 3600)
    [vm] = [each for each in cloud.resources(REGION, OWNER) if each.kind == "instance"]
    cloud.recovery.write_memo(vm, "new")
    assert find(open_cloud(), running).cause == "preempted"


def test_a_memo_waits_for_a_stop_and_tags_a_disk_that_has_no_tags_yet(azure, cloud, offer):
    running = launch_running(cloud, offer, memo="old")
    del azure.instance(running.id).disk["tags"]
    vm, disk = cloud.resources(REGION, OWNER)[:2]
    assert (disk.id, disk.memo) == (running.disk_id, "old")
    cloud.recovery.write_memo(disk, "new")
    azure.delays.operation = 3600
    cloud.stop(running)
    with pytest.raises(Throttled):
        cloud.recovery.write_memo(vm, "new")
    azure.delays.operation = 0
    azure.hurry()
    retire(cloud, REGION)
    assert cloud.resources(REGION, OWNER)[0] == replace(disk, memo="new")


def test_a_reply_that_says_nothing_is_not_taken_for_an_empty_account(
    azure, cloud, open_cloud, offer
):
    running = launch_running(cloud, offer)
    for content in (b"{}", b'{"value": null}', b"<html>Sign in to the network</html>", b""):
        azure.reply_with("virtualMachines/read", content)
        for listing in (cloud.instances, cloud.resources, cloud.adoption.unmanaged_vms):
            with pytest.raises(OutcomeUnknown):
                listing(REGION, OWNER)
    with pytest.raises(OutcomeUnknown):
        open_cloud().host_keys(running)
    azure.heal()
    azure.reply_with("locations/operations/read", b"{}")
    assert cloud.launch(new_spec(offer)).state == "starting"


def test_a_booting_vm_that_shows_stopped_is_not_taken_for_halted(azure, cloud, offer, monkeypatch):
    for module in (launch, instances):
        monkeypatch.setattr(module, "VERDICT_WAIT_S", 0)
    azure.delays.allocation = 3600
    launched = cloud.launch(new_spec(offer))
    assert find(cloud, launched).state == "starting"
    azure.hurry()
    cloud.start(stop_fully(cloud, launched))
    assert find(cloud, launched).state == "starting"


def test_a_start_that_fails_only_for_an_extension_has_started_the_vm(azure, cloud):
    size = "Standard_NV6ads_A10_v5"
    azure.catalog.sizes[size].grid_branches = ()
    stopped = stop_fully(cloud, launch_running(cloud, pick(cloud, size)))
    cloud.start(stopped)
    assert find(cloud, stopped).state == "running"


def test_a_vm_that_is_deleted_while_it_deallocates_leaves_nothing(azure, cloud, offer):
    running = launch_running(cloud, offer)
    azure.instance(running.id).guest.has_shut_down = lambda _: not azure._compute.machines
    cloud.stop(running)
    delete_all(cloud, REGION)
    assert azure.leftovers() == []
