import pytest

from gpud.clouds.errors import Invalid
from tests.clouds.driving import delete_all, launch_running, retire
from tests.clouds.gcp.shortcuts import REGION
from tests.clouds.specs import new_spec

_OUTSIDER, _PEER = "10.128.0.99", "10.128.0.5"


@pytest.fixture(autouse=True)
def _open_network(gcp):
    """As a project's default network is."""
    gcp.delays.transition = 0
    everything = {"allowed": [{"IPProtocol": "all"}], "sourceRanges": ["10.128.0.0/9"]}
    gcp.networks.add_rule(gcp.default_network, "default-allow-internal", **everything)


def test_a_node_is_open_to_its_peers_and_keeps_its_company_s_rule_for_ssh(gcp, open_cloud, offer):
    gcp.networks.add_rule(gcp.default_network, "ssh", targetTags=["ssh"])
    cloud = open_cloud(firewall="ssh")
    node = launch_running(cloud, offer, group="job")
    cloud.peers.allow_peers(node, [_PEER])
    assert gcp.admitted(node.id) == {_PEER} and gcp.lets_in(node.id, "203.0.113.7", 22)
    for way in ((21, "tcp"), (23, "tcp"), (65535, "tcp"), (22, "udp"), (0, "icmp")):
        assert not gcp.lets_in(node.id, _OUTSIDER, *way)


def test_a_node_s_next_instance_admits_no_one_and_may_go_on_alone(gcp, cloud, offer):
    spec = new_spec(offer, group="job")
    cloud.peers.allow_peers(cloud.launch(spec), [_PEER])
    assert gcp.admitted(cloud.launch(spec).id) == {_PEER}
    retire(cloud, REGION)
    assert not gcp.lets_in(launch_running(cloud, offer, group="job").id, _PEER, 80)
    alone = launch_running(cloud, offer)
    assert gcp.lets_in(alone.id, _OUTSIDER, 80)
    with pytest.raises(Invalid, match="not launched in a group"):
        cloud.peers.allow_peers(alone, [_PEER])
    with pytest.raises(Invalid, match="by address"):
        cloud.peers.allow_peers(alone, ["0.0.0.0/0"])
    delete_all(cloud, REGION)
    assert gcp.leftovers() == ["default-allow-internal"]


def test_where_no_rule_may_be_made_a_group_is_refused_before_its_vm(gcp, open_cloud, offer):
    shared = gcp.networks.add_network("shared", [(REGION, "gpu")], host="host-project")
    for network in (gcp.default_network, shared):
        gcp.networks.add_rule(network, "ssh")
    gcp.conditions.denied.add("compute.firewalls.create")
    for network, words in {"default": "gcp-role.yaml", shared["selfLink"]: "another"}.items():
        with pytest.raises(Invalid, match=f"several nodes.*{words}") as refusal:
            open_cloud(network=network, firewall="ssh").launch(new_spec(offer, group="job"))
        assert "Name an existing rule" not in str(refusal.value)
    assert gcp.instances() == []
