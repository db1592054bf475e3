import math

import pytest
from msgspec.structs import replace

from gpud.clouds.errors import Invalid, NoCapacity, OutcomeUnknown, Throttled
from tests.clouds.aws.shortcuts import REGION, launch_by_hand, sent
from tests.clouds.driving import find, launch_running, retire, stop_fully, wait_for
from tests.clouds.specs import OWNER, new_spec, new_tags
from tests.emulators.aws.conditions import KEY_DENIED, KEY_UNUSABLE
from tests.support.waiting import eventually


def adopted(aws, cloud, offer, spot_type):
    launch_by_hand(aws, offer, new_tags(), spot_type)
    [instance] = cloud.instances(REGION, OWNER)
    return wait_for(cloud, instance, "running")


def test_a_start_just_after_a_stop_is_throttled_until_the_request_catches_up(aws, cloud, offer):
    aws.delays.spot_request = math.inf
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    with pytest.raises(Throttled, match="IncorrectSpotRequestState"):
        cloud.start(stopped)
    aws.delays.spot_request = 0
    cloud.start(stopped)
    wait_for(cloud, stopped, "running")


def test_calls_made_in_the_middle_of_a_transition_are_throttled(aws, cloud, offer):
    aws.delays.transition = math.inf
    instance = cloud.launch(new_spec(offer))
    assert (find(cloud, instance).state, cloud.host_keys(instance)) == ("starting", [])
    with pytest.raises(Throttled):
        cloud.stop(instance)
    aws.delays.transition = 0
    wait_for(cloud, instance, "running")
    aws.delays.transition = math.inf
    cloud.stop(instance)
    assert find(cloud, instance).state == "stopping"
    with pytest.raises(Throttled):
        cloud.start(instance)


def test_a_start_is_sent_once_whatever_the_answer(aws, cloud, offer):
    aws.delays.spot_request = 0
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    aws.conditions.full.add(offer.zone)
    with pytest.raises(NoCapacity):
        cloud.start(stopped)
    aws.conditions.full.clear()
    aws.lose_reply("StartInstances")
    with pytest.raises(OutcomeUnknown):
        cloud.start(stopped)
    assert len(sent(aws, "StartInstances")) == 2


def test_only_ec2_can_restart_an_interrupted_instance_and_it_does(aws, cloud, offer):
    running = launch_running(cloud, offer)
    aws.interrupt(running.id)
    stopped = wait_for(cloud, running, "stopped")
    assert (stopped.cause, stopped.can_start) == ("preempted", False)
    with pytest.raises(Invalid, match="interrupted"):
        cloud.start(running)
    aws.restart_interrupted()
    again = wait_for(cloud, running, "running")
    assert (again.cause, again.can_start) == (None, True)


def test_a_retired_instance_is_not_restarted(aws, cloud, offer):
    running = launch_running(cloud, offer)
    aws.interrupt(running.id)
    wait_for(cloud, running, "stopped")
    retire(cloud, REGION)
    assert aws.restart_interrupted() == aws.instances() == []
    assert running.disk_id in aws.leftovers()


def test_a_one_time_spot_instance_is_never_sent_a_stop(aws, cloud, offer):
    instance = adopted(aws, cloud, offer, "one-time")
    assert (instance.can_stop, instance.disk_outlives) == (False, False)
    with pytest.raises(Invalid, match="cannot be stopped"):
        cloud.stop(instance)
    assert sent(aws, "StopInstances") == []
    with pytest.raises(Invalid, match="UnsupportedOperation"):
        cloud.stop(replace(instance, can_stop=True))
    assert find(cloud, instance) == instance


def test_an_untagged_persistent_request_is_found_through_its_instance(aws, cloud, offer):
    instance = adopted(aws, cloud, offer, "persistent")
    assert instance.can_stop
    assert "request" in {each.kind for each in cloud.resources(REGION, OWNER)}


