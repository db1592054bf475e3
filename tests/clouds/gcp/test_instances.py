import math
import time

import pytest

from gpud.clouds.errors import Throttled
from gpud.vm.common.host import Host, Launch
from gpud.vm.guard.providers.notices import Notices
from tests.clouds.driving import find, launch_running, retire, stop_fully, wait_for
from tests.clouds.gcp.shortcuts import REGION
from tests.clouds.specs import OWNER, new_tags


def test_each_stop_has_its_own_cause(gcp, cloud, open_cloud, offer):
    instance = launch_running(cloud, offer)
    ways = [
        ("preempted", lambda: gcp.interrupt(instance.id)),
        ("guest", lambda: gcp.power_off(instance.id)),
        ("api", lambda: cloud.stop(instance)),
        ("other", lambda: gcp.power_off(instance.id, "compute.instances.hostError")),
        ("api", lambda: gcp.power_off(instance.id, "suspend")),
    ]
    for cause, end in ways:
        end()
        stopped = wait_for(cloud, instance, "stopped")
        assert stopped.cause == cause and stopped.stopped_at
        assert find(open_cloud(), instance) == stopped
        cloud.start(stopped)
        assert find(cloud, instance).state == "running"


def test_a_power_off_that_follows_a_preemption_is_still_a_preemption(gcp, cloud, offer):
    instance = launch_running(cloud, offer)
    gcp.interrupt(instance.id)
    gcp.power_off(instance.id)
    assert wait_for(cloud, instance, "stopped").cause == "preempted"


def test_the_cause_of_a_stop_is_asked_for_once(gcp, cloud, offer):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    gcp.calls.clear()
    assert find(cloud, stopped) == stopped
    assert gcp.operations() == ["instances.aggregatedList"]


def test_an_instance_is_listed_though_its_cause_may_not_be_read(gcp, cloud, offer):
    gcp.conditions.denied.add("compute.zoneOperations.list")
    assert stop_fully(cloud, launch_running(cloud, offer)).cause is None


def test_a_start_while_it_is_stopping_is_for_later(gcp, cloud, offer):
    instance = launch_running(cloud, offer)
    gcp.delays.transition = math.inf
    cloud.stop(instance)
    assert find(cloud, instance).state == "stopping"
    with pytest.raises(Throttled):
        cloud.start(instance)


def test_listings_follow_every_page(gcp, cloud, offer):
    ids = {launch_running(cloud, offer, new_tags(machine=name)).id for name in "abc"}
    gcp.conditions.page_size = 2
    assert {each.id for each in cloud.instances(REGION, OWNER)} == ids
    assert {each.id for each in cloud.resources(REGION, OWNER)} == set(gcp.leftovers())


def test_a_disk_set_to_go_with_its_instance_is_kept(gcp, cloud, offer):
    instance = launch_running(cloud, offer)
    path = f"zones/{instance.id.replace('/', '/instances/')}/setDiskAutoDelete"
    gcp.console("POST", path, deviceName="persistent-disk-0", autoDelete="true")
    assert not find(cloud, instance).disk_outlives
    retire(cloud, REGION)
    assert instance.disk_id in gcp.leftovers()


def test_guest_attributes_are_not_polled_past_their_limit(gcp, cloud, offer):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    assert cloud.host_keys(stopped) == cloud.host_keys(stopped) == []
    assert gcp.operations().count("instances.getGuestAttributes") == 1


def test_host_keys_come_from_guest_attributes_only_without_a_console(gcp, cloud, offer):
    instance = launch_running(cloud, offer)
    emulated = gcp.instance(instance.id)
    emulated.attributes["hostkeys/ssh-ed25519"] = "AAAAother"
    assert cloud.host_keys(instance) == [emulated.guest.host_key]
    assert cloud.host_keys(stop_fully(cloud, instance)) == ["ssh-ed25519 AAAAother"]


def test_asked_again_it_adds_the_keys_that_google_s_agent_put_in_their_place(gcp, cloud, offer):
    gcp.delays.old_host_keys = math.inf
    instance = launch_running(cloud, offer)
    present = gcp.instance(instance.id).guest.host_key
    assert present not in cloud.host_keys(instance)
    assert present in cloud.host_keys(instance)


def test_a_vm_that_a_stop_might_delete_keeps_its_disk(gcp, cloud):
    gcp.conditions.stop_spares_vms_set_to_delete = False
    spot = {"provisioningModel": "SPOT", "automaticRestart": False}
    action = {"instanceTerminationAction": "DELETE", "onHostMaintenance": "TERMINATE"}
    gcp.add_stranger("box", scheduling=spot | action)
    instance = cloud.adoption.adopt(
        cloud.adoption.unmanaged_vms(REGION, OWNER)[0], new_tags(machine="box")
    )
    cloud.stop(instance)
    assert gcp.instances() == [] and instance.disk_id in gcp.leftovers()


@pytest.mark.parametrize(("is_taken", "notice_s"), [(True, 120), (False, 30)])
def test_the_guard_counts_on_the_notice_that_its_vm_was_given(
    gcp, cloud, offer, tmp_path, is_taken, notice_s
):
    gcp.conditions.takes_notice_duration = is_taken
    emulated = gcp.instance(launch_running(cloud, offer).id)
    launch = Launch("", {}, 1, [], 0, cloud="gcp", metadata_url=emulated.guest.metadata_url)
    notices = Notices(Host(str(tmp_path), contained=True), launch)
    assert notices.ends_at() is None
    emulated.is_preempted = True
    assert notices.ends_at() - time.time() == pytest.approx(notice_s, abs=5)
