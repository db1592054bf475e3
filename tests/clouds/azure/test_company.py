"""Scenarios 25 and 27, and the identity with which a VM stops itself."""

import json
import os
import shlex
import subprocess

import pytest

from gpud.clouds.azure.rights import DEALLOCATE
from gpud.clouds.azure.settings import AzureSettings
from gpud.clouds.errors import Invalid, OutcomeUnknown
from gpud.errors import UsageError
from gpud.vm.common.host import Host, Launch
from gpud.vm.guard.providers.azure_permission import confirm_permission
from tests.clouds.azure.shortcuts import (
    CREATE,
    REGION,
    SSH_RULE,
    company_subnet,
    finding,
    kinds,
    pick,
    writes,
)
from tests.clouds.driving import delete_all, launch_running, stop_fully, wait_for
from tests.clouds.specs import OWNER, new_spec, new_tags
from tests.emulators.azure.access import CONTRIBUTOR

SELF_STOP = [DEALLOCATE, "Microsoft.Authorization/permissions/read"]


def test_the_identity_and_its_rights_come_before_the_vm_and_serve_the_lab(azure, cloud, offer):
    launch_running(cloud, offer)
    launch_running(cloud, offer, new_tags(machine="second"))
    made = writes(azure)
    assert made.count("roleassignments/write") == 1
    assert made.index("roleassignments/write") < made.index("virtualmachines/write")
    delete_all(cloud, REGION)
    [identity] = azure.access.identities.values()
    group = f"{azure.account.scope}/resourcegroups/gpud"
    assert identity.grants == [(group, {"actions": SELF_STOP})]


def test_scenario_27_a_contributor_s_offers_are_unfit_and_nothing_is_spent(azure, open_cloud):
    azure.confine("lab", CONTRIBUTOR)
    cloud = open_cloud(resource_group="lab")
    assert all("may not assign roles" in each.unfit for each in cloud.pricing.offers(REGION))
    with pytest.raises(Invalid, match="gpud doctor"):
        cloud.launch(new_spec(pick(cloud)))
    assert writes(azure) == []


def test_the_administrator_s_command_covers_a_contributor(azure, open_cloud, tmp_path):
    azure.confine("lab(1)", CONTRIBUTOR)
    cloud = open_cloud(resource_group="lab(1)")
    command = finding(cloud, "self-stop").fix
    az = tmp_path / "az"
    az.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >"{tmp_path}/$1-$2"\necho PRINCIPAL\n')
    az.chmod(0o755)
    subprocess.run(["/bin/sh", "-ec", command], env={"PATH": os.fspath(tmp_path)}, check=True)

    def option(called, name):
        words = (tmp_path / called).read_text().splitlines()
        return words[words.index(name) + 1]

    role = json.loads(option("role-definition", "--role-definition"))
    group = f"{azure.account.scope}/resourcegroups/{option('identity-create', '--resource-group')}"
    assert (role["Actions"], role["AssignableScopes"]) == (SELF_STOP, [group])
    assert option("role-assignment", "--role") == role["Name"]
    assert option("role-assignment", "--scope") == group
    assert option("role-assignment", "--assignee-object-id") == "PRINCIPAL"

    path = f"{group}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/"
    made = azure.access.add_identity(path + option("identity-create", "--name"), REGION)
    assert finding(cloud, "self-stop").is_fine is False  # it has no role yet
    azure.account.put(
        f"{group}/providers/Microsoft.Authorization/roleAssignments/1",
        {"properties": {"principalId": made["properties"]["principalId"]}},
    )
    assert finding(cloud, "self-stop").is_fine and pick(cloud).unfit is None
    assert "identity" in azure.instance(launch_running(cloud, pick(cloud)).id).record


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_with_a_daily_shutdown_a_contributor_may_launch(azure, open_cloud, is_cut_short):
    azure.confine("lab", CONTRIBUTOR)
    cloud = open_cloud(resource_group="lab", daily_shutdown="7")
    spec = new_spec(pick(cloud))
    assert spec.offer.unfit is None
    if is_cut_short:
        azure.lose_reply(CREATE)
        with pytest.raises(OutcomeUnknown):
            cloud.launch(spec)
        cloud.host_keys(wait_for(cloud, cloud.instances(REGION, OWNER)[0], "running"))
    else:
        cloud.launch(spec)
    [schedule] = azure.account.all("schedules")
    assert schedule["properties"]["dailyRecurrence"] == {"time": "0700"}
    assert "even if busy" in finding(cloud, "self-stop").detail
    delete_all(cloud, REGION)
    assert azure.leftovers() == []


def test_a_vm_whose_daily_shutdown_is_refused_is_removed(azure, open_cloud):
    azure.confine("lab", CONTRIBUTOR)
    cloud = open_cloud(resource_group="lab", daily_shutdown="19:30", time_zone="Europe/Paris")
    with pytest.raises(Invalid, match="time_zone"):
        cloud.launch(new_spec(pick(cloud)))
    assert kinds(azure.leftovers()) == ["networksecuritygroups", "virtualnetworks"]


def test_a_vm_that_can_stop_itself_is_spared_the_daily_shutdown(azure, open_cloud, offer):
    launch_running(open_cloud(daily_shutdown="19:00"), offer)
    assert azure.account.all("schedules") == []