def test_an_instance_whose_request_was_cancelled_cannot_stop(aws, cloud, offer):
    running = launch_running(cloud, offer)
    request_id = aws.instance(running.id).request.id
    aws.console(REGION, "CancelSpotInstanceRequests", SpotInstanceRequestIds=[request_id])
    assert not find(cloud, running).can_stop
    aws.power_off(running.id)
    assert wait_for(cloud, running, "gone").cause == "guest"
    assert running.disk_id in aws.leftovers()


def test_an_instance_that_is_being_terminated_is_not_gone_yet_and_cannot_start(aws, cloud, offer):
    running = launch_running(cloud, offer)
    aws.delays.transition = math.inf
    aws.console(REGION, "TerminateInstances", InstanceIds=[running.id])
    ending = find(cloud, running)
    assert (ending.state, ending.can_start) == ("stopping", False)
    assert running.id in {each.id for each in cloud.resources(REGION, OWNER)}


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("Server.InsufficientInstanceCapacity", "no_capacity"),
        ("Server.SpotInstanceShutdown", "preempted"),
        ("Server.SpotInstanceTermination", "preempted"),
        ("Server.ScheduledStop", "other"),
        (None, None),
    ],
)
def test_the_cause_comes_from_the_state_reason(aws, cloud, offer, reason, cause):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    aws.instance(stopped.id).reason = reason
    assert find(cloud, stopped).cause == cause


def test_a_stop_that_has_no_effect_is_not_reported_as_one(aws, cloud, offer):
    running = launch_running(cloud, offer)
    aws.ignore("StopInstances")
    cloud.stop(running)
    assert find(cloud, running).state == "running"


def test_a_throttled_read_is_tried_once_more(aws, cloud):
    aws.throttle("DescribeInstances", times=1)
    assert cloud.instances(REGION, OWNER) == []
    aws.throttle("DescribeInstances")
    with pytest.raises(Throttled):
        cloud.instances(REGION, OWNER)
    assert len(sent(aws, "DescribeInstances")) == 4


def test_every_page_of_every_listing_is_read(aws, cloud, offer):
    aws.delays.snapshot = 0
    for name in "abc":
        instance = stop_fully(cloud, launch_running(cloud, offer, new_tags(machine=name)))
        tags = new_tags(machine=name)
        eventually(
            lambda i=instance, t=tags: cloud.images.save_disk(REGION, i.disk_id, "x86_64", t).ready
        )
    whole = cloud.instances(REGION, OWNER)
    aws.conditions.page_size = 1
    assert cloud.instances(REGION, OWNER) == whole
    assert sorted(each.id for each in cloud.resources(REGION, OWNER)) == sorted(aws.leftovers())
    assert len(aws.leftovers()) == 3 * 7


@pytest.mark.parametrize("market", ["spot", "on-demand"])
def test_a_power_off_is_timed_only_by_its_spot_request(aws, cloud, offer, market):
    aws.delays.spot_request = 0
    running = launch_running(cloud, offer)
    aws.power_off(running.id)
    wait_for(cloud, running, "stopped")
    stopped_at = pytest.approx(aws.instance(running.id).changed_on.timestamp(), abs=0.01, rel=0)
    assert find(cloud, running).stopped_at == (stopped_at if market == "spot" else None)


def test_billing_ends_as_a_stop_begins(aws, cloud, offer):
    running = launch_running(cloud, offer)
    aws.delays.transition = math.inf
    cloud.stop(running)
    stopping = find(cloud, running)
    assert (running.is_billed, stopping.state, stopping.is_billed) == (True, "stopping", False)


@pytest.mark.parametrize("message", [KEY_DENIED, KEY_UNUSABLE])
def test_a_start_that_fails_for_a_kms_key_says_so_and_keeps_the_disk(aws, cloud, offer, message):
    aws.delays.spot_request = 0
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    assert stopped.boot_failure is None
    aws.conditions.boot_failures[REGION] = message
    cloud.start(stopped)
    failed = wait_for(cloud, stopped, "stopped")
    assert message in failed.boot_failure and "kms:CreateGrant" in failed.boot_failure
    assert (failed.can_start, failed.disk_id) == (True, stopped.disk_id)
