import pytest

from gpud.clouds.errors import Invalid, NoCapacity
from tests.clouds.aws.shortcuts import REGION, sent
from tests.clouds.driving import delete_all, launch_running, over_ssh, stop_fully
from tests.clouds.specs import OWNER, new_spec, new_tags

SSH = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": "10.0.0.0/8"}]}


@pytest.fixture
def network(aws):
    return aws.region(REGION).network


def company_group(aws, vpc_id, *rules):
    named = {"GroupName": "company", "Description": "ours", "VpcId": vpc_id}
    group_id = aws.console(REGION, "CreateSecurityGroup", **named)["GroupId"]
    for rule in rules:
        aws.console(REGION, "AuthorizeSecurityGroupIngress", GroupId=group_id, IpPermissions=[rule])
    return group_id


def interface(aws):
    return sent(aws, "RunInstances")[-1]["NetworkInterfaces"][0]


def test_a_chosen_vpc_gives_its_routed_subnet_and_other_zones_are_unfit(
    aws, network, cloud, open_cloud, offer
):
    other = next(each for each in cloud.pricing.reprice(offer) if each.zone != offer.zone)
    network.has_default_vpc = False
    vpc_id, [public, *_] = network.add_vpc(public=[offer.zone], private=[offer.zone, other.zone])
    cloud = open_cloud(networks={REGION: vpc_id})

    offers = cloud.pricing.offers(REGION)
    unfit = next(each for each in offers if each.key == other.key)
    for listed in (offers, cloud.pricing.reprice(offer), cloud.pricing.reprice(unfit)):
        assert {each.zone for each in listed if not each.unfit} == {offer.zone}
    with pytest.raises(NoCapacity, match=f"no usable subnet in {other.zone}"):
        cloud.launch(new_spec(other))
    launch_running(cloud, offer)

    assert interface(aws)["SubnetId"] == public
    delete_all(cloud, REGION)
    assert aws.leftovers() == []


@pytest.mark.parametrize("which", ["chosen", "default"])
def test_an_unrouted_subnet_is_refused_until_it_is_put_right(
    aws, network, open_cloud, offer, which
):
    _, [public, private] = network.add_vpc(public=[offer.zone], private=[offer.zone])
    network.detach_default_gateway()
    cloud = open_cloud(networks={REGION: private} if which == "chosen" else {})
    with pytest.raises(Invalid, match=r"no route to an internet gateway.*`networks`.*`public_ip"):
        cloud.launch(new_spec(offer))
    assert aws.leftovers() == []
    assert open_cloud(networks={REGION: f" {public}, "}).launch(new_spec(offer)).zone == offer.zone


def test_a_stand_in_s_default_vpc_needs_no_gateway(network, cloud, offer):
    network.has_default_gateway = False
    assert cloud.launch(new_spec(offer)).zone == offer.zone


def test_a_locked_down_account_runs_on_its_own_subnet_group_and_profile(
    aws, network, open_cloud, offer
):
    aws.run_vms()
    vpc_id, [subnet_id] = network.add_vpc(private=[offer.zone])
    group_id = company_group(aws, vpc_id, SSH)
    aws.conditions.instance_profiles.add("research")
    aws.fail("CreateSecurityGroup", "UnauthorizedOperation", 403)
    settings = {"networks": {REGION: subnet_id}, "public_ip": False, "instance_profile": "research"}
    with pytest.raises(Invalid, match="name a group in `security_groups`"):
        open_cloud(**settings).launch(new_spec(offer))
    cloud = open_cloud(**settings, security_groups={REGION: group_id})

    running = launch_running(cloud, offer)

    assert interface(aws)["AssociatePublicIpAddress"] is False
    assert sent(aws, "RunInstances")[0]["IamInstanceProfile"] == {"Name": "research"}
    assert running.address == aws.instance(running.id).private_address
    assert over_ssh(cloud, running, "echo in").stdout == "in\n"
    assert {finding.is_fine for finding in cloud.checks.run_checks(REGION, OWNER)} == {True}
    assert stop_fully(cloud, running).address is None
    delete_all(cloud, REGION)
    assert aws.leftovers() == [group_id]


def test_wrong_settings_are_refused_by_name_before_any_instance(aws, network, open_cloud, offer):
    vpc_id, [subnet_id] = network.add_vpc(public=[offer.zone])
    _, [foreign] = network.add_vpc(public=[offer.zone])
    closed = company_group(aws, vpc_id)
    for settings, message in [
        ({"networks": {REGION: "*"}}, r"`networks.us-east-1` in \[clouds.aws\] must be like"),
        ({"networks": {REGION: f"{subnet_id} subnet-0a"}}, "finds no subnet for subnet-0a"),
        ({"networks": {REGION: f"{subnet_id},{foreign}"}}, "must be in one VPC"),
        ({"security_groups": {REGION: "company"}}, "`security_groups.us-east-1`.* must be like"),
        ({"security_groups": {REGION: closed}}, f"has no group {closed}"),
        ({"networks": {REGION: vpc_id}, "security_groups": {REGION: closed}}, "lets SSH in"),
        ({"instance_profile": "nobody"}, "Correct `instance_profile`"),
    ]:
        with pytest.raises(Invalid, match=message):
            open_cloud(**settings).launch(new_spec(offer))
    assert aws.instances() == []


def test_allow_from_replaces_the_ranges_at_the_next_launch(aws, cloud, open_cloud, offer):
    cloud.launch(new_spec(offer))
    ranges = ("192.0.2.0/24", "198.51.100.7/32")
    open_cloud(allow_from=ranges).launch(new_spec(offer, new_tags(generation=2)))
    reply = aws.console(REGION, "DescribeSecurityGroups", GroupIds=interface(aws)["Groups"])
    rules = reply["SecurityGroups"][0]["IpPermissions"]
    assert sorted(each["CidrIp"] for rule in rules for each in rule["IpRanges"]) == list(ranges)
