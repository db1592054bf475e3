"""Scenarios 25 and 27: networks and rules as companies have them."""

import pytest

from gpud.clouds.errors import Invalid
from tests.clouds.driving import delete_all, find, launch_running, over_ssh, stop_fully
from tests.clouds.gcp.shortcuts import REGION, finding
from tests.clouds.specs import new_spec

_SHARED = "projects/host-project/regions/us-central1/subnetworks/shared"


@pytest.fixture
def networks(gcp):
    add = gcp.networks.add_network
    add("closed", [(REGION, "inner")], is_routed=False)
    add("abroad", [("us-east1", "east")])
    add("split", [(REGION, "one"), (REGION, "two")])
    corporate = add("corporate", [(REGION, "shared")], host="host-project")
    gcp.networks.add_rule(corporate, "ssh", targetTags=["lab-ssh"])
    gcp.networks.add_rule(corporate, "web", allowed=[{"IPProtocol": "tcp", "ports": ["80-443"]}])


@pytest.mark.usefixtures("networks")
@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"network": "absent"}, "Set network or subnets"),
        ({"network": "abroad"}, "no subnets in us-central1"),
        ({"network": "split"}, "2 subnets in us-central1"),
        ({"network": "../x"}, "takes a name"),
        ({"subnets": {REGION: "absent"}}, "Correct subnets"),
        ({"subnets": {REGION: "inner"}}, "public_ip = false"),
        ({"subnets": {REGION: _SHARED}}, "as firewall under"),
        ({"subnets": {REGION: _SHARED}, "firewall": "web"}, "does not let SSH in"),
        ({"firewall": "absent"}, "does not exist"),
        ({"allow_from": ("office",)}, "allow_from"),
    ],
)
def test_a_network_that_cannot_work_is_refused_first(gcp, open_cloud, offer, settings, named):
    cloud = open_cloud(**settings)
    with pytest.raises(Invalid, match=named):
        cloud.launch(new_spec(offer))
    found = finding(cloud, "network")
    assert found.is_fine is False and named in f"{found.detail} {found.fix}"
    assert gcp.leftovers() == []


@pytest.mark.usefixtures("networks")
def test_a_private_machine_is_reached_at_its_private_address(gcp, open_cloud, offer):
    gcp.conditions.constraints.add("compute.vmExternalIpAccess")
    with pytest.raises(Invalid, match="public_ip = false"):
        open_cloud().launch(new_spec(offer))
    instance = launch_running(open_cloud(public_ip=False, subnets={REGION: "inner"}), offer)
    [interface] = gcp.instance(instance.id).record["networkInterfaces"]
    assert instance.address == interface["networkIP"] and interface["subnetwork"].endswith("/inner")


@pytest.mark.usefixtures("networks")
def test_an_existing_rule_serves_where_none_may_be_made(gcp, cloud, open_cloud, offer):
    gcp.conditions.denied.add("compute.firewalls.create")
    with pytest.raises(Invalid, match="existing rule as firewall"):
        cloud.launch(new_spec(offer))
    assert "existing rule" in finding(cloud, "permissions").fix
    assert gcp.leftovers() == []

    cloud = open_cloud(subnets={REGION: _SHARED}, firewall="ssh")
    assert finding(cloud, "permissions").is_fine
    record = gcp.instance(launch_running(cloud, offer).id).record
    assert gcp.networks.lets_in(record, "198.51.100.7", 22)
    delete_all(cloud, REGION)
    assert "firewalls.delete" not in gcp.operations()


@pytest.mark.parametrize(("ranges", "lets_in"), [(("203.0.113.9/24",), True), ((), False)])
def test_allow_from_holds_against_a_rule_for_everyone(gcp, open_cloud, offer, ranges, lets_in):
    gcp.networks.add_rule(gcp.default_network, "default-allow-ssh")
    cloud = open_cloud(allow_from=ranges)
    record = gcp.instance(launch_running(cloud, offer).id).record
    assert gcp.networks.lets_in(record, "203.0.113.77", 22) == lets_in
    assert not gcp.networks.lets_in(record, "198.51.100.7", 22)
    delete_all(cloud, REGION)
    assert gcp.leftovers() == ["default-allow-ssh"]


def test_enforced_os_login_gives_the_directory_s_user(gcp, cloud, open_cloud, offer):
    gcp.run_vms()
    gcp.conditions.constraints.add("compute.requireOsLogin")
    instance = find(open_cloud(), launch_running(cloud, offer))
    assert over_ssh(cloud, instance, "whoami").stdout == "ada_example_com\n"
    key = gcp.identity.ssh_keys[0]
    assert not any(key in value for value in gcp.instance(instance.id).metadata.values())


@pytest.mark.parametrize(("mode", "user"), [("auto", "ada_example_com"), ("off", "ubuntu")])
def test_the_project_s_os_login_is_followed_unless_turned_off(gcp, open_cloud, offer, mode, user):
    gcp.conditions.project_metadata["enable-oslogin"] = "True"
    assert launch_running(open_cloud(os_login=mode), offer).user == user


def test_os_login_without_sudo_is_refused_with_no_vm(gcp, cloud, offer):
    gcp.conditions.constraints.add("compute.requireOsLogin")
    gcp.conditions.denied.add("compute.instances.osAdminLogin")
    with pytest.raises(Invalid, match="sudo"):
        cloud.launch(new_spec(offer))
    assert gcp.instances() == []


@pytest.mark.parametrize("policy", ["compute.requireOsLogin", "compute.managed.requireOsLogin"])
def test_os_login_that_only_a_refusal_shows_is_followed(gcp, cloud, open_cloud, offer, policy):
    gcp.conditions.constraints.add(policy)
    gcp.conditions.denied.add("orgpolicy.policy.get")
    with pytest.raises(Invalid, match='os_login = "on"'):
        open_cloud(os_login="off").launch(new_spec(offer))
    assert launch_running(cloud, offer).user == "ada_example_com"


@pytest.mark.parametrize(
    "policies",
    [
        {"compute.requireShieldedVm"},
        {"compute.managed.disableGuestAttributesAccess"},
        {"compute.disableGuestAttributesAccess", "compute.requireShieldedVm"},
    ],
)
def test_a_launch_gives_way_to_a_policy(gcp, cloud, offer, policies):
    gcp.conditions.constraints |= policies
    spec = new_spec(offer)
    instance = cloud.launch(spec)
    assert cloud.launch(spec).id == instance.id and len(gcp.instances()) == 1
    emulated = gcp.instance(instance.id)
    assert ("shieldedInstanceConfig" in emulated.record) == (
        "compute.requireShieldedVm" in policies
    )
    assert cloud.host_keys(instance) == [emulated.guest.host_key]
    stopped = stop_fully(cloud, instance)
    assert cloud.host_keys(stopped) == [] and cloud.stop_record(stopped) is None


def test_with_neither_way_to_a_host_key_the_refusal_is_named(gcp, cloud, offer):
    gcp.conditions.constraints.add("compute.disableGuestAttributesAccess")
    gcp.conditions.denied.add("compute.instances.getSerialPortOutput")
    with pytest.raises(Invalid, match="getSerialPortOutput"):
        cloud.host_keys(launch_running(cloud, offer))
