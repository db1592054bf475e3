import copy
import threading

import asyncssh
import pytest
from msgspec.structs import replace

from gpud.clouds.azure import agent
from gpud.clouds.errors import Invalid, NotFound, Throttled
from gpud.clouds.tags import LONGEST_MEMO
from tests.clouds.azure.shortcuts import REGION, T4, kinds, scale_set, writes
from tests.clouds.driving import (
    delete_all,
    find,
    launch_running,
    over_ssh,
    saved_image,
    stop_fully,
    wait_for,
)
from tests.clouds.specs import OWNER, new_tags
from tests.emulators.azure.access import CONTRIBUTOR
from tests.emulators.azure.wire import timestamp
from tests.support.waiting import eventually

_KEPT = {"deleteOption": "Detach"}
_RUN = "virtualmachines/runcommand/action"


def adopt(cloud, vm_id):
    [stranger] = [each for each in cloud.adoption.unmanaged_vms(REGION, OWNER) if each.id == vm_id]
    return cloud.adoption.adopt(stranger, new_tags())


def test_each_vm_says_truly_what_it_would_survive(azure, cloud, open_cloud):
    flexible = {"id": scale_set(azure, "fleet", T4, "Flexible")}
    setups = {
        "portal": ({}, (True, False)),
        "kept": ({"os_disk": _KEPT, "priority": "Spot"}, (True, True)),
        "spot": ({"os_disk": _KEPT, "priority": "Spot", "evictionPolicy": "Delete"}, (True, False)),
        "ephemeral": ({"os_disk": {"diffDiskSettings": {"option": "Local"}}}, (False, False)),
        "member": ({"os_disk": _KEPT, "virtualMachineScaleSet": flexible}, (False, False)),
    }
    adopted = {n: adopt(cloud, azure.add_stranger(n, **each)) for n, (each, _) in setups.items()}
    assert open_cloud().instances(REGION, OWNER) == list(adopted.values())
    for name, (_, expected) in setups.items():
        assert (adopted[name].can_stop, adopted[name].disk_outlives) == expected, name
    assert (adopted["spot"].market, adopted["ephemeral"].disk_id) == ("spot", None)
    with pytest.raises(Invalid, match="ephemeral"):
        cloud.stop(adopted["ephemeral"])
    delete_all(cloud, REGION)
    assert azure.instances() == []


def test_an_adopted_vm_is_run_saved_and_deleted_without_what_has_no_tags(azure, cloud, offer):
    vm_id = azure.add_stranger("My_Box.1")
    data = azure.add("Compute/disks", "data", REGION, {"uniqueId": "data"})
    attached = {"lun": 0, "createOption": "Attach", "deleteOption": "Delete"}
    storage = azure.instance(vm_id).record["properties"]["storageProfile"]
    storage["dataDisks"] = [{**attached, "managedDisk": {"id": data}}]
    adopted = adopt(cloud, vm_id)
    assert (adopted.user, adopted.disk_gb) == ("azureuser", 30)
    cloud.start(stop_fully(cloud, adopted))
    image = saved_image(cloud, wait_for(cloud, adopted, "running"), "x86_64", new_tags())
    assert launch_running(cloud, offer, image_id=image.id).user == image.user == "azureuser"
    delete_all(cloud, REGION)
    assert data.lower() in azure.leftovers()
    assert kinds(azure.leftovers()) == [
        *("disks", "networkinterfaces", "networksecuritygroups"),
        *("publicipaddresses", "virtualnetworks"),
    ]


def test_a_vm_is_given_back_as_it_was_and_then_takes_no_memo(azure, cloud):
    vm_id = azure.add_stranger("box")
    before = copy.deepcopy(azure.instance(vm_id).record)
    adopted = adopt(cloud, vm_id)
    resources = cloud.resources(REGION, OWNER)
    for each in resources:
        cloud.recovery.write_memo(each, "m" * LONGEST_MEMO)
    cloud.adoption.release(adopted)
    for each in resources:
        with pytest.raises(NotFound):
            cloud.recovery.write_memo(each, "late")
    assert (azure.instance(vm_id).record, azure.instance(vm_id).disk["tags"]) == (before, {})


def test_what_cannot_be_adopted_is_left_untagged(azure, cloud, offer):
    crowded = azure.add_stranger("crowded")
    azure.instance(crowded).disk["tags"] = {f"tag{number}": "" for number in range(48)}
    refusals = {
        crowded: "50 tags",
        azure.add_stranger("windows", os_disk={"osType": "Windows"}): "needs Linux",
        launch_running(cloud, offer, new_tags(owner="bo")).id: "machine of 'bo'",
        f"{scale_set(azure, 'aks', T4).lower()}/virtualmachines/1": "uniform scale set",
    }
    for vm_id, words in refusals.items():
        with pytest.raises(Invalid, match=words):
            adopt(cloud, vm_id)
    assert cloud.resources(REGION, OWNER) == []


