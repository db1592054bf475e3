import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpud.clouds.errors import Invalid, NotFound, Throttled
from gpud.clouds.gcp import labels
from tests.clouds.driving import delete_all, find, launch_running, saved_image, stop_fully
from tests.clouds.gcp.shortcuts import REGION
from tests.clouds.specs import OWNER, new_tags

_KEY = "ssh-ed25519 AAAAnew"


@pytest.fixture(autouse=True)
def _no_delays(gcp):
    gcp.delays.transition = gcp.delays.snapshot = 0


def adopt(cloud, vm_id):
    [stranger] = [each for each in cloud.adoption.unmanaged_vms(REGION, OWNER) if each.id == vm_id]
    return cloud.adoption.adopt(stranger, new_tags())


def test_each_vm_says_truly_what_it_would_survive(gcp, cloud, open_cloud):
    manager = "projects/1/zones/us-central1-a/instanceGroupManagers/fleet"
    spot = {
        "provisioningModel": "SPOT",
        "instanceTerminationAction": "DELETE",
        "onHostMaintenance": "TERMINATE",
        "automaticRestart": False,
    }
    plain = adopt(cloud, gcp.add_stranger("plain"))
    fleeting = adopt(cloud, gcp.add_stranger("spot", scheduling=spot))
    member = adopt(cloud, gcp.add_stranger("member", metadata={"created-by": manager}))
    assert open_cloud().instances(REGION, OWNER) == [plain, fleeting, member]
    assert [(each.can_stop, each.disk_outlives) for each in (plain, fleeting, member)] == [
        (True, False),
        (True, False),
        (False, False),
    ]
    for each in (fleeting, member):
        gcp.instance(each.id).record["disks"][0]["autoDelete"] = False
    assert find(cloud, fleeting).disk_outlives and not find(cloud, member).disk_outlives
    gcp.interrupt(fleeting.id)
    assert find(cloud, fleeting) is None and fleeting.disk_id in gcp.leftovers()

    gcp.instance(plain.id).record["deletionProtection"] = True
    vms = {each.id: each for each in cloud.resources(REGION, OWNER) if each.kind == "instance"}
    for act, words in [
        (lambda: cloud.stop(member), "'fleet' would replace"),
        (lambda: cloud.delete(vms[member.id]), "'fleet' would replace"),
        (lambda: cloud.delete(vms[plain.id]), "--no-deletion-protection"),
    ]:
        with pytest.raises(Invalid, match=words):
            act()


def test_an_adopted_vm_is_run_saved_and_deleted_without_what_has_no_labels(gcp, cloud, offer):
    vm_id = gcp.add_stranger("box")
    gcp.attach_disk(vm_id, "data")
    adopted = adopt(cloud, vm_id)
    assert cloud.host_keys(adopted) == [gcp.instance(vm_id).guest.host_key]
    stopped = stop_fully(cloud, adopted)
    gcp.fail("instances.getGuestAttributes", "conditionNotMet", 412, "Constraint violated.")
    assert (cloud.host_keys(stopped), cloud.stop_record(stopped)) == ([], None)
    with pytest.raises(Invalid, match="only while it runs"):
        cloud.keys.authorize_key(stopped, _KEY)
    cloud.start(stopped)
    image = saved_image(cloud, adopted, "x86_64", new_tags())
    restored = launch_running(cloud, offer, image_id=image.id)
    assert restored.user == image.user == adopted.user == "grace.h"
    delete_all(cloud, REGION)
    assert gcp.leftovers() == ["us-central1-a/data", "theirs"]


def test_the_login_is_the_caller_s_or_else_the_one_that_the_vm_was_set_up_for(gcp, cloud):
    def keys(*users):
        return {"ssh-keys": "\n".join(f"{user}:ssh-rsa AAAA" for user in users)}

    cases = [
        (keys("bo", "ada"), {}, "ada"),
        (keys("bo"), keys("cy", "ada"), "ada"),
        (keys("bo") | {"block-project-ssh-keys": "true"}, keys("ada"), "bo"),
        ({}, keys("cy", "cy"), "cy"),
        ({}, keys("bo", "cy"), "ubuntu"),
        (keys("bo"), {"enable-oslogin": "TRUE"}, "ada_example_com"),
        (keys("bo") | {"enable-oslogin": "FALSE"}, {"enable-oslogin": "TRUE"}, "bo"),
    ]
    for number, (own, shared, user) in enumerate(cases):
        gcp.conditions.project_metadata = shared
        assert adopt(cloud, gcp.add_stranger(f"box{number}", metadata=own)).user == user


