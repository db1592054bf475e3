from concurrent.futures import ThreadPoolExecutor

import pytest

from gpud.clouds.errors import Invalid, Throttled
from gpud.machines.gc import first_to_go
from tests.clouds.azure.shortcuts import CREATE, REGION, company_subnet, kinds, writes
from tests.clouds.driving import delete_all, launch_running, retire
from tests.clouds.specs import OWNER, new_tags

_OUTSIDER = "10.213.0.99"


def node(cloud, offer, name, group="job"):
    return launch_running(cloud, offer, new_tags(machine=name), group=group)


def own(cloud, name):
    return [each for each in cloud.resources(REGION, OWNER) if each.tags.machine_name == name]


def test_nodes_launched_at_once_share_a_network_that_goes_with_the_last(azure, cloud, offer):
    azure.delays.operation = 0.02
    with ThreadPoolExecutor(3) as pool:
        nodes = dict(zip("abc", pool.map(lambda n: node(cloud, offer, n), "abc"), strict=True))
    azure.delays.operation = 0
    assert kinds(azure.leftovers()).count("virtualnetworks") == 1
    assert {each.id for each in cloud.resources(REGION, OWNER)} == set(azure.leftovers())
    cloud.peers.allow_peers(nodes["a"], [each.private_address for each in nodes.values()])
    assert azure.lets_in(nodes["a"].id, nodes["b"].private_address, 29500)
    for each in nodes.values():
        assert azure.lets_in(each.id, _OUTSIDER, 22) and not azure.lets_in(each.id, _OUTSIDER, 80)

    while nodes:  # whoever seems to hold the network goes first
        [network] = [each for each in cloud.resources(REGION, OWNER) if each.kind == "network"]
        del nodes[network.tags.machine_name]
        delete_all(cloud, REGION, machine=network.tags.machine_name)
    assert azure.leftovers() == []


def test_the_network_goes_though_its_maker_left_first_and_the_rest_leave_in_step(
    azure, cloud, offer
):
    for name in "abc":
        node(cloud, offer, name)
    delete_all(cloud, REGION, machine="a")
    while doomed := [each for name in "bc" for each in first_to_go(own(cloud, name))]:
        for each in doomed:
            cloud.delete(each)
    assert azure.leftovers() == []


def test_a_node_s_next_instance_admits_no_one_and_may_go_on_alone(azure, cloud, offer):
    cloud.peers.allow_peers(node(cloud, offer, "a"), [_OUTSIDER])
    retire(cloud, REGION)
    assert azure.admitted(node(cloud, offer, "a").id) == set()
    retire(cloud, REGION)
    alone = node(cloud, offer, "a", group=None)
    with pytest.raises(Invalid, match="not launched in a group"):
        cloud.peers.allow_peers(alone, [_OUTSIDER])
    with pytest.raises(Invalid, match="by address"):
        cloud.peers.allow_peers(alone, ["0.0.0.0/0"])
    delete_all(cloud, REGION)
    assert azure.leftovers() == []


def test_the_network_stays_while_a_node_is_joining_it(azure, cloud, offer):
    node(cloud, offer, "a")
    retire(cloud, REGION)
    [network] = [each for each in own(cloud, "a") if each.kind == "network"]
    with ThreadPoolExecutor(1) as pool:
        with azure.holding_reply("networkSecurityGroups/write") as is_held:
            joining = pool.submit(node, cloud, offer, "b")
            assert is_held.wait(60)
            with pytest.raises(Throttled):
                cloud.delete(network)
        assert joining.result().state == "running"
    assert azure.operations().count(CREATE.lower()) == 2


def test_a_company_s_subnet_serves_a_group_and_its_security_group_cannot(azure, open_cloud, offer):
    theirs = azure.add("Network/networkSecurityGroups", "theirs", REGION, {})
    with pytest.raises(Invalid, match=r"Remove security_groups\.eastus"):
        node(open_cloud(security_groups={REGION: theirs}), offer, "a")
    assert writes(azure) == []
    cloud = open_cloud(subnets={REGION: company_subnet(azure)})
    before = azure.leftovers()
    assert not azure.lets_in(node(cloud, offer, "a").id, _OUTSIDER, 80)
    azure.fail("virtualNetworks/delete", "AuthorizationFailed", 403)
    delete_all(cloud, REGION)
    assert azure.leftovers() == before