def test_scenario_27_the_company_s_network_firewall_and_identity_are_used(azure, open_cloud):
    rules = {"securityRules": [{"properties": SSH_RULE}]}
    identity = azure.add_group("company") + "/providers/Microsoft.ManagedIdentity"
    cloud = open_cloud(
        resource_group="lab",
        public_ip=False,
        subnets={REGION: company_subnet(azure, "VirtualAppliance", defaultOutboundAccess=False)},
        security_groups={REGION: azure.add("Network/networkSecurityGroups", "ssh", REGION, rules)},
        identity=azure.access.add_identity(f"{identity}/userAssignedIdentities/it", REGION)["id"],
    )
    theirs = azure.leftovers()
    no_networks = [f"*/{kind}/write" for kind in ("virtualNetworks", "networkSecurityGroups")]
    azure.confine("lab", {**CONTRIBUTOR, "notActions": CONTRIBUTOR["notActions"] + no_networks})
    azure.user.grants.append(
        (azure.add_group("company"), {"actions": ["*/read", "*/join/action", "*/assign/action"]})
    )
    assert [each for each in cloud.checks.run_checks(REGION, OWNER) if not each.is_fine] == []

    running = launch_running(cloud, pick(cloud))

    assert running.address == azure.instance(running.id).address
    assert kinds(set(azure.leftovers()) - set(theirs)) == [
        *("disks", "networkinterfaces", "virtualmachines")
    ]
    delete_all(cloud, REGION)
    assert azure.leftovers() == theirs
    lacking = finding(open_cloud(resource_group="lab"), "permissions").detail
    assert "networkSecurityGroups/write" in lacking


@pytest.mark.parametrize(
    ("subnet", "public_ip", "words"),
    [
        (None, False, "needs a subnet"),
        ({"hop": "None"}, True, "no route"),
        ({"defaultOutboundAccess": False}, False, "no route"),
        ({"hop": "VirtualAppliance"}, True, "public_ip = false"),
        ({"region": "westus2"}, True, "is in westus2"),
    ],
)
def test_scenario_25_a_bad_network_is_refused_first(azure, open_cloud, subnet, public_ip, words):
    subnets = {REGION: company_subnet(azure, **subnet)} if subnet else {}
    cloud = open_cloud(subnets=subnets, public_ip=public_ip)
    with pytest.raises(Invalid, match=words) as refusal:
        cloud.launch(new_spec(pick(cloud)))
    assert "subnets.eastus" in str(refusal.value)
    assert finding(cloud, "network").detail == str(refusal.value)
    assert writes(azure) == []


def test_allow_from_is_applied_at_each_launch(azure, open_cloud, offer):
    for ranges in (["10.0.0.0/8"], ["192.0.2.0/24", "10.1.0.0/16"]):
        open_cloud(allow_from=tuple(ranges)).launch(new_spec(offer))
        [group] = azure.account.all("networksecuritygroups")
        [rule] = group["properties"]["securityRules"]
        assert rule["properties"]["sourceAddressPrefixes"] == ranges


def test_a_group_in_which_the_login_has_no_role_names_the_setting(azure, cloud):
    azure.confine("lab", CONTRIBUTOR)
    assert "Set resource_group" in pick(cloud).unfit


@pytest.mark.parametrize(
    "setting",
    [
        {"daily_shutdown": "7pm"},
        {"daily_shutdown": "24:00"},
        {"resource_group": "a/b"},
        {"identity": "my-identity"},
        {"subnets": {REGION: "default"}},
        {"management_url": "http://management.example.com"},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(UsageError, match=f"clouds.azure.{next(iter(setting))} has"):
        AzureSettings(**setting)


def _as_an_earlier_release_made_it(azure):
    [role] = azure.account.all("roledefinitions")
    [permissions] = role["properties"]["permissions"]
    permissions["actions"] = [DEALLOCATE]
    return permissions


@pytest.mark.parametrize("occasion", ["launch", "start"])
def test_a_role_that_cannot_list_its_rights_is_repaired(azure, cloud, open_cloud, offer, occasion):
    stopped = stop_fully(cloud, launch_running(cloud, offer))
    permissions = _as_an_earlier_release_made_it(azure)
    later = open_cloud()
    later.start(stopped) if occasion == "start" else later.launch(new_spec(offer))
    azure.hurry()
    assert permissions["actions"] == SELF_STOP
    assert len(azure.account.all("roledefinitions")) == 1


def test_who_cannot_repair_the_role_still_launches_and_gets_the_command(
    azure, cloud, open_cloud, offer
):
    launch_running(cloud, offer)
    _as_an_earlier_release_made_it(azure)
    azure.confine("gpud", CONTRIBUTOR)
    later = open_cloud()
    assert launch_running(later, offer)
    found = finding(later, "self-stop")
    assert found.is_fine is False and found.fix.startswith("az role definition update")
    assert json.loads(shlex.split(found.fix)[-1])["Actions"] == SELF_STOP


def test_the_role_lets_the_guard_confirm_it_and_an_earlier_one_is_named(
    azure, cloud, offer, tmp_path
):
    vm = azure.instance(launch_running(cloud, offer).id)
    [identity] = azure.access.identities.values()
    launch = Launch("token", {}, 1, [], 0, "azure", azure.url + vm.id, identity.client_id)
    guard = Host(str(tmp_path), True), launch._replace(metadata_url=vm.guest.metadata_url)
    confirm_permission(*guard)
    _as_an_earlier_release_made_it(azure)
    with pytest.raises(OSError, match="may not list its own rights"):
        confirm_permission(*guard)