def test_under_os_login_a_key_goes_to_the_profile_of_the_vm_s_own_user(gcp, cloud):
    adopted = adopt(cloud, gcp.add_stranger("box", metadata={"enable-oslogin": "true"}))
    cloud.keys.authorize_key(adopted, _KEY)
    assert gcp.identity.ssh_keys == [_KEY] and "instances.setMetadata" not in gcp.operations()
    gcp.identity.username = "bo_example_com"
    with pytest.raises(Invalid, match="is used as ada_example_com"):
        cloud.keys.authorize_key(adopted, _KEY)


def test_a_vm_is_given_back_as_it_was_and_then_takes_no_memo(gcp, cloud):
    vm = gcp.instance(gcp.add_stranger("box", serviceAccounts=[{"email": "vm@example.com"}]))
    before = vm.metadata
    adopted = adopt(cloud, vm.id)
    gcp.conditions.denied.add("iam.serviceAccounts.actAs")
    with pytest.raises(Invalid, match="serviceAccountUser"):
        cloud.keys.authorize_key(adopted, _KEY)
    gcp.conditions.denied.clear()
    for _ in range(2):
        cloud.keys.authorize_key(adopted, f"{_KEY} a comment\nroot:ssh-rsa AAAA")
    assert vm.metadata["ssh-keys"] == f"{before['ssh-keys']}\ngrace.h:{_KEY} added-by-gpud"
    resources = cloud.resources(REGION, OWNER)
    cloud.adoption.release(adopted)
    for each in resources:
        with pytest.raises(NotFound):
            cloud.recovery.write_memo(each, "late")
    assert (vm.metadata, vm.record["labels"], vm.disk["labels"]) == (before, {"team": "vision"}, {})


def test_what_cannot_be_adopted_is_left_unlabelled(gcp, cloud, offer):
    crowded, windows = map(gcp.add_stranger, ("crowded", "windows"))
    gcp.instance(crowded).disk["labels"] = {f"label{number}": "" for number in range(62)}
    gcp.instance(windows).record["disks"][0]["guestOsFeatures"] = [{"type": "WINDOWS"}]
    theirs = launch_running(cloud, offer, new_tags(owner="bo")).id
    gcp.conditions.page_size = 1
    for vm_id, words in {crowded: "at most 64", windows: "needs Linux", theirs: "of 'bo'"}.items():
        with pytest.raises(Invalid, match=words):
            adopt(cloud, vm_id)
    assert (cloud.resources(REGION, OWNER), cloud.recovery.owners(REGION)) == ([], ["bo"])


def test_a_label_that_someone_adds_meanwhile_is_kept(gcp, cloud, monkeypatch):
    vm = gcp.instance(adopt(cloud, gcp.add_stranger("box")).id)
    resource = cloud.resources(REGION, OWNER)[0]
    with ThreadPoolExecutor(1) as pool:
        with gcp.holding_reply("instances.get") as is_read:
            writing = pool.submit(cloud.recovery.write_memo, resource, "new")
            assert is_read.wait(60)
            theirs = {"labels": vm.record["labels"] | {"cost": "lab"}}
            theirs["labelFingerprint"] = vm.record["labelFingerprint"]
            gcp.console("POST", f"{vm.record['selfLink']}/setLabels", theirs)
        writing.result()
    assert {"cost": "lab", "gpud-memo-0": "new"}.items() <= vm.record["labels"].items()

    monkeypatch.setattr(labels, "CHANGE_WAIT_S", 0)
    gcp.delays.other = math.inf
    with pytest.raises(Throttled):
        cloud.recovery.write_memo(resource, "newer")


def test_a_regional_boot_disk_is_not_mistaken_for_a_zonal_one_of_its_name(gcp, cloud):
    vm = gcp.instance(gcp.add_stranger("box"))
    boot = vm.record["disks"][0]
    boot["source"] = boot["source"].replace("zones/us-central1-a", "regions/us-central1")
    assert adopt(cloud, vm.id).disk_id is None and vm.disk["labels"] == {}
