import base64
import gzip
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from gpud.clouds.aws import session
from gpud.clouds.boot import CloudEndpoints, cloud_config
from gpud.clouds.errors import Invalid, NoCapacity, OutcomeUnknown, QuotaExceeded, Throttled
from tests.clouds.aws.shortcuts import REGION, cheapest, sent
from tests.clouds.driving import delete_all, launch_running, saved_image, stop_fully
from tests.clouds.specs import OWNER, new_spec, new_tags

both_markets = pytest.mark.parametrize("market", ["spot", "on-demand"])


def own_groups(aws):
    groups = aws.console(REGION, "DescribeSecurityGroups")["SecurityGroups"]
    return [group for group in groups if group["GroupName"] != "default"]


def open_ports(group):
    return [(r["IpProtocol"], r["FromPort"], r["ToPort"]) for r in group["IpPermissions"]]


@both_markets
def test_the_request_is_safe_in_both_markets(aws, cloud, offer):
    spec = new_spec(offer, free_disk_gb=100)
    cloud.launch(spec)
    [request] = sent(aws, "RunInstances")
    disk = {"VolumeType": "gp3", "VolumeSize": 175, "Encrypted": True, "DeleteOnTermination": False}
    assert request["BlockDeviceMappings"] == [{"DeviceName": "/dev/sda1", "Ebs": disk}]
    assert request["MetadataOptions"]["HttpTokens"] == "required"
    assert request["ClientToken"] == spec.tags.token
    assert not request.keys() & {"KeyName", "IamInstanceProfile"}
    user_data = gzip.decompress(base64.b64decode(request["UserData"])).decode()
    assert user_data == cloud_config(spec, ["/opt/dlami/nvme"], CloudEndpoints(name="aws"))
    [group] = own_groups(aws)
    assert request["NetworkInterfaces"][0]["Groups"] == [group["GroupId"]]
    assert open_ports(group) == [("tcp", 22, 22)]
    for each in [*request["TagSpecifications"], group]:
        tags = {tag["Key"]: tag["Value"] for tag in each["Tags"]}
        boot_mode = "uefi-preferred" if each.get("ResourceType") == "volume" else None
        assert tags.pop("gpud-boot-mode", None) == boot_mode
        assert tags == {**spec.tags.to_labels(), "Name": "gpud-lab"}
    assert "CreateTags" not in aws.operations()


def test_spot_is_persistent_stops_when_interrupted_and_has_no_price_cap(aws, cloud, offer):
    cloud.launch(new_spec(offer, asked_at=datetime(2030, 1, 1, tzinfo=UTC).timestamp() + 0.5))
    [request] = sent(aws, "RunInstances")
    assert request["InstanceMarketOptions"]["SpotOptions"] == {
        "SpotInstanceType": "persistent",
        "InstanceInterruptionBehavior": "stop",
        "ValidUntil": datetime(2039, 12, 30, tzinfo=UTC),
    }
    tagged = {each["ResourceType"] for each in request["TagSpecifications"]}
    assert tagged == {"instance", "volume", "network-interface", "spot-instances-request"}


@pytest.mark.parametrize("market", ["on-demand"])
def test_on_demand_stops_on_a_power_off(aws, cloud, offer):
    cloud.launch(new_spec(offer))
    [request] = sent(aws, "RunInstances")
    assert request["InstanceInitiatedShutdownBehavior"] == "stop"
    assert "InstanceMarketOptions" not in request


def test_an_arm_type_with_no_local_disk_gets_the_arm_image_and_no_scratch_path(aws, cloud):
    spec = new_spec(cheapest(cloud.pricing.offers(REGION), "m6g.large"))
    cloud.launch(spec)
    assert "/arm64/" in sent(aws, "GetParameter")[0]["Name"]
    user_data = gzip.decompress(base64.b64decode(sent(aws, "RunInstances")[0]["UserData"])).decode()
    assert user_data == cloud_config(spec, [], CloudEndpoints(name="aws"))


@both_markets
def test_a_new_daemon_launches_a_new_machine_in_five_calls(aws, cloud, open_cloud, offer):
    cloud.launch(new_spec(offer))
    aws.calls.clear()
    fresh = open_cloud()
    fresh.account()
    fresh.pricing.reprice(offer)
    fresh.account()
    fresh.launch(new_spec(offer, new_tags(machine="other")))
    assert aws.operations() == [
        "GetCallerIdentity",
        "DescribeSpotPriceHistory" if offer.market == "spot" else "GetProducts",
        "CreateSecurityGroup",
        "AuthorizeSecurityGroupIngress",
        "RunInstances",
    ]