def test_strangers_are_read_from_every_page_and_from_uniform_scale_sets(azure, cloud):
    azure.conditions.page_size = 1
    azure.power_off(azure.add_stranger("gpu"))
    azure.add_stranger("cpu", hardwareProfile={"vmSize": "Standard_D2s_v4"})
    azure.add_stranger("far", "northeurope")
    scale_set(azure, "aks", T4)
    scale_set(azure, "fleet", T4, "Flexible")
    assert [
        (s.name, s.state, s.market, s.has_gpu) for s in cloud.adoption.unmanaged_vms(REGION, OWNER)
    ] == [
        ("gpu", "halted", "on-demand", True),
        ("cpu", "running", "on-demand", False),
        ("aks_0", "running", "spot", True),
        ("aks_1", "running", "spot", True),
    ]
    assert writes(azure) == []


def test_an_adopted_vm_is_listed_whatever_cannot_be_read(azure, cloud):
    adopted = adopt(cloud, azure.add_stranger("box"))
    azure.confine("company", {**CONTRIBUTOR, "notActions": ["Microsoft.Network/*"]})
    assert (find(cloud, adopted).state, find(cloud, adopted).address) == ("running", None)
    assert cloud.host_keys(adopted) == []  # it has no boot log, and its agent is silent
    azure.instance(adopted.id).change("failed/InternalExecutionError", None)
    assert find(cloud, adopted).state == "starting"


def test_the_agent_is_asked_for_host_keys_only_once_a_vm_is_old(azure, cloud, offer):
    running = launch_running(cloud, offer)
    machine = azure.instance(running.id)
    machine.record["properties"]["diagnosticsProfile"] = {}
    assert cloud.host_keys(running) == [] and _RUN not in azure.operations()
    machine.record["properties"]["timeCreated"] = timestamp(0)
    assert cloud.host_keys(find(cloud, running)) == [] and _RUN in azure.operations()


def test_the_agent_finds_the_login_and_host_keys_and_adds_a_key_once(azure, cloud, monkeypatch):
    azure.run_vms()
    vm_id = azure.add_stranger("box")
    machine = azure.instance(vm_id)
    del machine.record["properties"]["osProfile"]  # as if made from an existing disk
    keys = machine.guest.home / ".ssh/authorized_keys"
    keys.write_text("# theirs, with no end of line")
    adopted = adopt(cloud, vm_id)
    assert (adopted.user, cloud.host_keys(adopted)) == ("azureuser", [machine.guest.host_key])

    key = asyncssh.generate_private_key("ssh-ed25519")
    line = key.export_public_key().decode().strip()
    cloud.keys.authorize_key(adopted, f"{line} it's $(touch hostile)\n")
    assert over_ssh(cloud, adopted, "whoami", key=key).stdout == "azureuser\n"

    monkeypatch.setattr(agent, "VERDICT_WAIT_S", 0)
    azure.delays.operation = 3600
    azure.calls.clear()
    for _ in range(2):
        with pytest.raises(Throttled):
            cloud.keys.authorize_key(adopted, line)
    azure.hurry()
    cloud.keys.authorize_key(adopted, line)
    assert azure.operations().count(_RUN) == 1
    assert keys.read_text().splitlines() == ["# theirs, with no end of line", line]

    azure.delays.operation = 0
    with pytest.raises(Invalid, match="no key for nobody-here: 'that user has no home'"):
        cloud.keys.authorize_key(replace(adopted, user="nobody-here"), line)


def test_a_vm_whose_disk_cannot_be_spared_is_deallocated_and_not_deleted(azure, cloud):
    azure.conditions.refuses_detach = True
    adopted = adopt(cloud, azure.add_stranger("box"))
    with pytest.raises(Invalid, match=r"would take.*PropertyChangeNotAllowed"):
        delete_all(cloud, REGION)
    assert wait_for(cloud, adopted, "stopped").disk_id in azure.leftovers()


@pytest.mark.slow
def test_the_agent_gives_a_new_vm_s_keys_only_once_cloud_init_has_made_them(azure, cloud, offer):
    azure.run_vms()
    azure.conditions.log_lacks_console, azure.conditions.created_ago_s = True, 180
    running = launch_running(cloud, offer)
    guest = azure.instance(running.id).guest
    key, run = guest.root / "etc/ssh/ssh_host_ed25519_key.pub", guest.root / "run/cloud-init"
    run.mkdir()
    (run / "status.json").touch()
    key.write_text("ssh-ed25519 AAAAofTheImage\n")
    finish = threading.Timer(
        1, lambda: (key.write_text(guest.host_key), (run / "result.json").touch())
    )
    finish.start()
    assert eventually(lambda: cloud.host_keys(running)) == [guest.host_key]
