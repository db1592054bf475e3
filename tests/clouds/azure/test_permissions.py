import json
from pathlib import Path

import pytest

from gpud.clouds.azure import rights
from gpud.clouds.errors import Invalid
from tests.clouds.azure.shortcuts import (
    REGION,
    T4,
    company_images,
    company_subnet,
    finding,
    pick,
    scale_set,
)
from tests.clouds.driving import delete_all, launch_running, patiently, saved_image, stop_fully
from tests.clouds.specs import OWNER, new_tags

FOLDER = Path(__file__).parents[3] / "docs" / "permissions"


def actions(role):
    return json.loads((FOLDER / f"azure-{role}.json").read_text())["Actions"]


def test_the_documented_roles_are_enough_and_hold_nothing_unused(azure, open_cloud):
    user, everywhere, first = map(actions, ("user", "subscription", "first-launch"))
    azure.user.grants[:] = [(azure.account.scope, {"actions": user + everywhere + first})]
    providers = ("compute", "devtestlab", "managedidentity", "network", "quota")
    azure.conditions.unregistered |= {f"microsoft.{each}" for each in providers}
    cloud = open_cloud(daily_shutdown="19")
    patiently(lambda: cloud.quotas.request_quota(cloud.quotas.read_quotas(REGION)[1], 500))
    patiently(lambda: launch_running(cloud, pick(cloud, "Standard_NV36ads_A10_v5")))
    cloud = open_cloud()

    azure.user.grants[:] = [
        (azure.account.scope, {"actions": everywhere}),
        *((azure.add_group(name), {"actions": user}) for name in ("gpud", "company", "bare")),
    ]
    assert all(each.is_fine for each in cloud.checks.run_checks(REGION, OWNER))
    offer = pick(cloud)
    running = launch_running(cloud, offer)
    cloud.host_keys(running)
    cloud.disks.grow_disk(stop_fully(cloud, running), 512)
    cloud.start(running)
    launch_running(cloud, offer, image_id=saved_image(cloud, running, offer.arch, new_tags()).id)
    cloud.quotas.follow_quota_request(
        cloud.quotas.request_quota(cloud.quotas.read_quotas(REGION)[0], 500)
    )
    for reference in company_images(azure):
        cloud.images.find_image(REGION, reference)
    subnets = {REGION: company_subnet(azure, "Internet")}
    launch_running(open_cloud(resource_group="bare", daily_shutdown="19", subnets=subnets), offer)
    cloud.peers.allow_peers(
        launch_running(cloud, offer, new_tags(machine="node"), group="job"), ["10.0.0.4"]
    )
    scale_set(azure, "pool", T4)
    azure.add_stranger("box")
    [box] = [each for each in cloud.adoption.unmanaged_vms(REGION, OWNER) if each.name == "box"]
    adopted = cloud.adoption.adopt(box, new_tags(machine="box"))
    cloud.host_keys(adopted)
    cloud.adoption.release(adopted)
    delete_all(cloud, REGION)

    assert azure.access.used == {each.lower() for each in user + everywhere + first}


def test_the_doctor_asks_for_no_more_than_the_roles_grant():
    asked = {a for name, listed in vars(rights).items() if name.startswith("TO_") for a in listed}
    assert asked <= {*actions("user"), *actions("first-launch")}


def test_a_login_that_may_not_run_commands_lacks_only_new_keys(azure, cloud, offer):
    running = launch_running(cloud, offer)
    granted = [each for each in actions("user") if each not in rights.TO_AUTHORIZE_KEYS]
    azure.confine("gpud", {"actions": granted})
    scale_set(azure, "pool", T4)
    found = finding(cloud, "permissions")
    assert found.is_fine and "runCommand/action, it cannot let in" in found.detail
    with pytest.raises(Invalid, match=r"runcommand/action.*docs/azure.md"):
        cloud.keys.authorize_key(running, "ssh-ed25519 AAAA")
    assert cloud.host_keys(running) and cloud.adoption.unmanaged_vms(REGION, OWNER) == []