def test_a_new_daemon_restores_a_machine_in_six_calls(aws, cloud, open_cloud, offer):
    image = saved_image(
        cloud, stop_fully(cloud, launch_running(cloud, offer)), "x86_64", new_tags()
    )
    aws.calls.clear()
    fresh = open_cloud()
    fresh.account()
    fresh.pricing.reprice(offer)
    fresh.launch(new_spec(offer, image_id=image.id))
    assert len(aws.calls) == 6


def test_after_a_week_a_new_image_is_found_with_the_prices(aws, cloud, offer, monkeypatch):
    cloud.launch(new_spec(offer))
    aws.region(REGION).storage.publish_default_images(size_gb=90)
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 7 * 86400)
    cloud.pricing.offers(REGION)
    aws.calls.clear()
    assert cloud.launch(new_spec(offer, free_disk_gb=10)).disk_gb == 100
    assert aws.operations() == ["RunInstances"]


def test_a_day_old_network_and_image_are_checked_before_a_launch(aws, cloud, offer, monkeypatch):
    cloud.launch(new_spec(offer))
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 86401)
    aws.calls.clear()
    cloud.launch(new_spec(offer))
    assert aws.operations() == [
        "DescribeSubnets",
        "DescribeRouteTables",
        "GetParameter",
        "RunInstances",
    ]


def test_each_further_full_zone_costs_one_call(aws, cloud, offer):
    first, *others = cloud.pricing.reprice(offer)
    aws.conditions.full.add(REGION)
    with pytest.raises(NoCapacity):
        cloud.launch(new_spec(first))
    aws.calls.clear()
    for other in others:
        with pytest.raises(NoCapacity, match=other.zone):
            cloud.launch(new_spec(other))
    assert aws.operations() == ["RunInstances"] * len(others) != []


@both_markets
def test_quota_is_not_taken_for_capacity(aws, cloud, offer, market):
    aws.conditions.quotas[REGION, market] = 4
    cloud.launch(new_spec(offer))
    with pytest.raises(QuotaExceeded):
        cloud.launch(new_spec(offer))


def test_a_repeat_after_the_image_has_changed_finds_the_one_instance(
    aws, cloud, open_cloud, offer, tmp_path
):
    spec = new_spec(offer)
    aws.lose_reply("RunInstances")
    aws.delays.listing = 60
    with pytest.raises(OutcomeUnknown):
        cloud.launch(spec)
    aws.region(REGION).storage.publish_default_images(size_gb=90)
    cloud.pricing.offers(REGION)

    with pytest.raises(OutcomeUnknown, match="does not list yet"):
        open_cloud().launch(spec)
    aws.delays.listing = 0
    aws.fail("DescribeInstances", "UnauthorizedOperation", 403)
    with pytest.raises(OutcomeUnknown, match="UnauthorizedOperation"):
        open_cloud().launch(spec)
    aws.heal()

    assert [open_cloud().launch(spec).id] == [each.id for each in aws.instances()]
    assert [c.error for c in aws.calls if c.operation == "RunInstances"][-1] == (
        "IdempotentParameterMismatch"
    )


def test_a_repeat_finds_an_instance_that_listings_omit(aws, cloud, offer):
    aws.delays.listing = 60
    spec = new_spec(offer)
    first = cloud.launch(spec)
    assert cloud.instances(REGION, OWNER) == cloud.host_keys(first) == []
    assert cloud.launch(spec).id == first.id


def test_a_server_error_or_silence_leaves_the_launch_in_doubt_and_is_not_retried(
    aws, open_cloud, offer, monkeypatch
):
    aws.fail("RunInstances", "Unavailable", 503)
    with pytest.raises(OutcomeUnknown):
        open_cloud().launch(new_spec(offer))
    monkeypatch.setattr(session, "READ_TIMEOUT_S", 3)
    cloud = open_cloud()
    with aws.holding_reply("RunInstances"), pytest.raises(OutcomeUnknown, match="timeout"):
        cloud.launch(new_spec(offer))
    assert len(sent(aws, "RunInstances")) == 2


@pytest.mark.parametrize(
    "operation",
    ["GetParameter", "DescribeImages", "CreateSecurityGroup", "AuthorizeSecurityGroupIngress"],
)
def test_a_reply_lost_before_the_launch_call_is_no_doubt_and_is_repaired(
    aws, cloud, offer, operation
):
    spec = new_spec(offer)
    aws.lose_reply(operation, times=2 if operation in ("GetParameter", "DescribeImages") else 1)
    with pytest.raises(Throttled):
        cloud.launch(spec)
    assert sent(aws, "RunInstances") == []
    cloud.launch(spec)
    assert [open_ports(group) for group in own_groups(aws)] == [[("tcp", 22, 22)]]


