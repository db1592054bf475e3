from datetime import UTC, datetime, timedelta

import pytest

from gpud.clouds.aws.tagging import as_tags, labels_of
from gpud.clouds.errors import Invalid
from gpud.clouds.tags import LONGEST_MEMO
from tests.clouds.aws.shortcuts import REGION, launch_by_hand, sent
from tests.clouds.driving import find, launch_running, wait_for
from tests.clouds.specs import OWNER, new_tags
from tests.support.waiting import eventually

KEPT_DISK = [{"DeviceName": "/dev/sda1", "Ebs": {"DeleteOnTermination": False}}]


def adopt(cloud, instance_id, tags=None):
    [stranger] = [
        each for each in cloud.adoption.unmanaged_vms(REGION, OWNER) if each.id == instance_id
    ]
    return cloud.adoption.adopt(stranger, tags or new_tags())


def all_labels(aws):
    [group] = aws.console(REGION, "DescribeInstances")["Reservations"]
    [volume] = aws.console(REGION, "DescribeVolumes")["Volumes"]
    requests = aws.console(REGION, "DescribeSpotInstanceRequests")["SpotInstanceRequests"]
    return [labels_of(each) for each in (*group["Instances"], volume, *requests)]


def test_what_a_stop_would_cost_is_told_at_adoption_and_in_every_listing(aws, cloud, offer):
    def by_hand(spot_type=None, marked=None, expires=False, has_ebs_root=True, **changes):
        vm = launch_by_hand(aws, offer, None, spot_type, **changes)
        vm.has_ebs_root = has_ebs_root
        if marked:
            aws.console(REGION, "CreateTags", Resources=[vm.id], Tags=as_tags({marked: "x"}))
        if expires:
            vm.request.valid_until = datetime.now(UTC) + timedelta(days=7)
        return vm.id

    aws.delays.transition = 0
    kept, plain = by_hand(BlockDeviceMappings=KEPT_DISK), by_hand()
    truths = {  # whether it can stop, can start, and leaves its disk behind
        kept: (True, True, True),
        plain: (True, True, False),
        by_hand(InstanceInitiatedShutdownBehavior="terminate"): (False, True, False),
        by_hand(marked="aws:autoscaling:groupName"): (False, True, False),
        by_hand(has_ebs_root=False): (False, False, False),
        by_hand("one-time"): (False, False, False),
        by_hand("persistent", marked="aws:ec2spot:fleet-request-id"): (False, False, False),
        by_hand("persistent", expires=True): (False, True, False),
        by_hand("persistent", expires=True, BlockDeviceMappings=KEPT_DISK): (True, True, True),
    }

    def told(instances):
        return {each.id: (each.can_stop, each.can_start, each.disk_outlives) for each in instances}

    assert (
        told(
            cloud.adoption.adopt(each, new_tags())
            for each in cloud.adoption.unmanaged_vms(REGION, OWNER)
        )
        == truths
    )
    assert told(cloud.instances(REGION, OWNER)) == truths
    changed = {"InstanceId": plain, "InstanceInitiatedShutdownBehavior": {"Value": "terminate"}}
    aws.console(REGION, "ModifyInstanceAttribute", **changed)
    assert told(cloud.instances(REGION, OWNER)) == truths | {plain: (False, True, False)}
    aws.fail("DescribeInstanceAttribute", "UnauthorizedOperation", 403)
    assert not any(each.can_stop for each in cloud.instances(REGION, OWNER))


def test_a_full_memo_fits_beside_39_tags_which_release_leaves_as_they_were(aws, cloud, offer):
    vm = launch_by_hand(aws, offer, None, "persistent")
    own = {"Name": "mine", "aws:cloudformation:stack-name": "lab"}
    own |= {f"cost-{number}": "" for number in range(39)}
    aws.console(REGION, "CreateTags", Resources=[vm.id], Tags=as_tags(own))
    with pytest.raises(Invalid, match=rf"{vm.id} has no room.*Take off 1 of its own"):
        adopt(cloud, vm.id)
    assert all_labels(aws) == [own, {}, {}]
    aws.console(REGION, "DeleteTags", Resources=[vm.id], Tags=[{"Key": "cost-0"}])
    del own["cost-0"]
    [stranger], tags = cloud.adoption.unmanaged_vms(REGION, OWNER), new_tags()

    cloud.adoption.adopt(stranger, tags)

    assert [each["gpud-owner"] for each in all_labels(aws)] == [OWNER] * 3
    [resource] = [each for each in cloud.resources(REGION, OWNER) if each.kind == "instance"]
    cloud.recovery.write_memo(resource, "m" * LONGEST_MEMO)
    with pytest.raises(Invalid, match="A memo holds"):
        cloud.recovery.write_memo(resource, "m" * (LONGEST_MEMO + 1))
    again = cloud.adoption.adopt(stranger, tags)
    assert again.memo == find(cloud, again).memo == "m" * LONGEST_MEMO

    taken_over = cloud.adoption.adopt(stranger, new_tags(owner="bo"))
    cloud.adoption.release(again)
    assert find(cloud, taken_over).memo == ""
    cloud.adoption.release(taken_over)
    assert all_labels(aws) == [own, {}, {}]


def test_the_login_and_address_are_the_vm_s_own_and_windows_is_refused(aws, cloud, offer):
    storage = aws.region(REGION).storage
    image_id = storage.publish("al2023-ami-2023.6.20250101.0-kernel-6.1-x86_64", 8)
    private = [{"DeviceIndex": 0, "AssociatePublicIpAddress": False}]
    vm = launch_by_hand(aws, offer, ImageId=image_id, NetworkInterfaces=private)
    adopted = adopt(cloud, vm.id)
    storage.deregister_image({"ImageId": image_id})

    running = wait_for(cloud, adopted, "running")

    assert (adopted.user, running.user) == ("ec2-user", "ec2-user")
    assert running.address == running.private_address == vm.private_address
    cloud.keys.authorize_key(running, f"ssh-ed25519 {'A' * 68}\n")
    assert sent(aws, "SendSSHPublicKey")[0]["InstanceOSUser"] == "ec2-user"
    windows = launch_by_hand(aws, offer, ImageId=storage.publish("Windows", 30, Platform="windows"))
    with pytest.raises(Invalid, match="runs Windows"):
        adopt(cloud, windows.id)


def test_a_replacement_is_its_request_s_owner_s_and_a_cpu_vm_has_no_gpu(aws, cloud, offer):
    running = launch_running(cloud, offer)
    aws.console(REGION, "TerminateInstances", InstanceIds=[running.id])
    [new] = eventually(lambda: [each for each in aws.instances() if each.id != running.id])
    cpu = launch_by_hand(aws, offer, InstanceType="m5.large")
    aws.conditions.page_size = 1

    assert [(each.name, each.has_gpu) for each in cloud.adoption.unmanaged_vms(REGION, OWNER)] == [
        (cpu.id, False)
    ]
    owners = {each.id: each.owner for each in cloud.adoption.unmanaged_vms(REGION, "bo")}
    assert owners == {new.id: OWNER, cpu.id: None}
    sizes = {each.id: each.size_gb for each in cloud.resources(REGION, OWNER)}
    assert sizes[new.volume_id] == running.disk_gb
