"""Who and what may get into an instance, and what a login with few rights can do."""

import json
from pathlib import Path

import pytest

from gpud.clouds.errors import Invalid, Throttled
from tests.clouds.aws.shortcuts import REGION, launch_by_hand, sent, ssh_group
from tests.clouds.driving import delete_all, find, launch_running, stop_fully, wait_for
from tests.clouds.specs import OWNER, new_spec, new_tags

POLICY = Path(__file__).parents[3] / "docs/permissions/aws.json"
KEY = f"ssh-ed25519 {'A' * 68}"


def running_by_hand(aws, cloud, offer, **changes):
    aws.delays.transition = 0
    vm = launch_by_hand(aws, offer, new_tags(), **changes)
    [instance] = [each for each in cloud.instances(REGION, OWNER) if each.id == vm.id]
    return vm, instance


def test_without_the_optional_rights_all_else_works_and_each_lack_is_named(aws, cloud, offer):
    statements = json.loads(POLICY.read_text())["Statement"]
    required = {action for each in statements if "Sid" not in each for action in each["Action"]}
    aws.conditions.allowed_actions = required
    running = launch_running(cloud, offer, memo="a" * 600, group="job-1")
    [resource] = [each for each in cloud.resources(REGION, OWNER) if each.kind == "instance"]
    cloud.recovery.write_memo(resource, "b")
    cloud.peers.allow_peers(running, [running.private_address])
    assert (find(cloud, running).memo, cloud.recovery.owners(REGION)) == ("b", [OWNER])
    assert [call.operation for call in aws.calls if call.error] == []

    [finding] = [
        each for each in cloud.checks.run_checks(REGION, OWNER) if each.topic == "permissions"
    ]
    assert finding.is_fine and "ec2:DescribeInstanceAttribute (for `gpud adopt`)" in finding.detail
    launch_by_hand(aws, offer)
    [stranger] = cloud.adoption.unmanaged_vms(REGION, OWNER)
    for call in (
        lambda: cloud.adoption.adopt(stranger, new_tags()),
        lambda: cloud.keys.authorize_key(running, KEY),
    ):
        with pytest.raises(Invalid, match=r"not authorized.*docs/permissions/aws\.json"):
            call()
    assert [each.id for each in cloud.adoption.unmanaged_vms(REGION, OWNER)] == [stranger.id]


def test_a_key_is_not_sent_where_nothing_would_read_it(aws, cloud, offer):
    publish = aws.region(REGION).storage.publish
    for changes, cause in [
        ({"ImageId": publish("debian-12-amd64-20250101", 8)}, "'debian-12-amd64-20250101', comes"),
        ({"ImageId": publish("ubuntu/images/ubuntu-bionic-18.04-amd64", 8)}, "comes without it"),
        ({"MetadataOptions": {"HttpEndpoint": "disabled"}}, "metadata service is turned off"),
    ]:
        _, instance = running_by_hand(aws, cloud, offer, **changes)
        with pytest.raises(Invalid, match=f"{cause}.*authorized_keys: {KEY}$"):
            cloud.keys.authorize_key(instance, KEY)
    with pytest.raises(Invalid, match="is stopped"):
        cloud.keys.authorize_key(stop_fully(cloud, instance), KEY)
    assert sent(aws, "SendSSHPublicKey") == []


def test_host_keys_come_from_the_posted_console_where_the_latest_cannot_have_them(
    aws, cloud, offer, monkeypatch
):
    vm, instance = running_by_hand(aws, cloud, offer)
    posted, keys = vm.guest.console(), [vm.guest.host_key]
    monkeypatch.setattr(vm.guest, "console", lambda: b"booting\n")
    assert (cloud.host_keys(instance), len(sent(aws, "GetConsoleOutput"))) == ([], 1)
    monkeypatch.setattr(vm.guest, "console", lambda: posted + b"a chatty kernel\n" * 5000)
    assert cloud.host_keys(instance) == []
    vm.posted_console = posted
    assert cloud.host_keys(instance) == keys

    vm.instance_type = "m4.large"  # older than Nitro
    assert (cloud.host_keys(instance), cloud.stop_record(instance)) == (keys, None)
    assert "UnsupportedOperation" in {call.error for call in aws.calls}


def test_nodes_beside_the_user_s_groups_open_nothing_else_in_or_out(aws, open_cloud, offer):
    def rules(group_id, direction):
        [group] = aws.console(REGION, "DescribeSecurityGroups", GroupIds=[group_id])[
            "SecurityGroups"
        ]
        return [
            (r["IpProtocol"], each["CidrIp"]) for r in group[direction] for each in r["IpRanges"]
        ]

    theirs = ssh_group(aws)
    cloud = open_cloud(security_groups={REGION: theirs})
    running = launch_running(cloud, offer, group="job-1")
    aws.fail("AuthorizeSecurityGroupIngress", "InvalidGroup.NotFound", 400, times=1)
    with pytest.raises(Throttled, match="still changing"):
        cloud.peers.allow_peers(running, ["10.0.0.4"])
    assert aws.instance(running.id).group_ids == [theirs]

    cloud.peers.allow_peers(running, ["10.0.0.4"])

    attached = set(aws.instance(running.id).group_ids)
    [ours] = attached - {theirs}
    assert theirs in attached and rules(theirs, "IpPermissions") == [("tcp", "0.0.0.0/0")]
    for direction in ("IpPermissions", "IpPermissionsEgress"):
        assert rules(ours, direction) == [("-1", "10.0.0.4/32")]
    later = cloud.launch(new_spec(offer, new_tags(generation=2), group="job-2"))
    assert aws.instance(wait_for(cloud, later, "running").id).group_ids == [theirs]
    delete_all(cloud, REGION)
    assert aws.leftovers() == [theirs]


def test_the_posted_console_serves_whatever_code_refuses_the_latest(aws, cloud, offer):
    aws.conditions.latest_console_refusal = "InvalidParameterValue"
    vm, instance = running_by_hand(aws, cloud, offer)
    vm.posted_console = vm.guest.console()
    assert cloud.host_keys(instance) == [vm.guest.host_key]