def test_each_machine_has_one_group_and_a_narrowed_rule_stays_narrow(aws, cloud, open_cloud, offer):
    cloud.launch(new_spec(offer))
    [group] = own_groups(aws)
    [wide] = group["IpPermissions"]
    narrow = {**wide, "IpRanges": [{"CidrIp": "192.0.2.0/24"}]}
    aws.console(
        REGION, "RevokeSecurityGroupIngress", GroupId=group["GroupId"], IpPermissions=[wide]
    )
    aws.console(
        REGION, "AuthorizeSecurityGroupIngress", GroupId=group["GroupId"], IpPermissions=[narrow]
    )
    open_cloud().launch(new_spec(offer, new_tags(generation=2)))
    assert [each["IpPermissions"] for each in own_groups(aws)] == [[narrow]]
    cloud.launch(new_spec(offer, new_tags(machine="other")))
    assert len(own_groups(aws)) == 2


def test_a_group_of_the_same_name_that_is_not_ours_is_left_alone(aws, cloud, offer):
    aws.console(REGION, "CreateSecurityGroup", GroupName="gpud-ada-id-lab", Description="mine")
    with pytest.raises(Invalid, match="is not gpud's"):
        cloud.launch(new_spec(offer))
    assert [open_ports(group) for group in own_groups(aws)] == [[]]


def test_a_deleted_group_is_made_again(aws, cloud, open_cloud, offer):
    cloud.launch(new_spec(offer))
    delete_all(cloud, REGION)
    cloud.launch(new_spec(offer))
    delete_all(open_cloud(), REGION)  # behind its back
    spec = new_spec(offer)
    with pytest.raises(Throttled, match="InvalidGroup"):
        cloud.launch(spec)
    assert cloud.launch(spec).tags == spec.tags


def test_a_withdrawn_image_gives_way_to_the_current_one(aws, cloud, offer):
    cloud.launch(new_spec(offer))
    storage = aws.region(REGION).storage
    storage.publish_default_images(size_gb=90)
    storage.withdraw_old_default_images()
    spec = new_spec(offer, free_disk_gb=10)
    with pytest.raises(Throttled, match="withdrawn"):
        cloud.launch(spec)
    assert cloud.launch(spec).disk_gb == 100


def test_a_region_with_no_default_image_is_refused(aws, cloud, offer):
    aws.fail("GetParameter", "ParameterNotFound", 400)
    with pytest.raises(Invalid, match="no Deep Learning AMI for x86_64 in us-east-1"):
        cloud.launch(new_spec(offer))


def test_the_first_spot_launch_creates_the_account_s_role(aws, cloud, offer):
    aws.conditions.has_spot_role = False
    assert [cloud.launch(new_spec(offer)).id] == [each.id for each in aws.instances()]


def test_a_role_that_is_not_usable_yet_is_waited_for(aws, cloud, offer):
    aws.fail("RunInstances", "AuthFailure.ServiceLinkedRoleCreationNotPermitted", 403)
    with pytest.raises(Throttled, match="role"):
        cloud.launch(new_spec(offer))


def test_a_user_who_may_not_create_the_role_is_told_what_to_ask_for(aws, cloud, offer):
    aws.conditions.has_spot_role = False
    aws.fail("CreateServiceLinkedRole", "AccessDenied", 403)
    with pytest.raises(Invalid, match="aws iam create-service-linked-role --aws-service-name spot"):
        cloud.launch(new_spec(offer))


def test_no_default_vpc_is_refused_with_the_fix_before_anything_is_made(aws, cloud, offer):
    aws.region(REGION).network.has_default_vpc = False
    with pytest.raises(Invalid, match="aws ec2 create-default-vpc --region us-east-1"):
        cloud.launch(new_spec(offer))
    assert aws.leftovers() == []


def test_a_zone_with_no_default_subnet_lets_failover_go_on(aws, cloud, offer):
    subnets = aws.console(REGION, "DescribeSubnets")["Subnets"]
    subnet = next(each for each in subnets if each["AvailabilityZone"] == offer.zone)
    aws.console(REGION, "DeleteSubnet", SubnetId=subnet["SubnetId"])
    with pytest.raises(NoCapacity, match="No default subnet"):
        cloud.launch(new_spec(offer))
    other = next(each for each in cloud.pricing.reprice(offer) if each.zone != offer.zone)
    assert cloud.launch(new_spec(other)).zone == other.zone


def test_a_zone_that_does_not_sell_the_type_lets_failover_go_on(cloud, offer):
    with pytest.raises(NoCapacity, match="not supported"):
        cloud.launch(new_spec(replace(offer, zone="us-east-1e")))


@pytest.mark.parametrize("code", ["InvalidParameterValue", "InvalidTime"])
def test_a_refused_end_date_is_left_out_and_a_repeat_still_makes_one_instance(
    aws, cloud, offer, code
):
    aws.conditions.valid_until_refusal = code
    spec = new_spec(offer)
    first = cloud.launch(spec)
    assert aws.instance(first.id).request.valid_until is None
    assert [cloud.launch(spec).id] == [each.id for each in aws.instances()] == [first.id]
