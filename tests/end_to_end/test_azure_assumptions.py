"""The main job, with each of the assumptions in docs/azure.md turned the other way."""

import pytest

from tests.emulators.azure.access import CONTRIBUTOR, OWNER
from tests.support.clouds import gpud_on
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(400)

UP = ("up", "lab", "--gpu", "T4", "--yes")
ONE_REGION = 'regions = ["eastus"]\n'


@pytest.fixture
def cloud(tmp_path, request):
    more = {"azure": ONE_REGION + getattr(request, "param", "")}
    with gpud_on(tmp_path, "azure", more=more) as (only,):
        yield only


def notes_on(gpud, name):
    return gpud("ssh", name, "--", "cat", "notes.txt").stdout


def test_the_main_job_takes_the_second_routes(cloud):
    gpud, azure, turned = cloud.gpud, cloud.emulator, cloud.emulator.conditions
    turned.refuses_standard_security = turned.identity_cannot_list_rights = True
    turned.log_lacks_console = turned.log_goes_with_host = turned.tags_start_vms = True
    turned.eviction_verb, turned.subnet_refusals, turned.created_ago_s = "somethingElse", 1, 180

    gpud(*UP)
    [vm] = azure.instances()
    assert gpud.client.access("lab")["host_keys"] == [vm.guest.host_key]
    eventually(lambda: any(call.id.startswith(f"{vm.id}/providers/") for call in azure.calls))
    assert not gpud.machine()["guarded"]
    gpud("ssh", "lab", "--", "echo kept > notes.txt")
    gpud("set", "lab", "--idle", "3s")
    gpud.kill_daemon()
    eventually(lambda: vm.power == "deallocated", 60)
    gpud("daemon", "start")
    gpud.wait_for("stopped")

    azure.calls.clear()
    gpud("set", "lab", "--idle", "1h")  # The new policy goes into the stopped VM's tags.
    eventually(
        lambda: any(c.id.endswith("/deallocate") and c.caller is azure.user for c in azure.calls)
    )
    eventually(lambda: (vm.provisioning, vm.power) == ("succeeded", "deallocated"))
    gpud.wait_for("stopped")

    gpud("up", "lab", "--yes")
    gpud("image", "save", "lab", "notes", "--yes")
    eventually(lambda: gpud.machine()["activity"] == "idle")
    cloud.preempt()
    assert gpud.wait_for("stopped")["reason"] == "the cloud preempted it"
    gpud("up", "copy", "--image", "notes", "--gpu", "T4", "--yes")
    assert notes_on(gpud, "copy") == "kept\n"
    for name in ("lab", "copy"):
        gpud.client.remove(name)
    gpud("image", "rm", "notes", "--yes")
    eventually(lambda: not gpud.client.status(), 90)
    assert (cloud.leftovers(), turned.subnet_refusals) == ([], 0)


def test_a_late_failure_that_leaves_a_power_state_still_fails_over(cloud):
    gpud, azure = cloud.gpud, cloud.emulator
    azure.conditions.unallocated_power, azure.delays.allocation = "deallocated", 3600
    with azure.holding_reply("virtualMachines/write") as asked:
        up = gpud.spawn(*UP)
        assert asked.wait(60)
        [first] = azure.instances()
        cloud.fill(f"eastus-{first.record['zones'][0]}")
        azure.throttle("locations/operations/read", times=1)  # This ends the launch's own wait.
        azure.delays.allocation = 0
        azure.hurry()
    with up:
        assert up.wait(100) == 0, up.stderr.read()
    assert "snapshots/write" not in azure.operations()  # A disk that never booted is not moved.
    eventually(lambda: cloud.running() == [True] and len(azure.account.all("disks")) == 1)


def test_a_refused_driver_or_listing_is_named_and_nothing_bills(cloud):
    gpud, azure = cloud.gpud, cloud.emulator
    azure.conditions.refuses_driver_extension = True
    assert "GRID driver" in gpud("up", "grid", "--gpu", "A10", "--yes", status=1).stderr
    eventually(lambda: cloud.leftovers() == [])

    azure.conditions.group_roles_list_nothing = True
    azure.confine("gpud", OWNER)
    gpud("daemon", "stop")
    azure.calls.clear()
    assert "docs/azure.md" in gpud(*UP, status=1).stderr
    assert "virtualmachines/write" not in azure.operations()


@pytest.mark.parametrize("cloud", ['daily_shutdown = "19:00"'], indirect=True)
def test_the_daemon_deallocates_what_the_daily_shutdown_passed_over(cloud):
    gpud, azure = cloud.gpud, cloud.emulator
    azure.conditions.shutdown_skips_halted = True
    azure.confine("gpud", CONTRIBUTOR)
    gpud(*UP)
    [vm] = azure.instances()
    gpud.kill_daemon()
    azure.power_off(vm.id)
    azure.run_daily_shutdowns()
    assert vm.power == "stopped"
    gpud("daemon", "start")
    gpud.wait_for("stopped")
    assert vm.power == "deallocated"


def test_an_adopted_vm_s_work_survives_what_azure_refuses(cloud):
    gpud, azure, turned = cloud.gpud, cloud.emulator, cloud.emulator.conditions
    turned.needs_secure_boot = turned.refuses_detach = True
    vm = azure.instance(azure.add_stranger("box", priority="Spot", evictionPolicy="Delete"))
    gpud("adopt", "box", "--name", "box", "--yes")
    gpud("ssh", "box", "--", "echo kept > notes.txt")
    gpud("image", "save", "box", "notes", "--yes")
    gpud("up", "copy", "--image", "notes", "--gpu", "T4", "--yes")
    assert notes_on(gpud, "copy") == "kept\n"

    turned.refuses_to_deallocate_deletable = True
    gpud.client.stop("box")
    eventually(lambda: "eviction policy Delete" in (gpud.machine("box")["alert"] or ""), 60)
    assert (vm.power, notes_on(gpud, "box")) == ("running", "kept\n")
