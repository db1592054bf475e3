from pathlib import Path

import yaml

from gpud.clouds.gcp import permissions
from tests.clouds.driving import delete_all, launch_running, saved_image, wait_for
from tests.clouds.gcp.shortcuts import REGION, finding
from tests.clouds.specs import OWNER, new_tags

_ROLE = Path(__file__).parents[3] / "docs/permissions/gcp-role.yaml"


def test_the_role_is_what_the_code_uses_and_what_is_examined(gcp, cloud, open_cloud, offer):
    instance = launch_running(cloud, offer)
    cloud.host_keys(instance)
    cloud.disks.grow_disk(instance, 200)
    saved_image(cloud, instance, offer.arch, new_tags())
    for end in (lambda: gcp.power_off(instance.id, "suspend"), lambda: cloud.stop(instance)):
        end()
        cloud.stop_record(wait_for(cloud, instance, "stopped"))
        cloud.start(instance)
    gcp.instance(instance.id).record["disks"][0]["autoDelete"] = True
    cloud.quotas.request_quota(cloud.quotas.read_quotas(REGION)[0], 100)
    gcp.networks.add_rule(gcp.default_network, "ssh")
    company = open_cloud(
        subnets={REGION: "default"},
        firewall="ssh",
        service_account="lab@example.com",
        os_login="on",
    )
    launch_running(company, offer)
    node = launch_running(cloud, offer, new_tags(machine="node"), group="job")
    cloud.peers.allow_peers(node, ["10.0.0.4"])
    cloud.keys.authorize_key(node, "ssh-ed25519 AAAA")
    gcp.add_stranger("box")
    cloud.adoption.release(
        cloud.adoption.adopt(
            cloud.adoption.unmanaged_vms(REGION, OWNER)[0], new_tags(machine="box")
        )
    )
    delete_all(cloud, REGION, OWNER)

    role = yaml.safe_load(_ROLE.read_text())["includedPermissions"]
    asked_by_the_vm = {"compute.instances.osAdminLogin"}
    assert sorted(role) == sorted(gcp.project.permissions_used | asked_by_the_vm)
    groups = [group for name, group in vars(permissions).items() if name.isupper()]
    assert sorted(role) == sorted(sum(groups, ()))


def test_what_the_login_lacks_is_named(gcp, cloud):
    gcp.conditions.denied = {"cloudquotas.quotas.get"}
    assert finding(cloud, "permissions").is_fine
    gcp.conditions.denied.add("compute.instances.stop")
    found = finding(cloud, "permissions")
    assert (found.is_fine, found.detail) == (False, "The login lacks compute.instances.stop.")
    gcp.fail("projects.testIamPermissions", "accessNotConfigured", 403)
    assert finding(cloud, "permissions").is_fine is None
